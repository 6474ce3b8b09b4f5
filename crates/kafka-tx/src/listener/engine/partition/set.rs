//! All of a listener's assigned partitions, and the memory limits that they share.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Instant;

use super::assigned::AssignedPartition;
use super::crash_guard::CrashGuard;
use super::window::Attached;
use crate::listener::config::ListenerConfig;
use crate::listener::crash_mark::{CrashMark, ProcessId};
use crate::listener::engine::ids::{AssignmentId, RecordRef, Seq};
use crate::listener::engine::job::Job;
use crate::listener::engine::limits::Limits;
use crate::listener::engine::messages::{Action, StartPosition};
use crate::listener::engine::step::Step;
use crate::listener::event::ListenerEvent;
use crate::listener::paused_partitions::PausedPartitions;
use crate::listener::status::{Stall, StallKind};
use crate::record::TopicPartition;

pub(in crate::listener::engine) struct Partitions {
    config: Arc<ListenerConfig>,
    limits: Limits,
    assigned: BTreeMap<AssignmentId, AssignedPartition>,
    /// The partitions in which no record may be handled until a restart, even if they are revoked and assigned again.
    halted: BTreeMap<TopicPartition, Stall>,
    paused: PausedPartitions,
    process: ProcessId,
    has_had_isolated: bool,
}

impl Partitions {
    pub(in crate::listener::engine) fn new(config: Arc<ListenerConfig>, limits: Limits, process: ProcessId) -> Self {
        Self {
            config,
            limits,
            assigned: BTreeMap::new(),
            halted: BTreeMap::new(),
            paused: PausedPartitions::default(),
            process,
            has_had_isolated: false,
        }
    }

    /// The limits for the current number of partitions.
    pub(in crate::listener::engine) fn limits(&self) -> Limits {
        self.limits.for_partitions(self.assigned.len())
    }

    pub(in crate::listener::engine) fn is_empty(&self) -> bool {
        self.assigned.is_empty()
    }

    /// `None` if the partition has been rewound or revoked since it had this id.
    pub(in crate::listener::engine) fn get(&self, id: AssignmentId) -> Option<&AssignedPartition> {
        self.assigned.get(&id)
    }

    pub(in crate::listener::engine) fn get_mut(&mut self, id: AssignmentId) -> Option<&mut AssignedPartition> {
        self.assigned.get_mut(&id)
    }

    /// In the order of their ids.
    pub(in crate::listener::engine) fn iter(&self) -> impl Iterator<Item = (AssignmentId, &AssignedPartition)> {
        self.assigned.iter().map(|(&id, partition)| (id, partition))
    }

    pub(in crate::listener::engine) fn values(&self) -> impl Iterator<Item = &AssignedPartition> {
        self.assigned.values()
    }

    pub(in crate::listener::engine) fn values_mut(&mut self) -> impl Iterator<Item = &mut AssignedPartition> {
        self.assigned.values_mut()
    }

    /// The ids of the partitions that meet `condition`, in ascending order.
    pub(in crate::listener::engine) fn ids_where(
        &self,
        mut condition: impl FnMut(&AssignedPartition) -> bool,
    ) -> Vec<AssignmentId> {
        self.iter().filter(|(_, partition)| condition(partition)).map(|(id, _)| id).collect()
    }

    pub(in crate::listener::engine) fn ids_of(&self, names: &[TopicPartition]) -> Vec<AssignmentId> {
        let names: foldhash::HashSet<_> = names.iter().collect();
        self.ids_where(|partition| names.contains(partition.name()))
    }

    /// The partitions that have room for more records. Not reading the others is the listener's back-pressure.
    pub(in crate::listener::engine) fn fetchable(&self) -> impl Iterator<Item = AssignmentId> {
        let limit = self.limits().input_bytes;
        let is_full = self.values().map(|partition| partition.window().input_bytes()).sum::<usize>() >= limit;
        // One stalled partition can use up the whole limit, so every other may still fill an equal share of it.
        let share = limit / self.assigned.len().max(1);
        let has_room = move |partition: &AssignedPartition| !is_full || partition.window().input_bytes() <= share;
        self.iter().filter(move |(_, partition)| partition.may_read() && has_room(partition)).map(|(id, _)| id)
    }

    /// How many bytes of output a partition may hold and still get more records dispatched. While the partitions
    /// together are below their limit there is no such bound, and after that each has an equal share, as for input.
    pub(in crate::listener::engine) fn output_share(&self) -> usize {
        let limit = self.limits().output_bytes;
        let total: usize = self.values().map(|partition| partition.window().output_bytes()).sum();
        if total < limit { usize::MAX } else { limit / self.assigned.len().max(1) }
    }

    pub(in crate::listener::engine) fn add(&mut self, name: TopicPartition, step: &mut Step) {
        let mut partition = AssignedPartition::new(name, &self.config, step.now());
        if let Some(stall) = self.halted.get(partition.name()) {
            partition.halt(stall.clone());
        }
        partition.set_paused(self.paused.contains(partition.name()));
        self.assigned.insert(AssignmentId(step.next_id()), partition);
    }

