//! Reads this library's own keys, which all have one prefix, into the fields of a configuration.

use std::time::Duration;

use super::binder::Binder;
use super::value::Value;
use crate::backoff::Backoff;
use crate::config::{CommitMode, OffsetReset};
use crate::error::Error;

pub(crate) const COMMIT_MODES: &[(&str, CommitMode)] =
    &[("alone", CommitMode::Alone), ("grouped", CommitMode::Grouped)];

pub(crate) struct KeyReader<'b, 'a> {
    pub(crate) binder: &'b mut Binder<'a>,
    pub(crate) prefix: &'b str,
}

/// A duration of at least a millisecond.
pub(crate) fn positive_duration(value: &Value) -> Result<Duration, Error> {
    value.duration_from(Duration::from_millis(1))
}

pub(crate) fn duration_or_zero(value: &Value) -> Result<Duration, Error> {
    value.duration_from(Duration::ZERO)
}

/// One of Kafka's values for `auto.offset.reset`, which include `by_duration:` (KIP-1106), or a time.
pub(crate) fn offset_reset(value: &Value) -> Result<OffsetReset, Error> {
    // A number with no unit would be taken for milliseconds, and so start at the end.
    let has_unit = |duration: &&str| duration.ends_with(char::is_alphabetic);
    if let Some(duration) = value.unquoted().strip_prefix("by_duration:").filter(has_unit) {
        return value.with_text(duration).duration().map(OffsetReset::Ago);
    }
    let words = [("earliest", OffsetReset::Earliest), ("latest", OffsetReset::Latest), ("none", OffsetReset::None)];
    let time = || {
        let time = value.unquoted().parse().ok().filter(|&time| time <= jiff::Timestamp::now());
        time.map(|time: jiff::Timestamp| OffsetReset::Time(time.into()))
    };
    let forms = "earliest, latest, none, by_duration:PT6H, or a past time with its zone such as 2026-03-01T14:00Z";
    value.choice(&words).ok().or_else(time).ok_or_else(|| value.expected(format_args!("one of {forms}")))
}

/// Applies `change` if there is a `value`.
pub(crate) fn apply_if_some<T, V>(target: T, value: Option<V>, change: impl FnOnce(T, V) -> T) -> T {
    match value {
        Some(value) => change(target, value),
        None => target,
    }
}

impl KeyReader<'_, '_> {
    pub(crate) fn read<T>(
        &mut self,
        key: &str,
        parse: impl FnOnce(&Value) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        self.binder.read(&format!("{}{key}", self.prefix), parse)
    }

    pub(crate) fn get(&mut self, key: &str) -> Result<Option<Value>, Error> {
        self.read(key, |value| Ok(value.clone()))
    }

    pub(crate) fn list(&mut self, key: &str) -> Result<Option<Value>, Error> {
        self.binder.list(&format!("{}{key}", self.prefix))
    }

    /// Leaves `field` as it is unless the key is present.
    pub(crate) fn set<T>(
        &mut self,
        field: &mut impl From<T>,
        key: &str,
        parse: impl FnOnce(&Value) -> Result<T, Error>,
    ) -> Result<(), Error> {
        if let Some(value) = self.read(key, parse)? {
            *field = value.into();
        }
        Ok(())
    }

    /// The back-off under `key`, with the value of its `first` key for an error to point to.
    pub(crate) fn backoff(&mut self, key: &str) -> Result<Option<(Backoff, Value)>, Error> {
        let mut part = |name| self.get(&format!("{key}.{name}"));
        let [first, longest, multiplier, jitter] =
            [part("first")?, part("longest")?, part("multiplier")?, part("jitter")?];
        let Some(first) = first else {
            return match longest.or(multiplier).or(jitter) {
                Some(other) => Err(other.fault("needs `first` beside it: the first wait, such as 200ms")),
                None => Ok(None),
            };
        };
        let longest = match (longest, &multiplier) {
            (Some(longest), _) => longest.duration_from(duration_or_zero(&first)?)?,
            (None, Some(multiplier)) => return Err(multiplier.fault("needs `longest` beside it: the longest wait")),
            (None, None) => duration_or_zero(&first)?,
        };
        let backoff = Backoff::exponential(duration_or_zero(&first)?, longest);
        let backoff =
            apply_if_some(backoff, multiplier.map(|it| it.number(1.0..=1_000.0)).transpose()?, Backoff::multiplier);
        Ok(Some((apply_if_some(backoff, jitter.map(|it| it.number(0.0..=1.0)).transpose()?, Backoff::jitter), first)))
    }
}
