//! `kafka-tx lag`.
//!
//! The usual lag, the end offset minus the committed offset, includes transaction markers and aborted records. So it
//! never reaches 0 for some consumers, and is doubled for others. This command counts the records that a listener would
//! be given.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, IsTerminal};
use std::time::Duration;
use std::{fmt, thread};

use anyhow::Result;
use kafka_tx::operator::{Cluster, GroupProgress, Reader, Topic};
use serde::Serialize;

use crate::counting::{self, count_records};
use crate::exit::{Exit, full_message, usage};
use crate::globals::Globals;
use crate::output::{self, BOLD, DIM, Table, count, number, safe};
use crate::partitions::{self, Offsets};
use crate::time;

/// Without `--exact`, this many records of each partition are counted. The rest of the lag is estimated from offsets.
const MAX_COUNTED_RECORDS: i64 = 1_000;

const EXAMPLES: &str = "\
Examples:
  kafka-tx lag billing --watch
  kafka-tx lag billing --topic orders        Also before its first commit there
  kafka-tx lag billing --max 5000 --exact    For a script: exits with 1 above that";

/// Show how many records a group has yet to handle
///
/// Transaction markers and aborted records do not count, so a group that is up to date shows 0. The group's retry
/// and dead-letter topics count too, even if groups of their own read them.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Lag {
    /// [default: the service's]
    group: Option<String>,
    /// Only this topic; can be repeated [default: those where it has offsets]
    #[arg(long = "topic", value_name = "TOPIC")]
    topics: Vec<String>,
    /// Count every record, not just the first 1,000 of each partition
    #[arg(long)]
    exact: bool,
    /// Exit with 1 if the total is above this
    #[arg(long, value_name = "RECORDS", conflicts_with = "watch")]
    max: Option<u64>,
    /// Keep looking, until Ctrl-C
    #[arg(short, long)]
    watch: bool,
    /// How often to look
    #[arg(long, value_name = "DURATION", default_value = "2s", requires = "watch", value_parser = time::parse_wait)]
    every: Duration,
}

#[derive(Serialize)]
struct LagReport {
    group: String,
    at_millis: i64,
    lag: i64,
    /// The part of `lag` that is in retry and dead-letter topics.
    failed: i64,
    /// If this is false, `lag` is an upper bound.
    exact: bool,
    /// With `--watch`, how fast `lag` has changed since the previous measurement.
    change_per_second: Option<f64>,
    partitions: Vec<LagRow>,
}

#[derive(Serialize)]
struct LagRow {
    /// For a retry or dead-letter topic, this can be a group with the topic's suffix.
    group: String,
    topic: String,
    partition: i32,
    committed_offset: Option<i64>,
    stable_offset: i64,
    end_offset: i64,
    lag: i64,
    exact: bool,
    /// The timestamp of the next record.
    oldest_millis: Option<i64>,
    /// Offsets that were deleted before the group reached them.
    deleted: i64,
}

impl Lag {
    pub(crate) fn run(self, globals: &Globals) -> Result<Exit> {
        let service = globals.connection.service()?;
        let group =
            self.group.as_deref().or(service.group()).ok_or_else(|| usage("name a group: kafka-tx lag GROUP"))?;
        let cluster = service.connect()?;
        let mut reader = cluster.committed_reader()?;
        let mut report = self.measure(&cluster, &mut reader, group)?;
        if !self.watch {
            globals.output.print(&report)?;
            return Ok(Exit::attention_if(self.max.is_some_and(|max| report.lag.unsigned_abs() > max)));
        }
        loop {
            if !globals.output.json && io::stdout().is_terminal() {
                console::Term::stdout().clear_screen()?;
            }
            globals.output.print(&report)?;
            // A failure does not end `--watch`, since an outage is just when people use it.
            let next = loop {
                thread::sleep(self.every);
                match self.measure(&cluster, &mut reader, group) {
                    Ok(next) => break next,
                    Err(error) => output::warning(&full_message(&error)),
                }
            };
            let change = (next.lag - report.lag) as f64 * 1e3 / (next.at_millis - report.at_millis).max(1) as f64;
            report = LagReport { change_per_second: Some(change), ..next };
        }
    }

