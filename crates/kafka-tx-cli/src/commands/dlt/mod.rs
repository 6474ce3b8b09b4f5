//! `kafka-tx dlt`. Each command streams the topic, so none needs memory for its letters.

mod cause;
mod decoding;
mod dismiss;
mod filter;
mod ledger;
mod list;
mod plan;
mod positions;
mod replay;
mod sender;
mod show;

use std::collections::BTreeMap;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use kafka_tx::operator::{Cluster, Reader, Topic};
use kafka_tx::{Record, TopicPartition};

use self::filter::Filter;
use crate::exit::Exit;
use crate::globals::Globals;
use crate::output;
use crate::partitions::{self, OffsetBounds};

/// Look at dead letters, and send them back or dismiss them
#[derive(Debug, clap::Subcommand)]
pub(crate) enum Dlt {
    List(list::List),
    Show(show::ShowLetters),
    Replay(replay::Replay),
    Dismiss(dismiss::Dismiss),
}

impl Dlt {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        match self {
            Self::List(command) => command.run(globals),
            Self::Show(command) => command.run(globals),
            Self::Replay(command) => command.run(globals).await,
            Self::Dismiss(command) => command.run(globals).await,
        }
    }
}

/// A dead-letter topic up to its end offsets when the command began. Without that limit, a replay could go on for ever
/// with the new letters that it causes.
struct DeadLetterTopic {
    topic: Topic,
    bounds_by_partition: BTreeMap<TopicPartition, OffsetBounds>,
    reader: Reader,
}

impl DeadLetterTopic {
    fn open(cluster: &Cluster, name: &str) -> Result<Self> {
        let topic = cluster.topic(name)?;
        let bounds_by_partition = partitions::all_offset_bounds(cluster, &topic)?;
        if bounds_by_partition.values().any(|bounds| bounds.stable < bounds.end) {
            output::warning("letters behind a transaction that is still open are left out; see `kafka-tx stuck`");
        }
        Ok(Self { topic, bounds_by_partition, reader: cluster.committed_reader()? })
    }

    /// Stops later reads after the offsets in `last`, and skips every partition that is not in it.
    fn end_at(&mut self, last: &BTreeMap<i32, i64>) {
        for (name, bounds) in &mut self.bounds_by_partition {
            bounds.stable = last.get(&name.partition()).map_or(bounds.start, |last| last + 1);
        }
    }

    /// The letters that pass `filter`. The bar counts the offsets that were looked at.
    fn read<'a>(
        &'a mut self,
        filter: &'a Filter,
        bar: ProgressBar,
    ) -> Result<impl Iterator<Item = Result<Record>> + use<'a>> {
        let range = |(name, it): (&TopicPartition, &OffsetBounds)| {
            (name.partition(), filter.offsets_to_read(name.partition(), it.start..it.stable))
        };
        let mut ranges: BTreeMap<_, _> = self.bounds_by_partition.iter().map(range).collect();
        bar.set_length(ranges.values().map(|range| (range.end - range.start).max(0).unsigned_abs()).sum());
        let records = self.reader.scan(&self.topic.name, ranges.clone())?.map(move |record| {
            let record = record?;
            if let Some(left) = ranges.get_mut(&record.partition()) {
                bar.inc(record.offset().abs_diff(left.start) + 1);
                left.start = record.offset() + 1;
            }
            Ok(filter.matches(&record).then_some(record))
        });
        Ok(records.filter_map(Result::transpose))
    }
}

/// A progress bar that shows only on a terminal, and clears itself when dropped.
fn progress_bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::AndClear)
}

fn reading_progress_bar() -> ProgressBar {
    progress_bar("Reading {bar:30} {percent}%, {eta} left")
}
