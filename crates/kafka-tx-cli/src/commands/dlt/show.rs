//! `kafka-tx dlt show`.

use std::borrow::Cow;
use std::fmt;

use anyhow::Result;
use indicatif::ProgressBar;
use kafka_tx::{Letter, Part, Record};
use serde::Serialize;

use super::decoding::{Decoded, Decoder};
use super::filter::Filter;
use super::ledger::{self, LetterState, ReplayLedger};
use super::{DeadLetterTopic, cause};
use crate::exit::Exit;
use crate::globals::Globals;
use crate::output::{self, BOLD, Bytes, DIM, GOOD, count, safe};
use crate::time;

const BRIEF_BYTES: usize = 600;
const BRIEF_LINES: usize = 8;

const EXAMPLES: &str = "\
Examples:
  kafka-tx dlt show orders-dlt --error declined
  kafka-tx dlt show orders-dlt --at 0:17 --full
  kafka-tx dlt show orders-dlt --all --json > letters.jsonl";

/// Print dead letters, with their headers decoded
///
/// Each partition's come oldest first.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct ShowLetters {
    /// The dead-letter topic
    topic: String,
    /// How many to show
    #[arg(short = 'n', long, value_name = "N", default_value_t = 5)]
    limit: usize,
    /// Show them all
    #[arg(long, conflicts_with = "limit")]
    all: bool,
    /// Leave out those that have been replayed or dismissed
    #[arg(long)]
    waiting: bool,
    /// Do not shorten values and traces; JSON never does
    #[arg(long)]
    full: bool,
    /// A schema registry with which to decode keys and values [default: the service's]
    #[arg(long, value_name = "URL", env = "SCHEMA_REGISTRY", hide_env_values = true)]
    schema_registry: Option<String>,
    #[command(flatten)]
    filter: Filter,
}

/// Leaves out the registry's URL, which can hold a password.
impl fmt::Debug for ShowLetters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShowLetters").field("topic", &self.topic).finish_non_exhaustive()
    }
}

#[derive(Serialize)]
struct LetterView<'a> {
    partition: i32,
    offset: i64,
    timestamp_millis: i64,
    replayed: bool,
    dismissed: bool,
    earlier_replays: u32,
    attempts: Option<u32>,
    origin: OriginView<'a>,
    error: ErrorView<'a>,
    key: Bytes<'a>,
    value: Bytes<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    decoded_key: Option<Decoded>,
    #[serde(skip_serializing_if = "Option::is_none")]
    decoded_value: Option<Decoded>,
    headers: Vec<HeaderView<'a>>,
    #[serde(skip)]
    full: bool,
}

#[derive(Serialize)]
struct OriginView<'a> {
    topic: Option<&'a str>,
    partition: Option<i32>,
    offset: Option<i64>,
    timestamp_millis: Option<i64>,
    group: Option<&'a str>,
}

#[derive(Serialize)]
struct ErrorView<'a> {
    class: Option<String>,
    message: Option<String>,
    trace: Option<Cow<'a, str>>,
}

#[derive(Serialize)]
struct HeaderView<'a> {
    name: Cow<'a, str>,
    value: Bytes<'a>,
}

impl ShowLetters {
    pub(super) fn run(self, globals: &Globals) -> Result<Exit> {
        let cluster = globals.connection.cluster()?;
        let mut letters = DeadLetterTopic::open(&cluster, &self.topic)?;
        let ledger = ReplayLedger::read_or_warn(&cluster, &letters.topic);
        let mut decoder = Decoder::new(&globals.connection, self.schema_registry.as_deref())?;
        let mut shown = 0;
        for record in letters.read(&self.filter, ProgressBar::hidden())? {
            let record = record?;
            let state = ledger.state(ledger::position(&record));
            if state != LetterState::Waiting && self.waiting {
                continue;
            }
            if shown == self.limit && !self.all {
                output::note("There are more: raise --limit, or pass --all.");
                return Ok(Exit::Done);
            }
            globals.output.print(&LetterView::of(&record, state, self.full, &mut decoder))?;
            shown += 1;
        }
        if shown == 0 {
            output::note(format_args!("Found no letters in {}.", safe(&self.topic)));
        }
        Ok(Exit::Done)
    }
}

