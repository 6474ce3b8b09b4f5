//! `${name}` and `${name:default}`, as Spring resolves them.

use super::layer::{Layer, LayerEntry};
use super::name::is_secret;
use super::value::Value;

const MAX_DEPTH: usize = 32;
const MAX_PLACEHOLDERS: usize = 10_000;
const MAX_EXPANDED_BYTES: usize = 4 << 20;

/// The limits on the number and size of placeholders apply to all the values that one resolver resolves, taken
/// together.
pub(crate) struct PlaceholderResolver<'a> {
    layers: &'a [Layer],
    placeholder_count: usize,
    expanded_bytes: usize,
    /// The entries that placeholders have referred to, which therefore count as used.
    pub(crate) referenced: Vec<&'a LayerEntry>,
    /// The names being resolved for the current value, outermost first.
    resolving: Vec<String>,
    /// Whether a secret has gone into the current value.
    is_secret: bool,
    /// Whether a `${random...}` has gone into the current value.
    is_random: bool,
    /// Whether a variable, an argument or a default has gone into the current value.
    has_outside_part: bool,
}

impl<'a> PlaceholderResolver<'a> {
    pub(crate) fn new(layers: &'a [Layer]) -> Self {
        Self {
            layers,
            placeholder_count: 0,
            expanded_bytes: 0,
            referenced: Vec::new(),
            resolving: Vec::new(),
            is_secret: false,
            is_random: false,
            has_outside_part: false,
        }
    }

    pub(crate) fn resolve(&mut self, written: Value) -> Value {
        self.is_secret = written.is_secret;
        self.is_random = false;
        self.has_outside_part = false;
        let value = match self.expand(&written.text, 0) {
            Ok(text) => Value::new(&written.key, &written.origin, text),
            Err(fault) => return Value { deferred_error: Some(written.fault(fault)), ..written },
        };
        let is_secret = value.is_secret || self.is_secret;
        // Maven replaces `@name@` when it builds the service, so a file from the source tree still has the token.
        let is_token = |part: &str| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || "._-".contains(c));
        let mut between_ats = value.text.rsplit_once('@').map_or("", |(front, _)| front).split('@').skip(1);
        let token = between_ats.find(|part| !is_secret && is_token(part));
        let deferred_error =
            token.map(|it| value.fault(format_args!("has @{it}@, which Maven fills in: set it in the environment")));
        Value { is_secret, is_random: self.is_random, has_outside_part: self.has_outside_part, deferred_error, ..value }
    }

    fn expand(&mut self, mut rest: &str, depth: usize) -> Result<String, String> {
        let mut text = String::new();
        while let Some((before, after)) = rest.split_once("${") {
            let Some(end) = find_outside_braces(after, '}') else { break };
            self.placeholder_count += 1;
            if depth == MAX_DEPTH || self.placeholder_count > MAX_PLACEHOLDERS {
                return Err(
                    "makes more than 10,000 placeholders in all, or nests them more than 32 deep: simplify it".into()
                );
            }
            self.expanded_bytes += before.len() + end;
            if self.expanded_bytes > MAX_EXPANDED_BYTES {
                return Err("makes the settings grow past 4 MiB as placeholders are resolved: simplify it".into());
            }
            match before.strip_suffix('\\') {
                Some(before) => text.extend([before, "${", &after[..=end]]),
                None => text.extend([before, &self.substitute(&after[..end], depth + 1)?]),
            }
            rest = &after[end + 1..];
        }
        self.expanded_bytes += rest.len();
        Ok(text + rest)
    }

    fn substitute(&mut self, inside: &str, depth: usize) -> Result<String, String> {
        let (name, default) =
            find_outside_braces(inside, ':').map_or((inside, None), |at| (&inside[..at], Some(&inside[at + 1..])));
        let name = self.expand(name, depth)?;
        if self.resolving.contains(&name) {
            return Err(format!(
                "has placeholders that refer to each other: {:?} leads back to {name:?}",
                self.resolving
            ));
        }
        // As in Spring, only a name in the canonical form is relaxed. So `port=${PORT:80}` is no cycle.
        let is_relaxed = !name.contains(|c: char| c.is_uppercase() || c == '_');
        let mut layers = self.layers.iter();
        let entry =
            layers.find_map(|it| it.get(&name).filter(|entry| is_relaxed || it.is_environment() || entry.key == name));
        match (entry, random(&name), default) {
            (Some(entry), ..) => {
                self.is_secret |= is_secret(&name);
                self.has_outside_part |= entry.origin.line.is_none();
                self.referenced.push(entry);
                self.resolving.push(name);
                let text = self.expand(&entry.text, depth);
                self.resolving.pop();
                // A mounted secret often ends with a line break, and an editor may leave spaces.
                text.map(|text| text.trim_end().to_owned())
            }
            (None, Some(random), _) => {
                self.is_random = true;
                Ok(random)
            }
            (None, None, Some(default)) => {
                self.has_outside_part = true;
                self.expand(default, depth)
            }
            (None, None, None) => {
                // A password may happen to contain `${...}`. The text inside is then part of the secret, and must not
                // appear in the error.
                let is_a_name =
                    !name.contains(char::is_lowercase) || name.contains('.') && !name.contains(char::is_uppercase);
                let is_a_name = is_a_name && !self.resolving.iter().any(|outer| is_secret(outer));
                let name = if self.is_secret && !is_a_name { "...".into() } else { name.escape_debug().to_string() };
                Err(format!(
                    "has the placeholder ${{{name}}}, which nothing sets: set it, or give it a default after a colon"
                ))
            }
        }
    }
}

/// The index of the first `wanted` that is outside any pair of braces.
fn find_outside_braces(text: &str, wanted: char) -> Option<usize> {
    let mut depth = 0;
    for (index, character) in text.char_indices() {
        match character {
            _ if character == wanted && depth == 0 => return Some(index),
            '{' => depth += 1,
            '}' => depth -= 1,
            _ => {}
        }
    }
    None
}

/// Draws the value of Spring's `random.uuid`, `random.int` or `random.long`. The last two may be followed by `(max)` or
/// `[min,max]`. Any other name under `random.` gives 32 hexadecimal digits.
fn random(name: &str) -> Option<String> {
    let kind = name.strip_prefix("random.")?;
    let hex = format!("{:032x}", fastrand::u128(..));
    let bounds = kind.strip_prefix("int").or(kind.strip_prefix("long"));
    Some(match (kind, bounds) {
        ("uuid", _) => format!("{}-{}-4{}-a{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..]),
        ("int", _) => fastrand::i32(..).to_string(),
        ("long", _) => fastrand::i64(..).to_string(),
        (_, Some(bounds)) => {
            let bounds = bounds.trim_matches(['(', ')', '[', ']']);
            let (minimum, limit) = bounds.split_once(',').unwrap_or(("0", bounds));
            let range = minimum.trim().parse::<i64>().ok()?..limit.trim().parse().ok()?;
            (!range.is_empty()).then(|| fastrand::i64(range))?.to_string()
        }
        _ => hex,
    })
}
