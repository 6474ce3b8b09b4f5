//! What a partition can commit, and how it is drained.

use std::time::Instant;

use super::{AssignedPartition, BlockedOutput, Phase};
use crate::error::Error;
use crate::listener::crash_mark::CrashMark;
use crate::listener::engine::ids::Seq;
use crate::listener::engine::step::Step;
use crate::listener::status::StallKind;
use crate::record::Position;

impl AssignedPartition {
    /// The records below the result can go into a transaction now.
    pub(in crate::listener::engine) fn committable_end_or_schedule_wake(&self, step: &mut Step) -> Seq {
        match self.blocked_output {
            Some(blocked) if !step.is_due_or_schedule_wake(blocked.retry_at) => {
                self.window.first_unfinished().min(blocked.seq)
            }
            _ => self.window.first_unfinished(),
        }
    }

    /// Whether a transaction could move its offset forward now, or has a crash mark to store for it.
    pub(in crate::listener::engine) fn can_commit_or_schedule_wake(&self, step: &mut Step) -> bool {
        if self.crash_guard.has_mark_to_store() {
            return true;
        }
        if self.window.is_empty() {
            return self.offsets.has_read_past_committed();
        }
        self.committable_end_or_schedule_wake(step) > self.window.seqs().start
    }

    /// The offset to commit with the records below `end`. If those are all that were read, it passes trailing markers.
    pub(in crate::listener::engine) fn position_after(&self, end: Seq) -> Option<Position> {
        let is_all = end == self.window.seqs().end;
        let offset = if is_all { self.offsets.read_to()? } else { self.window.record(end).offset() };
        Some(self.offsets.with_epoch(offset))
    }

    pub(in crate::listener::engine) fn is_committing(&self) -> bool {
        self.is_committing
    }

    pub(in crate::listener::engine) fn set_committing(&mut self, is_committing: bool) {
        self.is_committing = is_committing;
    }

    /// The records below `end` have committed, with `offset` and `mark`, in a commit that began at `started_at`.
    pub(in crate::listener::engine) fn on_committed(
        &mut self,
        end: Seq,
        offset: i64,
        mark: CrashMark,
        started_at: Instant,
    ) {
        self.crash_guard.on_committed((end - self.window.seqs().start) as usize, offset, started_at, mark);
        self.window.remove_below(end);
        self.offsets.set_committed(offset);
        self.blocked_output.take_if(|blocked| blocked.seq < end);
        self.stalls.on_committed_below(end);
    }

    /// A rebalance or a stop does not wait for a crash mark that cannot be stored.
    pub(in crate::listener::engine) fn on_commit_failed(&mut self) {
        if self.drain_deadline().is_some() {
            self.crash_guard.abandon_mark();
        }
    }

    /// Leaves an output whose topic cannot be written out of transactions for a while. `retry_at` is given the number
    /// of consecutive failures.
    pub(in crate::listener::engine) fn block_output(
        &mut self,
        seq: Seq,
        error: &Error,
        retry_at: impl FnOnce(u32) -> Instant,
    ) {
        let failures = self.blocked_output.map_or(1, |blocked| blocked.failures.saturating_add(1));
        self.blocked_output = Some(BlockedOutput { seq, retry_at: retry_at(failures), failures });
        self.report_stall(seq, StallKind::Output, format!("{error:#}"));
    }

    /// Drains it, so that it can be dropped.
    pub(in crate::listener::engine) fn start_leaving(&mut self, deadline: Instant) {
        self.start_draining(deadline, true);
    }

    /// Drains and rewinds it. It then does not seek until [`end_move`](Self::end_move).
    pub(in crate::listener::engine) fn start_move(&mut self, deadline: Instant) {
        self.is_held_for_move = true;
        self.start_draining(deadline, self.is_leaving());
    }

    pub(in crate::listener::engine) fn end_move(&mut self) {
        self.is_held_for_move = false;
    }

    pub(in crate::listener::engine) fn is_held_for_move(&self) -> bool {
        self.is_held_for_move && !self.is_leaving()
    }

    /// From now on, dispatches only the records that those already dispatched need in order to commit.
    fn start_draining(&mut self, deadline: Instant, is_leaving: bool) {
        let deadline = self.drain_deadline().map_or(deadline, |earlier| earlier.min(deadline));
        let limit = self.dispatch_limit().min(self.first_never_dispatched);
        self.phase = Phase::Draining { deadline, limit, is_leaving };
        // The mark goes at once, since there is no time for that if a handler runs until the deadline.
        self.crash_guard.set_running(false);
    }

    pub(in crate::listener::engine::partition) fn is_leaving(&self) -> bool {
        matches!(self.phase, Phase::Draining { is_leaving: true, .. })
    }

    /// Tells a draining partition that the record at `seq` will not finish, so that no later one could commit.
    pub(in crate::listener::engine) fn end_drain_at(&mut self, seq: Seq) {
        if let Phase::Draining { limit, .. } = &mut self.phase {
            *limit = seq.min(*limit);
        }
    }

    /// `None` unless it is draining.
    pub(in crate::listener::engine) fn drain_deadline(&self) -> Option<Instant> {
        if let Phase::Draining { deadline, .. } = self.phase { Some(deadline) } else { None }
    }
}