    fn measure(&self, cluster: &Cluster, reader: &mut Reader, group: &str) -> Result<LagReport> {
        let GroupProgress { offsets: mut committed, reads, .. } = cluster.progress(group)?;
        committed.extend(reads.iter().flat_map(|it| it.offsets.clone()));
        let mut names = BTreeSet::from_iter(self.topics.iter().map(String::as_str));
        if names.is_empty() {
            names.extend(committed.keys().map(|name| name.topic()).chain(reads.iter().map(|it| &*it.topic)));
            names.retain(|name| !reads.iter().any(|it| it.is_abandoned && it.topic == *name));
        }
        if names.is_empty() {
            let fix = "check its name, or pass --topic. Retry topics can be read in their listener's main group";
            return Err(usage(format!("the group {group:?} has no offsets: {fix}")));
        }
        let mut partitions = Vec::new();
        let mut failed = 0;
        for topic in cluster.topics(&Vec::from_iter(names))?.into_values() {
            let topic = topic?;
            let failure_topic = reads.iter().find(|it| it.topic == topic.name);
            let group = failure_topic.map_or(group, |it| &it.group);
            let rows = self.measure_topic(cluster, reader, group, &topic, &committed)?;
            failed += failure_topic.map_or(0, |_| rows.iter().map(|row| row.lag).sum());
            partitions.extend(rows);
        }
        let lag = partitions.iter().map(|row| row.lag).sum();
        let exact = partitions.iter().all(|row| row.exact);
        Ok(LagReport {
            group: group.into(),
            at_millis: time::now(),
            lag,
            failed,
            exact,
            change_per_second: None,
            partitions,
        })
    }

    fn measure_topic(
        &self,
        cluster: &Cluster,
        reader: &mut Reader,
        group: &str,
        topic: &Topic,
        at: &Offsets,
    ) -> Result<Vec<LagRow>> {
        let bounds_by_partition = partitions::all_offset_bounds(cluster, topic)?;
        let unread = BTreeMap::from_iter(bounds_by_partition.iter().map(|(name, bounds)| {
            // If the committed offset is missing or out of range, a listener by default starts at the oldest record.
            let next = at.get(name).copied().filter(|at| (bounds.start..=bounds.end).contains(at));
            (name.partition(), next.unwrap_or(bounds.start)..bounds.stable)
        }));
        let limit = (!self.exact).then_some(MAX_COUNTED_RECORDS);
        let counts = count_records(reader, &topic.name, &unread, limit, |_| true)?;
        let rows = bounds_by_partition.into_iter().zip(counts.into_values()).map(|((name, bounds), count)| {
            let committed = at.get(&name).copied();
            LagRow {
                group: group.to_owned(),
                topic: topic.name.clone(),
                partition: name.partition(),
                committed_offset: committed,
                stable_offset: bounds.stable,
                end_offset: bounds.end,
                lag: count.records,
                exact: !count.is_upper_bound,
                oldest_millis: count.first_millis,
                deleted: committed.map_or(0, |committed| (bounds.start - committed).max(0)),
            }
        });
        Ok(rows.collect())
    }
}

impl fmt::Display for LagReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |row: &LagRow| {
            [
                row.topic.clone(),
                row.partition.to_string(),
                row.committed_offset.map_or("-".into(), |offset| offset.to_string()),
                row.end_offset.to_string(),
                counting::cell(row.lag, row.exact),
                time::age(row.oldest_millis),
                number(row.end_offset - row.stable_offset),
            ]
        };
        let headings = ["TOPIC", ">PARTITION", ">COMMITTED", ">END", ">LAG", ">OLDEST", ">HELD"];
        writeln!(f, "{}", Table::new(headings, self.partitions.iter().map(row)))?;
        let group = safe(&self.group);
        let bound = if self.exact { "" } else { "at most " };
        write!(f, "{BOLD}{group} is {bound}{} behind{BOLD:#}", count(self.lag, "record"))?;
        match self.change_per_second.map(|change| change.round() as i64) {
            Some(change @ 1..) => write!(f, ", and losing {} a second", number(change))?,
            Some(change @ ..=-1) => {
                let left = time::format_duration(Duration::from_secs((self.lag / -change).unsigned_abs().max(1)));
                write!(f, ", and gaining {} a second: {left} to go", number(-change))?;
            }
            _ => {}
        }
        writeln!(f, ". {DIM}{}{DIM:#}", time::format_timestamp(self.at_millis).unwrap_or_default())?;
        if self.failed > 0 {
            writeln!(f, "That includes {} in retry and dead-letter topics.", number(self.failed))?;
        }
        let elsewhere = self.partitions.iter().filter(|row| row.group != self.group);
        for (topic, group) in BTreeSet::from_iter(elsewhere.map(|row| (&row.topic, &row.group))) {
            writeln!(f, "{} is read in the group {}.", safe(topic), safe(group))?;
        }
        if self.partitions.iter().any(|row| row.stable_offset < row.end_offset) {
            writeln!(f, "HELD offsets are behind an open transaction. If they stay, see `kafka-tx stuck`.")?;
        }
        for row in self.partitions.iter().filter(|row| row.deleted > 0) {
            let topic = safe(&row.topic);
            let deleted = count(row.deleted, "offset");
            writeln!(f, "{topic}-{}: retention deleted {deleted} before the group got there.", row.partition)?;
        }
        for row in self.partitions.iter().filter(|row| row.committed_offset > Some(row.end_offset)) {
            let topic = safe(&row.topic);
            writeln!(
                f,
                "{topic}-{}: the offset is past the end of the log. Set it with `kafka-tx seek`.",
                row.partition
            )?;
        }
        Ok(())
    }
}
