//! A partition's pauses, stalls and progress.

use std::time::{Duration, Instant};

use super::AssignedPartition;
use crate::listener::commands;
use crate::listener::config::ListenerConfig;
use crate::listener::engine::ids::Seq;
use crate::listener::engine::messages::PartitionProgress;
use crate::listener::status::{Stall, StallKind};

impl AssignedPartition {
    pub(in crate::listener::engine::partition) fn halt(&mut self, stall: Stall) {
        self.stalls.halt = Some(stall);
    }

    pub(in crate::listener::engine::partition) fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
    }

    pub(in crate::listener::engine) fn is_paused(&self) -> bool {
        self.is_paused
    }

    pub(in crate::listener::engine) fn report_stall(&mut self, seq: Seq, kind: StallKind, reason: String) {
        self.stalls.on_record_stalled(seq, self.stall_at(seq, kind, reason));
    }

    fn stall_at(&self, seq: Seq, kind: StallKind, reason: String) -> Stall {
        Stall { offset: Some(self.window.record(seq).offset()), ..Stall::new(kind, Some(self.name.clone()), reason) }
    }

    pub(in crate::listener::engine) fn stall(&self) -> Option<&Stall> {
        self.stalls.current()
    }

    /// This asks for no wake-up, since the driver advances the engine every second anyway.
    #[inline]
    pub(in crate::listener::engine) fn watch_for_slow_record(
        &mut self,
        limit: Duration,
        is_listener_paused: bool,
        now: Instant,
    ) {
        let first = self.window.first_unfinished();
        let is_running = first < self.first_never_dispatched && !self.is_paused && !is_listener_paused;
        self.stalls.set_oldest_running(is_running.then_some(first), limit, now);
    }

    pub(in crate::listener::engine) fn slow_record_stall(&self, config: &ListenerConfig) -> Option<Stall> {
        let seq = self.stalls.slow_record().filter(|&seq| seq == self.window.first_unfinished())?;
        let reason = format!(
            "the record has held its partition up for over {:?}, in its handler or between attempts. To go on without it, {}",
            config.effective_slow_record_after(),
            commands::skip(&config.consumer.group, &self.name, self.window.record(seq).offset()),
        );
        Some(self.stall_at(seq, StallKind::SlowRecord, reason))
    }

    pub(in crate::listener::engine) fn set_held_by_outage(&mut self, is_held: bool) {
        self.is_held_by_outage = is_held;
    }

    pub(in crate::listener::engine) fn is_held_by_outage(&self) -> bool {
        self.is_held_by_outage && !self.window.is_empty()
    }

    pub(in crate::listener::engine) fn progress(&self) -> PartitionProgress {
        let seqs = self.window.seqs();
        let next_offset = self.offsets.read_to().or(self.offsets.committed());
        PartitionProgress {
            name: self.name.clone(),
            uncommitted_records: seqs.end - seqs.start,
            first_uncommitted_offset: self.position_after(seqs.start).map(|position| position.offset).or(next_offset),
            next_offset,
            input_bytes: self.window.input_bytes(),
            output_bytes: self.window.output_bytes(),
        }
    }

    #[cfg(test)]
    pub(in crate::listener::engine::partition) fn assert_invariants(&self, halt: Option<&Stall>) {
        self.window.assert_invariants();
        let seqs = self.window.seqs();
        let in_order = [self.window.first_unfinished(), self.first_never_dispatched, self.first_not_due, seqs.end];
        assert!(in_order.is_sorted(), "a record is read, then due, then dispatched, then finished: {in_order:?}");
        let offsets = [self.offsets.committed(), self.progress().first_uncommitted_offset, self.offsets.read_to()];
        assert!(offsets.iter().flatten().is_sorted(), "the window lies between the committed and the read offset");
        if matches!(self.phase, super::Phase::NeedsSeek(_) | super::Phase::Seeking) {
            assert!(self.window.is_empty() && !self.is_committing, "nothing is read or committed before the seek");
        }
        assert_eq!(self.stalls.halt.as_ref(), halt, "a halt outlasts rewinds and rebalances");
        let stalled = [self.blocked_output.map(|it| it.seq), self.stalls.stalled_record()];
        assert!(stalled.iter().flatten().all(|seq| seqs.contains(seq)), "a stall ends when its record commits");
    }
}
