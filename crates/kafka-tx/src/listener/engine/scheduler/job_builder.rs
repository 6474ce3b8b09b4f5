//! Makes new jobs from the partitions' ready records, serving the partitions round-robin.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::time::Instant;

use super::job_size::JobSize;
use crate::listener::config::{Batching, ListenerConfig};
use crate::listener::engine::ids::{AssignmentId, RecordRef, Seq};
use crate::listener::engine::job::Job;
use crate::listener::engine::messages::{InlineVec, JobStatus};
use crate::listener::engine::partition::{AssignedPartition, Partitions};
use crate::listener::engine::step::Step;

pub(super) struct JobBuilder {
    batching: Option<Batching>,
    shares_database_commits: bool,
    commits_before_next_job: bool,
    size: JobSize,
    last_served: AssignmentId,
}

/// The partitions that can supply a job in the current step, in the order in which they are served.
pub(super) struct Candidates {
    partitions: VecDeque<AssignmentId>,
    /// See [`Partitions::output_share`].
    output_share: usize,
}

impl Candidates {
    fn has_room_for_output(&self, partition: &AssignedPartition) -> bool {
        partition.window().output_bytes() <= self.output_share
    }

    /// Whether the limit on buffered output lets a job start with this record. A partition's first record always may,
    /// since the output behind it could otherwise never commit.
    pub(super) fn may_start(&self, partition: &AssignedPartition, seq: Seq) -> bool {
        self.has_room_for_output(partition) || seq == partition.window().seqs().start
    }
}

impl JobBuilder {
    pub(super) fn new(config: &ListenerConfig) -> Self {
        Self {
            batching: config.batching,
            shares_database_commits: config.shares_database_commits,
            commits_before_next_job: config.commits_before_next_job(),
            size: JobSize::new(config.shares_database_commits),
            last_served: AssignmentId::default(),
        }
    }

    pub(super) fn adjust_size(&mut self, status: &JobStatus, finished: usize, now: Instant) {
        self.size.adjust(status, finished, now);
    }

    pub(super) fn candidates(&self, partitions: &Partitions) -> Candidates {
        let mut candidates = Candidates { partitions: VecDeque::new(), output_share: partitions.output_share() };
        let mut ids = partitions.ids_where(|partition| {
            partition.ready_records().is_some_and(|ready| candidates.may_start(partition, ready.first))
                && !partition.crash_guard().is_isolated()
        });
        let served_count = ids.partition_point(|&id| id <= self.last_served);
        ids.rotate_left(served_count);
        candidates.partitions = ids.into();
        candidates
    }

    /// The job has no more records than `allowance`, unless it is a batch.
    pub(super) fn next_job(
        &mut self,
        allowance: usize,
        candidates: &mut Candidates,
        partitions: &mut Partitions,
        step: &mut Step,
    ) -> Option<Job> {
        if let Some(batching) = self.batching {
            return self.next_batch(batching, &mut candidates.partitions, partitions, step);
        }
        let id = candidates.partitions.pop_front()?;
        let partition = &mut partitions[id];
        let has_room = candidates.has_room_for_output(partition);
        let max_records = if has_room && !self.commits_before_next_job { self.size.get().min(allowance) } else { 1 };
        let mut records = InlineVec::new();
        self.take_records(id, partition, max_records, &mut records);
        // With `Order::Key`, one partition can supply several jobs at once.
        if has_room && partition.ready_records().is_some() {
            candidates.partitions.push_back(id);
        }
        Some(Job::new(records))
    }

    /// A job for the first record of an isolated partition. One that has crashed the process before goes first.
    pub(super) fn next_suspect(&mut self, partitions: &mut Partitions) -> Option<Job> {
        let isolated = partitions.iter().filter(|(_, partition)| partition.crash_guard().is_isolated());
        let priority = |(id, partition): (AssignmentId, &AssignedPartition)| {
            Some((Reverse(partition.crashes_at(partition.ready_records()?.first)), id <= self.last_served, id))
        };
        let (_, _, id) = isolated.filter_map(priority).min()?;
        let mut records = InlineVec::new();
        self.take_records(id, &mut partitions[id], 1, &mut records);
        partitions[id].set_batch_partitions(&[]);
        Some(Job::new(records))
    }

    /// The next batch that is full, or whose first record has waited for `max_wait`.
    fn next_batch(
        &mut self,
        batching: Batching,
        candidates: &mut VecDeque<AssignmentId>,
        partitions: &mut Partitions,
        step: &mut Step,
    ) -> Option<Job> {
        while !candidates.is_empty() {
            let partition_count = if batching.per_partition { 1 } else { candidates.len() };
            let sources = || candidates.iter().take(partition_count).map(|&id| &partitions[id]);
            let ready_count: usize = sources().filter_map(AssignedPartition::ready_records).map(|it| it.count).sum();
            let started_at = sources().filter_map(AssignedPartition::batch_started_at).min().unwrap_or(step.now());
            if ready_count < batching.max_records && !step.is_due_or_schedule_wake(started_at + batching.max_wait) {
                candidates.drain(..partition_count);
                continue;
            }
            let mut records = InlineVec::new();
            let mut ids = Vec::new();
            while ids.len() < partition_count && records.len() < batching.max_records {
                let id = candidates.pop_front()?;
                self.take_records(id, &mut partitions[id], batching.max_records - records.len(), &mut records);
                ids.push(id);
            }
            for &id in &ids {
                partitions[id].set_batch_partitions(&ids);
            }
            return Some(Job::new(records));
        }
        None
    }

    fn take_records(
        &mut self,
        assignment: AssignmentId,
        partition: &mut AssignedPartition,
        max_records: usize,
        records: &mut InlineVec<RecordRef>,
    ) {
        self.last_served = assignment;
        records.reserve(partition.ready_records().map_or(0, |ready| ready.count.min(max_records)));
        // If a job could have only one record of each key, a topic with few keys would share few database commits.
        let follow_keys = self.shares_database_commits;
        partition.dispatch(max_records, follow_keys, |seq| records.push(RecordRef { assignment, seq }));
        if follow_keys {
            records.sort_unstable_by_key(|record| record.seq);
        }
    }
}
