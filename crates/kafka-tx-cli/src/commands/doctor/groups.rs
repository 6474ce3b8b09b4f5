//! Checks a service's consumer group, and the groups that read its retry topics.

use anyhow::Result;
use kafka_tx::operator::{Cluster, GroupProgress, RetryReader};

use super::findings::Findings;
use crate::output::count;
use crate::partitions;

pub(super) fn check_offsets(cluster: &Cluster, group: &str, findings: &mut Findings) -> Result<GroupProgress> {
    let mut progress = match cluster.progress(group) {
        Ok(progress) => progress,
        Err(error) => {
            findings.failure("group", &error);
            return Ok(GroupProgress::default());
        }
    };
    progress.offsets.retain(|name, _| !progress.abandoned_topics.contains(name.topic()));
    let offsets = &progress.offsets;
    let topics = cluster.topics(&offsets.keys().map(|name| name.topic()).collect::<Vec<_>>())?;
    let bounds_by_partition = partitions::offset_bounds(cluster, topics.values().flatten())?;
    let is_outside =
        |name, at| bounds_by_partition.get(name).is_some_and(|bounds| !(bounds.start..=bounds.end).contains(at));
    match offsets.iter().find(|&(name, at)| is_outside(name, at)) {
        Some((name, at)) => findings.problem(
            "group",
            format!("{group} is at offset {at} of {name}, which that partition does not have"),
            "records were deleted unread: raise the topic's retention.ms, see `kafka-tx lag`, and choose where to go on \
             with `kafka-tx seek`",
        ),
        None => findings.ok("group", format!("{group} has offsets in {}", count(offsets.len(), "partition"))),
    }
    Ok(progress)
}

pub(super) fn check_retry_groups(cluster: &Cluster, group: &str, topic: &str, findings: &mut Findings) {
    let readers = match cluster.retry_readers(group, topic) {
        Ok(readers) => readers,
        Err(error) => return findings.failure("retry groups", &error),
    };
    // Whether the program has a dead-letter handler is not known, so that topic matters only if its groups conflict.
    for RetryReader { topic, group, is_leftover, .. } in readers.iter().filter(|reader| !reader.holds_dead_letters) {
        let note = if *is_leftover { ", since records may wait there, though it no longer writes it" } else { "" };
        findings.ok("retry groups", format!("a listener reads {topic} in the group {group}{note}"));
    }
}