    /// The consumer has moved to `start`, so the partition can be read.
    pub(in crate::listener::engine) fn start_reading(
        &mut self,
        id: AssignmentId,
        start: &StartPosition,
        step: &mut Step,
    ) {
        let partition = self[id].name().clone();
        let offset = start.position.offset;
        let mut guard = CrashGuard::default();
        if let Some(history) = start.crash_history
            && self.config.crash_limit.is_some()
            && (history.mark != CrashMark::default() || !self[id].has_run_steadily())
        {
            guard = CrashGuard::new(history, self.process, offset, self.assigned.len());
            if history.has_other_process_died(self.process) {
                let times_alone = guard.crashes_at(offset);
                step.publish(ListenerEvent::Crashed { partition: partition.clone(), offset, times_alone });
            }
        }
        self.has_had_isolated |= guard.is_isolated();
        self[id].on_seek_succeeded(start, guard);
        step.push(Action::StartReading(id, partition));
    }

    /// False for nearly every listener, which then need not look for partitions whose records run alone.
    pub(in crate::listener::engine) fn has_had_isolated(&self) -> bool {
        self.has_had_isolated
    }

    pub(in crate::listener::engine) fn set_paused(&mut self, paused: PausedPartitions) {
        for partition in self.assigned.values_mut() {
            partition.set_paused(paused.contains(partition.name()));
        }
        self.paused = paused;
    }

    /// Whether the job has to run alone. Only the first call of the handler and of the recoverer do, or a record that keeps
    /// failing would hold up the whole process at each retry.
    pub(in crate::listener::engine) fn is_suspect(&self, job: &Job) -> bool {
        job.failures == 0 && self[job.records[0].assignment].crash_guard().is_isolated()
    }

    /// Whether a queued job may run now, beside others.
    pub(in crate::listener::engine) fn may_retry(&self, job: &Job) -> bool {
        !self.is_suspect(job) && !self.is_any_paused(&job.records)
    }

    /// Whether a job with these records has to wait because one of their partitions is paused.
    pub(in crate::listener::engine) fn is_any_paused(&self, records: &[RecordRef]) -> bool {
        records.chunk_by(|a, b| a.assignment == b.assignment).any(|same| self[same[0].assignment].is_paused())
    }

    /// Resetting this partition would reset the others in its batch too, and so leave their crash marks stored.
    pub(in crate::listener::engine) fn is_batch_partner_storing_mark(&self, id: AssignmentId) -> bool {
        let mut partners = self[id].partitions_of_open_batch().iter().filter_map(|&partner| self.get(partner));
        partners.any(|partner| {
            partner.is_leaving() && (partner.is_committing() || partner.crash_guard().has_mark_to_store())
        })
    }

    /// Drops a partition's uncommitted records and outputs. Unless it was leaving, it gets a new id, and is read again
    /// from the committed offset at `seek_at`.
    ///
    /// A batch is all or nothing, so the other partitions in its batch are reset too. Returns the ids that have ended.
    pub(in crate::listener::engine) fn reset(
        &mut self,
        id: AssignmentId,
        seek_at: Instant,
        step: &mut Step,
    ) -> Vec<AssignmentId> {
        let mut ended = Vec::new();
        let mut to_reset = vec![id];
        while let Some(id) = to_reset.pop() {
            let Some(mut partition) = self.assigned.remove(&id) else { continue };
            step.discard(partition.take_attached_below(Seq::MAX).values().flat_map(Attached::ids).collect());
            step.push(Action::StopReading(id));
            to_reset.extend(partition.partitions_of_open_batch());
            if !partition.is_leaving() {
                self.assigned.insert(AssignmentId(step.next_id()), partition.rewound(&self.config, seek_at));
            }
            ended.push(id);
        }
        ended
    }

    /// Dispatches no further record of the partition until the listener is restarted.
    pub(in crate::listener::engine) fn halt(&mut self, id: AssignmentId, reason: &str) {
        let name = self[id].name().clone();
        let stall = Stall::new(StallKind::Handler, Some(name.clone()), reason.to_owned());
        let first_stall = self.halted.entry(name).or_insert(stall).clone();
        self[id].halt(first_stall);
    }

    #[cfg(test)]
    pub(in crate::listener::engine) fn assert_invariants(&self) {
        let names: std::collections::BTreeSet<_> = self.values().map(AssignedPartition::name).collect();
        assert_eq!(names.len(), self.assigned.len(), "a partition has one id at a time");
        for partition in self.values() {
            assert_eq!(partition.is_paused(), self.paused.contains(partition.name()), "a pause outlasts rebalances");
            partition.assert_invariants(self.halted.get(partition.name()));
        }
    }
}

/// For the id in a job's record. A partition's jobs are dropped when it is reset, so such an id is always present.
impl Index<AssignmentId> for Partitions {
    type Output = AssignedPartition;

    fn index(&self, id: AssignmentId) -> &AssignedPartition {
        &self.assigned[&id]
    }
}

impl IndexMut<AssignmentId> for Partitions {
    fn index_mut(&mut self, id: AssignmentId) -> &mut AssignedPartition {
        self.get_mut(id).expect("a partition's jobs are dropped when it is reset")
    }
}
