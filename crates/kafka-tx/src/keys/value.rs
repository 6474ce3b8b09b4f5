//! A setting that has been found, and the forms that it can be read in.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use super::layer::Origin;
use super::name::{is_secret, normalize};
use super::units;
use crate::config::{MAX_DURATION, check_name};
use crate::error::Error;

#[derive(Clone)]
pub(crate) struct Value {
    /// The key as it was spelt in its source.
    pub(crate) key: String,
    pub(crate) origin: Origin,
    /// The value, with its placeholders resolved.
    pub(crate) text: String,
    /// The text is a secret or was built from one, so no message may show it.
    pub(crate) is_secret: bool,
    /// The text comes from a `${random...}` placeholder, so it differs from one start to the next.
    pub(crate) is_random: bool,
    /// A placeholder in it is filled from outside the files, or would be if its name were set there.
    #[cfg_attr(not(feature = "spring"), allow(dead_code, reason = "only Spring's files have placeholders"))]
    pub(crate) has_outside_part: bool,
    /// Why the text cannot be used, such as a placeholder that nothing sets. It is reported only if the value is
    /// needed.
    pub(crate) deferred_error: Option<Error>,
}

impl Value {
    pub(crate) fn new(key: &str, origin: &Origin, text: String) -> Self {
        let has_login = text.split_once("://").is_some_and(|(_, rest)| rest.contains('@'));
        let holds_secret = text.starts_with("base64:") || text.contains("PRIVATE KEY") || text.contains("LoginModule ");
        let is_secret = is_secret(key) || has_login || holds_secret;
        Self {
            key: key.to_owned(),
            origin: origin.clone(),
            text,
            is_secret,
            is_random: false,
            has_outside_part: false,
            deferred_error: None,
        }
    }

    /// Whether every process that has these files gets this very text.
    #[cfg(feature = "spring")]
    pub(crate) fn is_fixed_by_files(&self) -> bool {
        self.origin.line.is_some() && !self.is_random && !self.has_outside_part
    }

    /// Fails with the `deferred_error`, if there is one.
    pub(crate) fn checked(&self) -> Result<&Self, Error> {
        self.deferred_error.clone().map_or(Ok(self), Err)
    }

    /// A copy with the same key and origin, and another text.
    pub(crate) fn with_text(&self, text: impl ToString) -> Self {
        Self { text: text.to_string(), ..self.clone() }
    }

    /// A message that starts with the file, the line and the key, and goes on with `problem`.
    pub(crate) fn message(&self, problem: impl Display) -> String {
        let key: String = self.key.chars().take(200).flat_map(char::escape_debug).collect();
        format!("{}: `{key}` {problem}", self.origin)
    }

    /// A configuration error with the [`message`](Self::message) for `fault`.
    pub(crate) fn fault(&self, fault: impl Display) -> Error {
        Error::config(self.message(fault))
    }

    /// An error which says that the value must be `form`. It quotes the text unless that is a secret.
    pub(crate) fn expected(&self, form: impl Display) -> Error {
        match self.is_secret {
            true => self.fault(format_args!("must be {form}")),
            false => {
                self.fault(format_args!("is {:?}, but must be {form}", String::from_iter(self.text.chars().take(100))))
            }
        }
    }

    /// The text without enclosing quotes. A properties file has no quoting, but people add quotes all the same.
    pub(crate) fn unquoted(&self) -> &str {
        let inside = |quote| self.text.strip_prefix(quote)?.strip_suffix(quote);
        inside('"').or(inside('\'')).unwrap_or(&self.text).trim()
    }

    pub(crate) fn is_quoted(&self) -> bool {
        let text = self.text.trim();
        text.len() > 1 && ['"', '\''].into_iter().any(|quote| text.starts_with(quote) && text.ends_with(quote))
    }

    /// A whole number in any form that Boot converts to one: hexadecimal, grouped as in YAML, or with no fraction.
    pub(crate) fn whole_number(&self) -> Option<i64> {
        let text = self.unquoted().replace('_', "");
        match ["0x", "0X", "#"].into_iter().find_map(|start| text.strip_prefix(start)) {
            Some(digits) => i64::from_str_radix(digits, 16).ok(),
            None => text.parse().ok().or_else(|| {
                text.parse::<f64>().ok().filter(|it| it.fract() == 0.0 && it.abs() < 1e15).map(|it| it as i64)
            }),
        }
    }

    /// The text, checked to be fit for a name on the broker, such as a group id.
    pub(crate) fn name(&self) -> Result<String, Error> {
        check_name("", &self.text).map_err(|_| self.expected("a name of 1 to 1,000 bytes, on one line"))?;
        Ok(self.text.clone())
    }

    pub(crate) fn number<N: FromStr + PartialOrd + Display>(&self, range: RangeInclusive<N>) -> Result<N, Error> {
        let number = self.unquoted().parse().ok().or_else(|| self.whole_number()?.to_string().parse().ok());
        let number = number.filter(|number| range.contains(number));
        number.ok_or_else(|| self.expected(format_args!("a number from {} to {}", range.start(), range.end())))
    }

    pub(crate) fn flag(&self) -> Result<bool, Error> {
        match self.unquoted().to_ascii_lowercase().as_str() {
            "true" | "on" | "yes" | "1" => Ok(true),
            "false" | "off" | "no" | "0" => Ok(false),
            _ => Err(self.expected("true or false")),
        }
    }

    pub(crate) fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, Error> {
        let chosen = choices.iter().find(|(name, _)| normalize(name) == normalize(&self.text));
        let names = || choices.iter().map(|&(name, _)| name).collect::<Vec<_>>().join(", ");
        chosen.map(|&(_, choice)| choice).ok_or_else(|| self.expected(format_args!("one of {}", names())))
    }

    /// The one of `words` that the text matches, ignoring case and punctuation.
    pub(crate) fn word(&self, words: &[&'static str]) -> Result<&'static str, Error> {
        self.choice(&words.iter().map(|&word| (word, word)).collect::<Vec<_>>())
    }

    /// A number without a unit is in milliseconds.
    pub(crate) fn duration(&self) -> Result<Duration, Error> {
        self.duration_in(Duration::from_millis(1))
    }

    pub(crate) fn duration_in(&self, default_unit: Duration) -> Result<Duration, Error> {
        let form = "a whole number with one of the units ns, us, ms, s, m, h and d (1500ms), or ISO 8601 (PT1.5S)";
        units::duration(self.unquoted(), default_unit).ok_or_else(|| self.expected(form))
    }

    /// Like [`duration`](Self::duration), and checks that it is at least `minimum` and at most 24 days.
    pub(crate) fn duration_from(&self, minimum: Duration) -> Result<Duration, Error> {
        let duration = Some(self.duration()?).filter(|duration| (minimum..=MAX_DURATION).contains(duration));
        duration.ok_or_else(|| self.expected(format_args!("from {minimum:?} to 24 days")))
    }

    pub(crate) fn size(&self) -> Result<u64, Error> {
        let form = "a whole number of bytes, or one with B, KB, MB, GB or TB in capitals (16KB)";
        units::size(self.unquoted()).ok_or_else(|| self.expected(form))
    }

    /// The items of a list that is written with commas.
    pub(crate) fn items(&self) -> impl Iterator<Item = &str> {
        self.text.split(',').map(str::trim).filter(|item| !item.is_empty())
    }
}
