//! JSON with the header in which Spring's `JsonSerializer` names the Java class.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::context::{DecodeContext, EncodeContext, Part};
use super::decode::Decode;
use super::deref::deref;
use super::encode::{Encode, Encoded};
use crate::error::BoxError;

/// A type that stands for a Java class in [`SpringJson`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no Java class to name in Spring's `__TypeId__` header",
    note = "implement `kafka_tx::JavaClass` for it, or use `kafka_tx::Json`, which has no such header"
)]
pub trait JavaClass {
    /// The class's name with its package, such as `com.acme.Order`. A nested class has a `$` before its own name.
    const CLASS: &'static str;
}

impl<T: JavaClass + ?Sized> JavaClass for &T {
    const CLASS: &'static str = T::CLASS;
}

/// JSON with Spring's type header: `__TypeId__` for a value, and `__Key_TypeId__` for a key.
///
/// A record whose header names another class does not decode, even if its fields would fit. One without the header does.
///
/// ```
/// use kafka_tx::{JavaClass, SpringJson, Tx};
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Order {
///     id: i64,
/// }
///
/// impl JavaClass for Order {
///     const CLASS: &str = "com.acme.Order";
/// }
///
/// async fn accept(order: SpringJson<Order>, tx: Tx) -> anyhow::Result<()> {
///     tx.send("accepted", order.id, &order)?;
///     Ok(())
/// }
/// ```
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct SpringJson<T>(pub T);

/// The class that a record's type header names, with any [`TypeMapping`] applied, for [`Router::by`](crate::Router::by).
/// It is empty if there is no such header.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct JavaClassName(pub String);

/// Tokens that stand for classes in type headers: Spring's `spring.json.type.mapping`.
///
/// Give it to [`KafkaBuilder::codec_state`](crate::KafkaBuilder::codec_state). A Spring service's files set it up by
/// themselves.
#[derive(Debug, Clone, Default)]
#[must_use = "give it to the builder's `codec_state`"]
pub struct TypeMapping {
    /// The token to write for each class. Spring's files can give producers and consumers different mappings.
    pub(crate) tokens: BTreeMap<String, String>,
    /// The class that each token which is read stands for.
    pub(crate) classes: BTreeMap<String, String>,
    /// `spring.json.add.type.headers=false`.
    pub(crate) writes_no_header: bool,
    /// `spring.json.use.type.headers=false`.
    pub(crate) ignores_header: bool,
}

impl TypeMapping {
    /// A mapping with no tokens.
    pub fn new() -> Self {
        Self::default()
    }

    /// Writes `token` for `T`'s class, and reads it as that class.
    pub fn token<T: JavaClass>(mut self, token: &str) -> Self {
        self.tokens.insert(T::CLASS.into(), token.into());
        self.classes.insert(token.into(), T::CLASS.into());
        self
    }
}

fn type_header(part: Part) -> &'static str {
    if part == Part::Key { "__Key_TypeId__" } else { "__TypeId__" }
}

fn class_in_header(context: DecodeContext<'_>) -> Option<&str> {
    let name = str::from_utf8(context.header(type_header(context.part()))?).unwrap_or("(not UTF-8)");
    let mapped = context.state::<TypeMapping>().and_then(|mapping| mapping.classes.get(name));
    Some(mapped.map_or(name, String::as_str))
}

impl<T: Serialize + JavaClass> Encode for SpringJson<T> {
    fn encode_with(&self, context: EncodeContext<'_>) -> Result<Encoded<'_>, BoxError> {
        let json = Encoded::bytes(serde_json::to_vec(&self.0)?);
        let mapping = context.state::<TypeMapping>();
        if mapping.is_some_and(|mapping| mapping.writes_no_header) {
            return Ok(json);
        }
        let token = mapping.and_then(|mapping| mapping.tokens.get(T::CLASS));
        Ok(json.header(type_header(context.part()), token.map_or(T::CLASS, String::as_str)))
    }
}

impl<T: DeserializeOwned + JavaClass> Decode for SpringJson<T> {
    async fn decode_with(bytes: &[u8], context: DecodeContext<'_>) -> Result<Self, BoxError> {
        let ignores_header = context.state::<TypeMapping>().is_some_and(|mapping| mapping.ignores_header);
        if let Some(class) = class_in_header(context).filter(|&class| class != T::CLASS && !ignores_header) {
            let class = &class[..class.floor_char_boundary(200)];
            let (header, expected) = (type_header(context.part()), T::CLASS);
            let fix = "add a `TypeMapping` if that is a token, or use a `Router` if the topic has several types";
            return Err(format!("its `{header}` is {class:?}, and the handler takes {expected:?}: {fix}").into());
        }
        Ok(Self(serde_json::from_slice(bytes)?))
    }
}

impl Decode for JavaClassName {
    /// Spring gives a tombstone no type header.
    fn decode_null() -> Result<Self, BoxError> {
        Ok(Self(String::new()))
    }

    async fn decode_with(_: &[u8], context: DecodeContext<'_>) -> Result<Self, BoxError> {
        Ok(Self(class_in_header(context).unwrap_or_default().to_owned()))
    }
}

impl AsRef<str> for JavaClassName {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

deref!(SpringJson to T);
