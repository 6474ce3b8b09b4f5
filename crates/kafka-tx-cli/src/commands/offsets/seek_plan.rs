//! Works out where a seek would move each partition, and which records that would repeat or pass over.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow};
use kafka_tx::operator::{FailureTopic, OffsetMove, Reader, Topic};
use kafka_tx::{Letter, Record};
use serde::Serialize;

use super::stopped_group::StoppedGroup;
use crate::counting::{RecordCount, count_records};
use crate::exit::{full_message, usage};
use crate::{output, partitions};

/// Without `--exact`, this many records of each partition are counted. The rest is estimated from offsets.
const MAX_COUNTED_RECORDS: i64 = 10_000;

#[derive(Debug, clap::Args)]
pub(super) struct Scope {
    /// Only this topic [default: those where it has offsets]
    topic: Option<String>,
    /// Only this partition of the topic
    #[arg(long, value_name = "N", requires = "topic")]
    partition: Option<i32>,
    /// Also pass over the records that wait in the retry topics
    #[arg(long, conflicts_with = "partition")]
    drop_retries: bool,
    /// Count every record, not just the first 10,000 of each partition
    #[arg(long)]
    exact: bool,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Target {
    /// In milliseconds since the Unix epoch.
    Time(i64),
    Offset(i64),
    Start,
    End,
}

#[derive(Default)]
pub(super) struct SeekPlan {
    pub(super) partitions: Vec<PartitionPlan>,
    /// The retry topics in which records of the group wait, and go on waiting.
    pub(super) retries: Vec<WaitingRetries>,
}

pub(super) struct PartitionPlan {
    pub(super) to_move: OffsetMove,
    /// The present offset is, or has been found, past the end of the log.
    pub(super) is_past_the_end: bool,
    pub(super) is_backwards: bool,
    /// The records between the present offset and the new one.
    pub(super) between: RecordCount,
}

#[derive(Clone, Serialize)]
pub(super) struct WaitingRetries {
    pub(super) topic: String,
    pub(super) group: String,
    pub(super) waiting: i64,
    /// How many of those that were counted the main topic would deliver again too.
    pub(super) also_repeated: i64,
    pub(super) exact: bool,
}

pub(super) struct Planner<'a> {
    group: &'a StoppedGroup,
    scope: &'a Scope,
    reader: Reader,
}

impl<'a> Planner<'a> {
    pub(super) fn new(group: &'a StoppedGroup, scope: &'a Scope) -> Result<Self> {
        Ok(Self { group, scope, reader: group.cluster.committed_reader()? })
    }

