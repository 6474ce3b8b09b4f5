//! One assigned partition, from its seek to its revocation or rewind.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::crash_guard::CrashGuard;
use super::dispatch_order::{DispatchOrder, ReadyRecords};
use super::offsets::PartitionOffsets;
use super::stalls::PartitionStalls;
use super::window::{Attached, BufferedOutput, Window};
use crate::error::{Error, ErrorKind};
use crate::listener::commands;
use crate::listener::config::ListenerConfig;
use crate::listener::crash_mark::CrashMark;
use crate::listener::engine::ids::{AssignmentId, Seq};
use crate::listener::engine::messages::{PartitionProgress, StartPosition};
use crate::listener::engine::step::Step;
use crate::listener::status::{Stall, StallKind};
use crate::record::{Fetched, Position, Record, SendRange, TopicPartition};
use crate::recovery::{ListenerIdentity, due_millis};

/// A retry record is due at a time of day. The system clock can jump, so it is read again at least this often.
const DUE_TIME_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Dropping it discards everything that was read or handled and has not committed.
pub(in crate::listener::engine) struct AssignedPartition {
    name: TopicPartition,
    phase: Phase,
    offsets: PartitionOffsets,
    window: Window,
    has_read: bool,
    /// A read has failed. The records before the error are finished and committed, and then the partition is rewound.
    is_interrupted: bool,

    dispatch_order: DispatchOrder,
    /// The records below this are in `dispatch_order`. On a retry topic, the one at it may not be due yet.
    first_not_due: Seq,
    /// No record from this one on has ever been dispatched.
    first_never_dispatched: Seq,
    /// `max_journal_lead`, if it applies.
    max_lead: Option<u32>,
    /// Whether a record is dispatched only once the earlier ones have committed.
    commits_before_next_job: bool,
    /// Since when records have been waiting for a batch to fill.
    batch_started_at: Option<Instant>,
    /// All the partitions that had records in its latest batch.
    batch_partitions: Vec<AssignmentId>,

    /// Whether a transaction with its offset is in flight.
    is_committing: bool,
    blocked_output: Option<BlockedOutput>,

    /// The user has paused it, so no record is dispatched.
    is_paused: bool,
    /// Its committed offset is about to be moved, so it does not seek yet.
    is_held_for_move: bool,
    crash_guard: CrashGuard,
    /// The crash guard had nothing left to watch for before a rewind. A process that keeps dying never gets that far.
    has_run_steadily: bool,
    stalls: PartitionStalls,
    /// Whether the outage guard has held one of its records since the handler last succeeded.
    is_held_by_outage: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    /// The consumer has to seek to the committed offset, but not before this time.
    NeedsSeek(Instant),
    Seeking,
    Reading,
    /// Only records below `limit` are still dispatched. It is reset when nothing more can commit, or at the `deadline`.
    Draining {
        deadline: Instant,
        limit: Seq,
        /// It is being revoked, or the listener is stopping. Otherwise it is drained only to have its offset moved.
        is_leaving: bool,
    },
}

/// An output whose topic cannot be written. It and those after it are left out of transactions until `retry_at`.
#[derive(Clone, Copy)]
struct BlockedOutput {
    seq: Seq,
    retry_at: Instant,
    failures: u32,
}

/// Seeking and reading.
impl AssignedPartition {
    pub(super) fn new(name: TopicPartition, config: &ListenerConfig, seek_at: Instant) -> Self {
        Self {
            name,
            phase: Phase::NeedsSeek(seek_at),
            offsets: PartitionOffsets::default(),
            window: Window::default(),
            has_read: false,
            is_interrupted: false,
            dispatch_order: DispatchOrder::new(config.order, config.keyless_in_any_order),
            first_not_due: 0,
            first_never_dispatched: 0,
            max_lead: config.effective_journal_lead(),
            commits_before_next_job: config.commits_before_next_job(),
            batch_started_at: None,
            batch_partitions: Vec::new(),
            is_committing: false,
            blocked_output: None,
            is_paused: false,
            is_held_for_move: false,
            crash_guard: CrashGuard::default(),
            has_run_steadily: false,
            stalls: PartitionStalls::default(),
            is_held_by_outage: false,
        }
    }

