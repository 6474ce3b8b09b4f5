//! `kafka-tx dlt list`.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use anyhow::Result;
use kafka_tx::Letter;
use serde::Serialize;

use super::filter::Filter;
use super::ledger::{self, LetterState, ReplayLedger};
use super::{DeadLetterTopic, cause, reading_progress_bar};
use crate::exit::Exit;
use crate::globals::Globals;
use crate::output::{Table, count, number, safe, shortened};
use crate::time;

/// Bounds memory when every letter has a different error. Letters beyond these groups are only counted.
const MAX_ERROR_GROUPS: usize = 1_000;

const EXAMPLES: &str = "\
Examples:
  kafka-tx dlt list orders-dlt
  kafka-tx dlt list orders-dlt --group billing --since 2h";

/// Count dead letters by error and origin
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct List {
    /// The dead-letter topic
    topic: String,
    /// How many of the commonest errors to show, up to 1,000
    #[arg(long, value_name = "N", default_value_t = 20)]
    top: usize,
    #[command(flatten)]
    filter: Filter,
}

#[derive(Serialize)]
struct ListReport {
    topic: String,
    #[serde(flatten)]
    total: Tally,
    errors: Vec<ErrorRow>,
    /// How many letters have an error that is not in `errors`.
    unlisted: u64,
}

#[derive(Serialize)]
struct ErrorRow {
    #[serde(flatten)]
    error_group: ErrorGroup,
    #[serde(flatten)]
    stats: ErrorStats,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
struct ErrorGroup {
    class: Option<String>,
    pattern: Option<String>,
    origin: Option<String>,
    group: Option<String>,
}

#[derive(Default, Serialize)]
struct Tally {
    letters: u64,
    replayed: u64,
    dismissed: u64,
}

#[derive(Default, Serialize)]
struct ErrorStats {
    #[serde(flatten)]
    tally: Tally,
    most_attempts: Option<u32>,
    oldest_millis: i64,
    newest_millis: i64,
    newest_at: String,
    /// The error message, if all the letters have the same one.
    message: Option<String>,
}

impl List {
    pub(super) fn run(self, globals: &Globals) -> Result<Exit> {
        let cluster = globals.connection.cluster()?;
        let mut letters = DeadLetterTopic::open(&cluster, &self.topic)?;
        let ledger = ReplayLedger::read_or_warn(&cluster, &letters.topic);
        let mut error_groups = BTreeMap::<ErrorGroup, ErrorStats>::new();
        let mut total = Tally::default();
        for record in letters.read(&self.filter, reading_progress_bar())? {
            let record = record?;
            let letter = Letter::new(&record);
            let state = ledger.state(ledger::position(&record));
            let message = cause::message(&letter);
            let error_group = ErrorGroup {
                class: cause::class(&letter),
                pattern: message.as_deref().map(cause::pattern),
                origin: letter.origin_topic().map(Into::into),
                group: letter.group().map(|group| shortened(group, 255)),
            };
            if error_groups.len() < MAX_ERROR_GROUPS || error_groups.contains_key(&error_group) {
                error_groups.entry(error_group).or_default().add(&letter, message.map(|it| shortened(&it, 300)), state);
            }
            total.add(state);
        }
        let mut errors: Vec<_> =
            error_groups.into_iter().map(|(error_group, stats)| ErrorRow { error_group, stats }).collect();
        errors.sort_by_key(|ErrorRow { stats, .. }| Reverse((stats.tally.waiting(), stats.tally.letters)));
        errors.truncate(self.top);
        let unlisted = total.letters - errors.iter().map(|row| row.stats.tally.letters).sum::<u64>();
        globals.output.print(&ListReport { topic: self.topic, total, errors, unlisted })?;
        Ok(Exit::Done)
    }
}

impl Tally {
    fn add(&mut self, state: LetterState) {
        self.letters += 1;
        self.replayed += u64::from(state == LetterState::Replayed);
        self.dismissed += u64::from(state == LetterState::Dismissed);
    }

    fn waiting(&self) -> u64 {
        self.letters - self.replayed - self.dismissed
    }
}

impl ErrorStats {
    fn add(&mut self, letter: &Letter<'_>, message: Option<String>, state: LetterState) {
        let record = letter.record();
        let is_first = self.tally.letters == 0;
        let millis = record.timestamp_millis();
        if is_first || millis >= self.newest_millis {
            self.newest_millis = millis;
            self.newest_at = format!("{}:{}", record.partition(), record.offset());
        }
        self.oldest_millis = if is_first { millis } else { self.oldest_millis.min(millis) };
        self.message = message.filter(|message| is_first || self.message.as_ref() == Some(message));
        self.most_attempts = self.most_attempts.max(letter.attempts());
        self.tally.add(state);
    }
}

impl fmt::Display for ListReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let topic = safe(&self.topic);
        if self.total.letters == 0 {
            return writeln!(f, "Found no letters in {topic}.");
        }
        let row = |ErrorRow { error_group, stats }: &ErrorRow| {
            let or_dash = |text: Option<String>| text.unwrap_or("-".into());
            [
                number(stats.tally.waiting()),
                or_dash(error_group.origin.clone()),
                or_dash(error_group.group.clone()),
                or_dash(stats.most_attempts.map(number)),
                time::age(Some(stats.newest_millis)),
                cause::summary(
                    error_group.class.as_deref(),
                    stats.message.as_deref().or(error_group.pattern.as_deref()),
                ),
            ]
        };
        let headings = [">WAITING", "ORIGIN", "GROUP", ">TRIES", ">NEWEST", "ERROR"];
        writeln!(f, "{}", Table::new(headings, self.errors.iter().map(row)))?;
        if self.unlisted > 0 {
            writeln!(f, "Other errors have {}: raise --top, or filter.", count(self.unlisted, "letter"))?;
        }
        let Tally { letters, replayed, dismissed } = self.total;
        let (letters, waiting, replayed) = (count(letters, "letter"), number(self.total.waiting()), number(replayed));
        let dismissed = if dismissed > 0 { format!(", {} dismissed", number(dismissed)) } else { String::new() };
        writeln!(f, "{letters} in {topic}: {waiting} waiting, {replayed} replayed{dismissed}.")?;
        writeln!(f, "To read some: kafka-tx dlt show {topic} --error TEXT")
    }
}
