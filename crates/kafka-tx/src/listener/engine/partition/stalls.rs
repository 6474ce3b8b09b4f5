//! The reasons for which one partition is not moving, for the listener's status.

use std::time::{Duration, Instant};

use crate::listener::engine::ids::Seq;
use crate::listener::status::{Stall, StallKind};

#[derive(Default)]
pub(super) struct PartitionStalls {
    /// While this is set, no record is dispatched.
    pub(super) halt: Option<Stall>,
    /// The earliest record that is held up, and why. It is cleared when that record commits.
    record: Option<(Seq, Stall)>,
    read_failure: Option<ReadFailure>,
    oldest_running: Option<OldestRunning>,
}

/// Why the latest seek or read failed.
struct ReadFailure {
    stall: Stall,
    consecutive: u32,
}

/// The first record that has started and not finished. It keeps the partition's offset from moving.
struct OldestRunning {
    seq: Seq,
    since: Instant,
    is_slow: bool,
}

impl PartitionStalls {
    /// A read failure is kept, so that its stall and back-off continue.
    pub(super) fn rewound(self) -> Self {
        Self { halt: self.halt, read_failure: self.read_failure, ..Self::default() }
    }

    pub(super) fn current(&self) -> Option<&Stall> {
        let record_stall = self.record.as_ref().map(|(_, stall)| stall);
        self.halt.as_ref().or(record_stall).or(self.read_failure.as_ref().map(|failure| &failure.stall))
    }

    /// Only the earliest stalled record is reported, since that is the one which keeps the offset from moving.
    pub(super) fn on_record_stalled(&mut self, seq: Seq, stall: Stall) {
        if self.stalled_record().is_none_or(|earlier| seq <= earlier) {
            self.record = Some((seq, stall));
        }
    }

    pub(super) fn stalled_record(&self) -> Option<Seq> {
        self.record.as_ref().map(|&(seq, _)| seq)
    }

    pub(super) fn on_committed_below(&mut self, end: Seq) {
        self.record.take_if(|(seq, _)| *seq < end);
    }

    pub(super) fn consecutive_read_failures(&self) -> u32 {
        self.read_failure.as_ref().map_or(0, |failure| failure.consecutive)
    }

    pub(super) fn on_read_failed(&mut self, stall: Stall) {
        self.read_failure =
            Some(ReadFailure { stall, consecutive: self.consecutive_read_failures().saturating_add(1) });
    }

    /// The failure of a read, unlike that of a seek, is reported until a read succeeds.
    pub(super) fn on_seek_succeeded(&mut self) {
        self.read_failure.take_if(|failure| failure.stall.kind == StallKind::Offsets);
    }

    pub(super) fn on_read_succeeded(&mut self) {
        self.read_failure = None;
    }

    /// `seq` is the first record that has started and not finished, which counts as slow once it has been for `limit`.
    #[inline]
    pub(super) fn set_oldest_running(&mut self, seq: Option<Seq>, limit: Duration, now: Instant) {
        match &mut self.oldest_running {
            Some(oldest) if Some(oldest.seq) == seq => oldest.is_slow = now - oldest.since >= limit,
            oldest => *oldest = seq.map(|seq| OldestRunning { seq, since: now, is_slow: false }),
        }
    }

    pub(super) fn slow_record(&self) -> Option<Seq> {
        self.oldest_running.as_ref().filter(|oldest| oldest.is_slow).map(|oldest| oldest.seq)
    }
}