    /// Drops all that has not committed.
    pub(super) fn rewound(self, config: &ListenerConfig, seek_at: Instant) -> Self {
        Self {
            has_run_steadily: self.has_run_steadily || (self.has_read && !self.crash_guard.is_watching()),
            stalls: self.stalls.rewound(),
            is_held_for_move: self.is_held_for_move,
            is_paused: self.is_paused,
            ..Self::new(self.name, config, seek_at)
        }
    }

    pub(in crate::listener::engine) fn name(&self) -> &TopicPartition {
        &self.name
    }

    #[inline]
    pub(in crate::listener::engine) fn window(&self) -> &Window {
        &self.window
    }

    pub(in crate::listener::engine) fn is_seek_due_or_schedule_wake(&self, step: &mut Step) -> bool {
        matches!(self.phase, Phase::NeedsSeek(at) if !self.is_held_for_move && step.is_due_or_schedule_wake(at))
    }

    pub(in crate::listener::engine) fn begin_seek(&mut self) {
        self.phase = Phase::Seeking;
    }

    pub(in crate::listener::engine) fn is_seeking(&self) -> bool {
        self.phase == Phase::Seeking
    }

    /// `retry_at` is given the number of consecutive failures.
    pub(in crate::listener::engine) fn on_seek_failed(&mut self, error: &Error, retry_at: impl FnOnce(u32) -> Instant) {
        self.count_read_failure(StallKind::Offsets, error, "");
        self.phase = Phase::NeedsSeek(retry_at(self.consecutive_read_failures()));
    }

    pub(super) fn on_seek_succeeded(&mut self, start: &StartPosition, crash_guard: CrashGuard) {
        self.phase = Phase::Reading;
        self.offsets = PartitionOffsets::starting_at(start);
        self.crash_guard = crash_guard;
        self.stalls.on_seek_succeeded();
    }

    pub(in crate::listener::engine) fn may_read(&self) -> bool {
        self.phase == Phase::Reading && !self.offsets.must_commit_start() && !self.is_interrupted
    }

    /// Whether its first read is still to come, and nothing has failed that would delay it.
    pub(in crate::listener::engine) fn is_about_to_read(&self) -> bool {
        !self.has_read && self.consecutive_read_failures() == 0
    }

    /// After an error, the records that came before it are kept, and nothing more is read.
    pub(in crate::listener::engine) fn on_fetched(
        &mut self,
        Fetched { records, epochs, end, error }: Fetched,
        group: &str,
    ) -> Result<(), Error> {
        self.has_read = true;
        for start in epochs {
            self.offsets.add_epoch(start);
        }
        if let Some(error) = self.append(records.into_records(), end).err().or(error) {
            self.is_interrupted = true;
            let seek = |_| commands::seek(group, &self.name, "--to-offset OFFSET");
            let advice = error.offset().map(seek).map(|seek| format!(". To pass over what cannot be read, {seek}"));
            self.count_read_failure(StallKind::Consumer, &error, &advice.unwrap_or_default());
            return Err(error);
        }
        self.stalls.on_read_succeeded();
        Ok(())
    }

    fn append(&mut self, records: impl Iterator<Item = Record>, end: Option<Position>) -> Result<(), Error> {
        for record in records {
            let offset = record.offset();
            if self.offsets.read_to().is_some_and(|read_to| offset < read_to) {
                let message = format!(
                    "the consumer delivered offset {offset} a second time. The listener seeks to the committed offset \
                     and goes on, so no action is needed"
                );
                return Err(Error::new(ErrorKind::Unavailable, message));
            }
            self.offsets.set_read_to(offset + 1);
            self.window.push(record);
        }
        if let Some(end) = end.filter(|end| Some(end.offset) > self.offsets.read_to()) {
            self.offsets.add_epoch(end);
            self.offsets.set_read_to(end.offset);
        }
        Ok(())
    }