    /// The retry topics are not moved with their main topic. Moving them back would repeat failures that the main topic
    /// repeats anyway, and moving them forward would drop records from before the range that the operator has chosen.
    pub(super) fn plan(mut self, target: Target) -> Result<SeekPlan> {
        let StoppedGroup { name: group, cluster, .. } = self.group;
        let names = self.main_topics()?;
        let mut plan = SeekPlan::default();
        for name in &names {
            let topic = self.group.topic(name, self.scope.partition)?;
            plan.partitions.extend(self.plan_topic(group, &topic, target, None, |_| true)?);
        }
        let place = |it: &OffsetMove| ((it.from.partition.topic().to_owned(), it.from.partition.partition()), it.to);
        let new_offsets = BTreeMap::from_iter(plan.partitions.iter().map(|it| place(&it.to_move)));
        for retries in cluster.failure_topics(group, &names)?.iter().filter(|it| !it.holds_dead_letters) {
            let is_repeated = |letter: Letter<'_>| {
                let next = new_offsets.get(&(retries.main_topic.clone(), letter.origin_partition()?))?;
                Some(letter.origin_offset()? >= *next)
            };
            let mut also_repeated = 0;
            let counts = |record: &Record| {
                let is_own = retries.is_own(record);
                also_repeated += i64::from(is_own && is_repeated(Letter::new(record)) == Some(true));
                is_own
            };
            let topic = cluster.topic(&retries.topic)?;
            let to_end = self.plan_topic(&retries.group, &topic, Target::End, Some(retries), counts)?;
            let waiting = to_end.iter().map(|it| it.between.records).sum();
            if self.scope.drop_retries {
                cluster.ensure_stopped(&retries.group)?;
                plan.partitions.extend(to_end);
            } else if waiting > 0 {
                let exact = to_end.iter().all(|it| !it.between.is_upper_bound);
                let (topic, group) = (retries.topic.clone(), retries.group.clone());
                plan.retries.push(WaitingRetries { topic, group, waiting, also_repeated, exact });
            }
        }
        Ok(plan)
    }

    fn main_topics(&self) -> Result<Vec<&'a str>> {
        if let Some(topic) = &self.scope.topic {
            return Ok(vec![topic]);
        }
        let StoppedGroup { name, progress, .. } = self.group;
        let topics = progress.offsets.keys().map(|name| name.topic());
        let topics = BTreeSet::from_iter(topics.filter(|topic| !progress.failure_topics.contains(*topic)));
        match topics.is_empty() {
            true => Err(usage(format!("the group {name:?} has no offsets: check its name, or name a topic"))),
            false => Ok(Vec::from_iter(topics)),
        }
    }

    /// `retries` is given if the topic is a retry topic that is not the seek's own.
    fn plan_topic(
        &mut self,
        group: &str,
        topic: &Topic,
        target: Target,
        retries: Option<&FailureTopic>,
        counts: impl FnMut(&Record) -> bool,
    ) -> Result<Vec<PartitionPlan>> {
        let cluster = &self.group.cluster;
        let committed = cluster.committed_offsets(group, std::slice::from_ref(topic))?;
        let bounds_by_partition = partitions::all_offset_bounds(cluster, topic)?;
        let at_time = match target {
            Target::Time(millis) => cluster.offsets_since(&topic.name, millis)?,
            _ => BTreeMap::new(),
        };
        let (mut plans, mut ranges) = (Vec::new(), BTreeMap::new());
        for from in committed {
            let name = &from.partition;
            let unanswered = || anyhow!("the leader of {name} has not answered: try again");
            let bounds = bounds_by_partition.get(name).ok_or_else(unanswered)?;
            // Beyond the last stable offset, it is not known yet which records would be passed over.
            let to = match target {
                Target::Start => bounds.start,
                Target::End => bounds.stable,
                Target::Time(_) => at_time.get(name).copied().ok_or_else(unanswered)?.min(bounds.stable),
                Target::Offset(offset) if (bounds.start..=bounds.stable).contains(&offset) => offset,
                Target::Offset(offset) => {
                    let (first, last) = (bounds.start, bounds.stable);
                    let held = if last < bounds.end { ", where an open transaction begins" } else { "" };
                    return Err(usage(format!("{name} has no offset {offset}: give one from {first} to {last}{held}")));
                }
            };
            // A retry topic that two groups have read has been handled up to the further of their offsets.
            let handled = from.offset.max(retries.and_then(|it| it.offsets.get(name).copied()));
            let next = handled.unwrap_or(bounds.start).max(bounds.start).min(bounds.stable);
            ranges.insert(name.partition(), next.min(to)..next.max(to));
            plans.push(PartitionPlan {
                is_past_the_end: from.was_past_the_end || from.offset.is_some_and(|offset| offset > bounds.end),
                is_backwards: to < next,
                between: RecordCount::default(),
                to_move: OffsetMove { from, to },
            });
        }
        let limit = (!self.scope.exact).then_some(MAX_COUNTED_RECORDS);
        let mut counted =
            count_records(&mut self.reader, &topic.name, &ranges, limit, counts).unwrap_or_else(|error| {
                // A seek is the only way past a record that cannot be read, so it must not depend on reading it.
                output::warning(&format!("offsets are counted instead of records: {}", full_message(&error)));
                ranges.iter().map(|(&partition, range)| (partition, RecordCount::from_offsets(range))).collect()
            });
        for plan in &mut plans {
            plan.between = counted.remove(&plan.to_move.from.partition.partition()).unwrap_or_default();
        }
        Ok(plans)
    }
}
