//! The user's seeks in a running listener.
//!
//! A seek drains its partitions and rewinds them. Before they are read again, the driver commits their new offsets in one
//! transaction. So a seek falls between two transactions, and outlasts a crash like any other commit.

use std::collections::VecDeque;
use std::time::Duration;

use super::ids::MoveId;
use super::messages::Action;
use super::partition::Partitions;
use super::step::Step;
use crate::record::TopicPartition;

/// They are carried out one at a time, oldest first.
#[derive(Default)]
pub(super) struct OffsetMoves(VecDeque<OffsetMove>);

struct OffsetMove {
    id: MoveId,
    /// No partition is named twice.
    names: Vec<TopicPartition>,
    phase: Phase,
}

#[derive(PartialEq, Eq)]
enum Phase {
    Queued,
    Draining,
    Committing,
}

impl OffsetMoves {
    pub(super) fn push(&mut self, names: Vec<TopicPartition>, step: &mut Step) -> MoveId {
        let id = MoveId(step.next_id());
        self.0.push_back(OffsetMove { id, names, phase: Phase::Queued });
        id
    }

    /// Starts to drain the next move's partitions, and cancels moves for which the listener lacks one. Returns whether a
    /// drain has begun.
    pub(super) fn advance(&mut self, drain_timeout: Duration, partitions: &mut Partitions, step: &mut Step) -> bool {
        while let Some(next) = self.0.front_mut().filter(|next| next.phase != Phase::Committing) {
            let ids = partitions.ids_of(&next.names);
            let is_new = std::mem::replace(&mut next.phase, Phase::Draining) == Phase::Queued;
            if is_new && ids.len() == next.names.len() {
                ids.iter().for_each(|&id| partitions[id].start_move(step.now() + drain_timeout));
            }
            if ids.iter().filter(|&&id| partitions[id].is_held_for_move()).count() == next.names.len() {
                return is_new;
            }
            step.push(Action::CancelMove(next.id));
            self.finish(partitions);
        }
        false
    }

    /// Has the driver commit the next move's offsets, if its partitions have been drained. Returns whether it has.
    pub(super) fn start_if_drained(&mut self, partitions: &Partitions, step: &mut Step) -> bool {
        let Some(next) = self.0.front_mut().filter(|next| next.phase == Phase::Draining) else { return false };
        if partitions.ids_of(&next.names).into_iter().any(|id| partitions[id].drain_deadline().is_some()) {
            return false;
        }
        next.phase = Phase::Committing;
        step.push(Action::MoveOffsets(next.id));
        true
    }

    /// Whatever the move's outcome, its partitions go on from the group's offsets.
    pub(super) fn finish(&mut self, partitions: &mut Partitions) {
        let Some(finished) = self.0.pop_front() else { return };
        for id in partitions.ids_of(&finished.names) {
            partitions[id].end_move();
        }
    }
}