    /// Whether a read has failed, and everything that was read before it has committed.
    pub(in crate::listener::engine) fn needs_rewind_after_read_failure(&self) -> bool {
        self.is_interrupted && self.window.is_empty() && !self.offsets.has_read_past_committed() && !self.is_committing
    }

    pub(in crate::listener::engine) fn consecutive_read_failures(&self) -> u32 {
        self.stalls.consecutive_read_failures()
    }

    fn count_read_failure(&mut self, kind: StallKind, error: &Error, advice: &str) {
        let stall = Stall::new(kind, Some(self.name.clone()), format!("{error:#}{advice}"));
        self.stalls.on_read_failed(Stall { offset: error.offset(), ..stall });
    }
}

/// Dispatching records, and storing their outputs.
impl AssignedPartition {
    /// Makes newly read records available for dispatch. On a retry topic it stops at the first that is not due yet.
    pub(in crate::listener::engine) fn queue_due_records(&mut self, identity: &ListenerIdentity, step: &mut Step) {
        let is_retry_topic = identity.is_retry_topic();
        for seq in self.first_not_due..self.window.seqs().end {
            let record = self.window.record(seq);
            if is_retry_topic
                && let Some(due) = due_millis(record).filter(|&due| due > step.unix_millis())
                && identity.owns(record)
            {
                let wait = Duration::from_millis(due.abs_diff(step.unix_millis()));
                return step.wake_at(step.now() + wait.min(DUE_TIME_CHECK_INTERVAL));
            }
            self.dispatch_order.push(seq, record);
            self.batch_started_at.get_or_insert(step.now());
            self.first_not_due = seq + 1;
        }
    }

    /// No record from this one on may be dispatched.
    fn dispatch_limit(&self) -> Seq {
        match self.phase {
            _ if self.stalls.halt.is_some() || self.is_paused => 0,
            Phase::Reading => {
                let max_lead = self.max_lead.map_or(Seq::MAX, Seq::from).min(self.crash_guard.max_lead());
                self.window.seqs().start.saturating_add(max_lead)
            }
            Phase::Draining { limit, .. } => limit,
            Phase::NeedsSeek(_) | Phase::Seeking => 0,
        }
    }

    pub(in crate::listener::engine) fn ready_records(&self) -> Option<ReadyRecords> {
        let done_below = match self.commits_before_next_job {
            true if self.is_committing => return None,
            true => self.window.seqs().start,
            false => self.window.first_unfinished(),
        };
        self.dispatch_order.ready(done_below).filter(|ready| ready.first < self.dispatch_limit())
    }

    /// Takes up to `max_records` of the ready records for one job, and passes each to `add`.
    ///
    /// With `follow_keys`, a record is followed by the later ones of its key, so `add` may not get them in offset order.
    #[inline]
    pub(in crate::listener::engine) fn dispatch(
        &mut self,
        max_records: usize,
        follow_keys: bool,
        mut add: impl FnMut(Seq),
    ) {
        if self.ready_records().is_none_or(|ready| ready.count <= max_records) {
            self.batch_started_at = None;
        }
        let limit = self.dispatch_limit();
        let mut previous = None;
        for _ in 0..max_records {
            let next_of_key = previous.and_then(|previous| self.dispatch_order.take_next_of_key(previous, limit));
            let Some(seq) = next_of_key.or_else(|| self.dispatch_order.take(limit)) else { break };
            self.first_never_dispatched = self.first_never_dispatched.max(seq + 1);
            previous = follow_keys.then_some(seq);
            add(seq);
        }
    }

    /// Undoes the dispatch of a record that its worker did not start.
    #[inline]
    pub(in crate::listener::engine) fn put_back(&mut self, seq: Seq) {
        self.dispatch_order.put_back(seq);
    }

    pub(in crate::listener::engine) fn batch_started_at(&self) -> Option<Instant> {
        self.batch_started_at
    }

