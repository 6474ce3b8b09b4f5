//! What stands between the attribute's brackets.

use proc_macro2::{Span, TokenStream};
use syn::meta::ParseNestedMeta;
use syn::parse::Parser;
use syn::{Error, Expr, Ident, Result};

const PROPAGATIONS: [&str; 7] = ["Required", "RequiresNew", "Supports", "Mandatory", "NotSupported", "Never", "Nested"];

pub(crate) struct Arguments {
    pub(crate) manager: Expr,
    pub(crate) propagation: Option<Ident>,
    pub(crate) timeout: Option<Expr>,
}

impl Arguments {
    pub(crate) fn parse(tokens: TokenStream) -> Result<Self> {
        let (mut manager, mut propagation, mut timeout) = (None, None, None);
        let parser = syn::meta::parser(|meta| match meta.path.get_ident().map(Ident::to_string).as_deref() {
            Some("manager") => set(&mut manager, &meta, "`manager = self.manager`, without quotes"),
            Some("propagation") => set(&mut propagation, &meta, "`propagation = RequiresNew`, without quotes"),
            Some("timeout") => set(&mut timeout, &meta, "`timeout = Duration::from_secs(5)`"),
            _ => Err(meta.error("unknown argument: use `manager`, `propagation` or `timeout`")),
        });
        parser.parse2(tokens)?;
        let missing = "name the transaction manager, as in `#[transactional(manager = self.manager)]`";
        let manager = manager.ok_or_else(|| Error::new(Span::call_site(), missing))?;
        Ok(Self { manager, propagation: propagation.map(variant).transpose()?, timeout })
    }
}

/// No argument is ever a literal, though Spring's are.
fn set(slot: &mut Option<Expr>, meta: &ParseNestedMeta<'_>, example: &str) -> Result<()> {
    let hint = format!("write it like {example}");
    let value: Expr = meta.value().map_err(|_| meta.error(&hint))?.parse()?;
    if matches!(value, Expr::Lit(_)) {
        return Err(Error::new_spanned(value, hint));
    }
    slot.replace(value).map_or(Ok(()), |_| Err(meta.error("this argument is given twice")))
}

/// Takes `RequiresNew` and `Propagation::RequiresNew` alike.
fn variant(value: Expr) -> Result<Ident> {
    let name = if let Expr::Path(path) = &value { path.path.segments.last().map(|last| &last.ident) } else { None };
    let known = name.filter(|name| PROPAGATIONS.iter().any(|known| name == known)).cloned();
    known.ok_or_else(|| {
        Error::new_spanned(&value, format!("unknown propagation: use one of {}", PROPAGATIONS.join(", ")))
    })
}