impl<'a> LetterView<'a> {
    fn of(record: &'a Record, state: LetterState, full: bool, decoder: &mut Decoder) -> Self {
        let letter = Letter::new(record);
        let header = |header: kafka_tx::Header<'a>| HeaderView { name: header.name(), value: Bytes(header.value()) };
        Self {
            partition: record.partition(),
            offset: record.offset(),
            timestamp_millis: record.timestamp_millis(),
            replayed: state == LetterState::Replayed,
            dismissed: state == LetterState::Dismissed,
            earlier_replays: letter.replays(),
            attempts: letter.attempts(),
            origin: OriginView {
                topic: letter.origin_topic(),
                partition: letter.origin_partition(),
                offset: letter.origin_offset(),
                timestamp_millis: letter.origin_timestamp_millis(),
                group: letter.group(),
            },
            error: ErrorView {
                class: cause::class(&letter),
                message: cause::message(&letter),
                trace: letter.error_trace().map(String::from_utf8_lossy),
            },
            key: Bytes(record.key()),
            value: Bytes(record.value()),
            decoded_key: decoder.decode(record, Part::Key),
            decoded_value: decoder.decode(record, Part::Value),
            headers: letter.own_headers().into_iter().map(header).collect(),
            full,
        }
    }
}

impl fmt::Display for LetterView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (bytes, lines) = if self.full { (usize::MAX, usize::MAX) } else { (BRIEF_BYTES, BRIEF_LINES) };
        let brief = |text: &str| Bytes(Some(text.as_bytes())).show(bytes);
        let known = |value: Option<String>| value.unwrap_or("?".into());
        let when = |millis: Option<i64>| match millis.and_then(time::format_timestamp) {
            Some(moment) => format!("{moment} ({} ago)", time::age(millis)),
            None => "at an unknown time".into(),
        };
        let state = match (self.replayed, self.dismissed) {
            (true, _) => format!("  {GOOD}replayed{GOOD:#}"),
            (_, true) => format!("  {DIM}dismissed{DIM:#}"),
            _ => String::new(),
        };
        writeln!(f, "{BOLD}{}:{}{BOLD:#}  {}{state}", self.partition, self.offset, when(Some(self.timestamp_millis)))?;

        let mut field = |label: &str, text: String| writeln!(f, "  {DIM}{label:<8}{DIM:#} {text}");
        let Self { origin, error, .. } = self;
        field("Error", brief(&cause::summary(error.class.as_deref(), error.message.as_deref())))?;
        if let Some(topic) = origin.topic {
            let partition = known(origin.partition.map(|it| it.to_string()));
            let offset = known(origin.offset.map(|it| it.to_string()));
            field("Origin", format!("{topic} {partition}:{offset}, {}", when(origin.timestamp_millis)))?;
        }
        if let Some(group) = origin.group {
            field("Group", brief(group))?;
        }
        if let Some(attempts) = self.attempts {
            field("Attempts", attempts.to_string())?;
        }
        if self.earlier_replays > 0 {
            field("Replays", format!("it has failed again after {}", count(self.earlier_replays, "replay")))?;
        }
        for (label, raw, decoded) in [("Key", self.key, &self.decoded_key), ("Value", self.value, &self.decoded_value)]
        {
            let describe = |Decoded { schema_id, name, json }: &Decoded| {
                format!("{} {DIM}({}, schema {schema_id}){DIM:#}", brief(&json.to_string()), brief(name))
            };
            field(label, decoded.as_ref().map_or_else(|| raw.show(bytes), describe))?;
        }
        let headers = self.headers.iter().map(|it| format!("{}: {}", brief(&it.name), it.value.show(bytes)));
        let trace = error.trace.iter().flat_map(|trace| trace.lines()).map(|line| brief(&line.replace('\t', "  ")));
        for (label, all) in [("Headers", Vec::from_iter(headers)), ("Trace", Vec::from_iter(trace))] {
            let more = all.len().saturating_sub(lines);
            for (index, line) in all.into_iter().take(lines).enumerate() {
                field(if index == 0 { label } else { "" }, line)?;
            }
            if more > 0 {
                field("", format!("{DIM}... and {} with --full{DIM:#}", count(more, "more line")))?;
            }
        }
        writeln!(f)
    }
}
