//! The flags that select dead letters.

use std::ops::Range;

use kafka_tx::{Letter, Record};

use super::cause;
use crate::output::safe;
use crate::time;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Filters")]
pub(super) struct Filter {
    /// The error has this text, in any case; '#' is as in `dlt list`
    #[arg(long, value_name = "TEXT")]
    error: Option<String>,
    /// They failed in this group
    #[arg(long)]
    pub(super) group: Option<String>,
    /// They came from this topic
    #[arg(long, value_name = "TOPIC")]
    origin: Option<String>,
    /// They have this key
    #[arg(long)]
    key: Option<String>,
    /// They have this header, with this value if one is given; can be repeated
    #[arg(long = "header", value_name = "NAME[=VALUE]", value_parser = parse_header)]
    headers: Vec<(String, Option<String>)>,
    /// They died at or after this time, or this long ago, such as 2h
    #[arg(long, value_name = "TIME", value_parser = time::parse_timestamp)]
    since: Option<i64>,
    /// They died before this time, such as 2026-03-01T14:00Z
    #[arg(long, value_name = "TIME", value_parser = time::parse_timestamp)]
    until: Option<i64>,
    /// The letter at this place; can be repeated
    #[arg(long, value_name = "PARTITION:OFFSET", value_parser = parse_position)]
    at: Vec<(i32, i64)>,
}

fn parse_position(text: &str) -> Result<(i32, i64), &'static str> {
    let position = text.split_once(':').and_then(|(partition, offset)| partition.parse().ok().zip(offset.parse().ok()));
    position.filter(|&(partition, offset)| partition >= 0 && offset >= 0).ok_or("give two numbers, such as 0:17")
}

fn parse_header(text: &str) -> Result<(String, Option<String>), &'static str> {
    let (name, value) = text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value.to_owned())));
    if name.is_empty() { Err("give a header's name, such as tenant or tenant=acme") } else { Ok((name.into(), value)) }
}

impl Filter {
    /// The part of a partition's offsets `all` that can hold the letters named with `--at`.
    pub(super) fn offsets_to_read(&self, partition: i32, all: Range<i64>) -> Range<i64> {
        let offsets = || self.at.iter().filter(|position| position.0 == partition).map(|position| position.1);
        match offsets().min().zip(offsets().max()) {
            Some((first, last)) => all.start.max(first)..all.end.min(last.saturating_add(1)),
            None if self.at.is_empty() => all,
            None => 0..0,
        }
    }

    pub(super) fn matches(&self, record: &Record) -> bool {
        let letter = Letter::new(record);
        (self.at.is_empty() || self.at.contains(&(record.partition(), record.offset())))
            && self.since.is_none_or(|since| record.timestamp_millis() >= since)
            && self.until.is_none_or(|until| record.timestamp_millis() < until)
            && self.key.as_ref().is_none_or(|key| record.key() == Some(key.as_bytes()))
            && self.headers.iter().all(|(name, value)| has_header(record, name, value.as_deref()))
            && self.group.as_deref().is_none_or(|group| letter.group() == Some(group))
            && self.origin.as_deref().is_none_or(|origin| letter.origin_topic() == Some(origin))
            && self.error.as_ref().is_none_or(|text| mentions(&letter, &text.to_lowercase()))
    }
}

/// A name can occur more than once in a record, and any of its values will do.
fn has_header(record: &Record, name: &str, value: Option<&str>) -> bool {
    record.headers().any(|it| it.name() == name && value.is_none_or(|value| it.value() == Some(value.as_bytes())))
}

/// Whether the letter's error contains `text`. Anything that `dlt list` or `dlt show` prints of an error matches.
fn mentions(letter: &Letter<'_>, text: &str) -> bool {
    let class = cause::class(letter);
    let message = cause::message(letter);
    let line = |message: Option<&str>| cause::summary(class.as_deref(), message);
    let has = |within: &str| safe(within).to_lowercase().contains(text);
    has(&line(message.as_deref()))
        || class.as_deref().is_some_and(has)
        || text.contains('#') && has(&line(message.as_deref().map(cause::pattern).as_deref()))
}