    pub(in crate::listener::engine) fn set_batch_partitions(&mut self, partitions: &[AssignmentId]) {
        partitions.clone_into(&mut self.batch_partitions);
    }

    /// The partitions with which it shares a batch that has not committed.
    pub(super) fn partitions_of_open_batch(&self) -> &[AssignmentId] {
        if self.first_never_dispatched > self.window.seqs().start { &self.batch_partitions } else { &[] }
    }

    #[inline]
    pub(in crate::listener::engine) fn finish_record(&mut self, seq: Seq, output: BufferedOutput) {
        self.dispatch_order.finish(seq);
        self.window.set_output(seq, output);
    }

    /// Removes an output that the broker has refused. Its record has to be handled or recovered again.
    pub(in crate::listener::engine) fn take_output(&mut self, seq: Seq) -> Option<SendRange> {
        self.window.take_output(seq)
    }

    pub(in crate::listener::engine) fn attached_mut(&mut self, seq: Seq) -> &mut Attached {
        self.window.attached_mut(seq)
    }

    pub(in crate::listener::engine) fn take_attached_below(&mut self, end: Seq) -> BTreeMap<Seq, Attached> {
        self.window.take_attached_below(end)
    }
}

/// Committing and draining.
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

    pub(super) fn is_leaving(&self) -> bool {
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

/// Records that kill the process.
impl AssignedPartition {
    #[inline]
    pub(in crate::listener::engine) fn crash_guard(&self) -> &CrashGuard {
        &self.crash_guard
    }

    pub(in crate::listener::engine) fn crash_guard_mut(&mut self) -> &mut CrashGuard {
        &mut self.crash_guard
    }

    pub(in crate::listener::engine) fn crashes_at(&self, seq: Seq) -> u32 {
        self.crash_guard.crashes_at(self.window.record(seq).offset())
    }

    pub(super) fn has_run_steadily(&self) -> bool {
        self.has_run_steadily
    }

    /// Asks for a mark as soon as there is a record to run. A partition that is idle or paused needs none.
    #[inline]
    pub(in crate::listener::engine) fn update_crash_guard(&mut self, is_listener_paused: bool, has_new_success: bool) {
        if !self.crash_guard.is_watching() {
            return;
        }
        if has_new_success {
            self.crash_guard.on_handler_succeeded();
        }
        let may_run = self.phase == Phase::Reading && !self.is_paused && !is_listener_paused;
        if may_run && self.first_not_due > self.window.seqs().start && !self.crash_guard.is_isolated() {
            self.crash_guard.set_running(true);
        }
    }
}

/// Status.
impl AssignedPartition {
    pub(super) fn halt(&mut self, stall: Stall) {
        self.stalls.halt = Some(stall);
    }

    pub(super) fn set_paused(&mut self, is_paused: bool) {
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
    pub(super) fn assert_invariants(&self, halt: Option<&Stall>) {
        self.window.assert_invariants();
        let seqs = self.window.seqs();
        let in_order = [self.window.first_unfinished(), self.first_never_dispatched, self.first_not_due, seqs.end];
        assert!(in_order.is_sorted(), "a record is read, then due, then dispatched, then finished: {in_order:?}");
        let offsets = [self.offsets.committed(), self.progress().first_uncommitted_offset, self.offsets.read_to()];
        assert!(offsets.iter().flatten().is_sorted(), "the window lies between the committed and the read offset");
        if matches!(self.phase, Phase::NeedsSeek(_) | Phase::Seeking) {
            assert!(self.window.is_empty() && !self.is_committing, "nothing is read or committed before the seek");
        }
        assert_eq!(self.stalls.halt.as_ref(), halt, "a halt outlasts rewinds and rebalances");
        let stalled = [self.blocked_output.map(|it| it.seq), self.stalls.stalled_record()];
        assert!(stalled.iter().flatten().all(|seq| seqs.contains(seq)), "a stall ends when its record commits");
    }
}
