//! Decides when a rebalance may be completed, and when partitions are moved to their committed offsets.
//!
//! With KIP-447 the group coordinator checks that offsets come from a current member, but not that this member owns the
//! partition. So a revocation must not be completed while a commit for that partition is in flight: the next owner would
//! start from the old offset, and the commit would then succeed and duplicate its work.

use std::time::Duration;

use super::ids::AssignmentId;
use super::limits::INTERNAL_BACKOFF;
use super::messages::{Action, StartPosition};
use super::offset_moves::OffsetMoves;
use super::partition::Partitions;
use super::step::Step;
use crate::backoff::Backoff;
use crate::error::Error;
use crate::listener::event::ListenerEvent;
use crate::record::TopicPartition;

/// The waits before another seek in a partition whose seek or read has failed. The cause may need an operator.
pub(super) const READ_BACKOFF: Backoff =
    Backoff::exponential(Duration::from_millis(10), Duration::from_secs(3)).jitter(0.5);

#[derive(Default)]
pub(super) struct Membership {
    /// Oldest first. They are all completed by one request.
    pending_rebalances: Vec<PendingRebalance>,
    /// There is one at a time, so that a slow seek cannot move a partition that has since been assigned again.
    request: Option<ConsumerRequest>,
    consecutive_seek_failures: u32,
    has_been_assigned: bool,
}

/// A rebalance that the consumer has reported, and that waits for the listener to complete it.
enum PendingRebalance {
    Assigned,
    Revoked { partitions: Vec<TopicPartition>, lost: bool },
}

/// A call to the consumer that the driver is making.
enum ConsumerRequest {
    CompleteRebalance,
    Seek(Vec<AssignmentId>),
    /// This is a commit, so it too has to end before a revocation is completed.
    MoveOffsets,
}

impl Membership {
    pub(super) fn has_been_assigned(&self) -> bool {
        self.has_been_assigned
    }

    pub(super) fn on_assigned(&mut self) {
        self.pending_rebalances.push(PendingRebalance::Assigned);
        self.has_been_assigned = true;
    }

    pub(super) fn on_revoked(&mut self, partitions: Vec<TopicPartition>, lost: bool) {
        // A partition that is revoked and then lost is reported to the user only as lost.
        for earlier in &mut self.pending_rebalances {
            if let PendingRebalance::Revoked { partitions: earlier, .. } = earlier {
                earlier.retain(|name| !partitions.contains(name));
            }
        }
        self.pending_rebalances.push(PendingRebalance::Revoked { partitions, lost });
    }

    /// Completes the pending rebalances if it can, or else moves offsets, or else seeks. The caller makes sure that no
    /// commit is in flight for a partition that has been reset.
    pub(super) fn start_request(&mut self, moves: &mut OffsetMoves, partitions: &mut Partitions, step: &mut Step) {
        if self.request.is_some() {
            return;
        }
        if !self.pending_rebalances.is_empty() {
            if !self.is_waiting_for_drain(partitions) {
                self.complete_rebalances(step);
            }
        } else if moves.start_if_drained(partitions, step) {
            self.request = Some(ConsumerRequest::MoveOffsets);
        } else {
            self.start_seek(partitions, step);
        }
    }

    fn start_seek(&mut self, partitions: &mut Partitions, step: &mut Step) {
        let ids = partitions.ids_where(|partition| partition.is_seek_due_or_schedule_wake(step));
        if ids.is_empty() {
            return;
        }
        for &id in &ids {
            partitions[id].begin_seek();
        }
        step.push(Action::SeekToCommitted(ids.iter().map(|&id| partitions[id].name().clone()).collect()));
        self.request = Some(ConsumerRequest::Seek(ids));
    }

    fn is_waiting_for_drain(&self, partitions: &Partitions) -> bool {
        self.pending_rebalances.iter().any(|rebalance| match rebalance {
            PendingRebalance::Revoked { partitions: revoked, .. } => {
                partitions.ids_of(revoked).into_iter().any(|id| partitions[id].drain_deadline().is_some())
            }
            PendingRebalance::Assigned => false,
        })
    }

    fn complete_rebalances(&mut self, step: &mut Step) {
        for rebalance in self.pending_rebalances.drain(..) {
            if let PendingRebalance::Revoked { partitions, lost } = rebalance
                && !partitions.is_empty()
            {
                step.publish(if lost { ListenerEvent::Lost(partitions) } else { ListenerEvent::Revoked(partitions) });
            }
        }
        step.push(Action::CompleteRebalance);
        self.request = Some(ConsumerRequest::CompleteRebalance);
    }

    /// A rebalance has been completed, or offsets have been moved.
    pub(super) fn on_request_finished(&mut self) {
        self.request = None;
    }

    /// `result` has an entry for each partition of the request, in order, unless the whole request has failed.
    pub(super) fn on_seek_result(
        &mut self,
        result: Result<Vec<Result<StartPosition, Error>>, Error>,
        partitions: &mut Partitions,
        step: &mut Step,
    ) {
        let Some(ConsumerRequest::Seek(ids)) = self.request.take() else { return };
        let starts = match result {
            Ok(starts) => starts,
            Err(error) => return self.on_whole_seek_failed(ids, &error, partitions, step),
        };
        self.consecutive_seek_failures = 0;
        // Partitions that have failed equally often get the same random wait, so that one request retries them all.
        let mut waits = foldhash::HashMap::default();
        for (id, start) in ids.into_iter().zip(starts) {
            if let Ok(StartPosition { event: Some(event), .. }) = &start {
                step.publish(event.clone());
            }
            let Some(partition) = partitions.get_mut(id).filter(|partition| partition.is_seeking()) else { continue };
            match start {
                Ok(start) => partitions.start_reading(id, &start, step),
                Err(error) => partition.on_seek_failed(&error, |failures| {
                    step.now() + *waits.entry(failures).or_insert_with(|| READ_BACKOFF.wait(failures))
                }),
            }
        }
    }

    fn on_whole_seek_failed(
        &mut self,
        ids: Vec<AssignmentId>,
        error: &Error,
        partitions: &mut Partitions,
        step: &Step,
    ) {
        self.consecutive_seek_failures = self.consecutive_seek_failures.saturating_add(1);
        let retry_at = step.now() + INTERNAL_BACKOFF.wait(self.consecutive_seek_failures);
        for id in ids {
            if let Some(partition) = partitions.get_mut(id).filter(|partition| partition.is_seeking()) {
                partition.on_seek_failed(error, |_| retry_at);
            }
        }
    }

    #[cfg(test)]
    pub(super) fn assert_invariants(&self, partitions: &Partitions) {
        for id in partitions.ids_where(|partition| partition.is_seeking()) {
            let is_requested = matches!(&self.request, Some(ConsumerRequest::Seek(ids)) if ids.contains(&id));
            assert!(is_requested, "a partition that is seeking will get an answer");
        }
    }
}
