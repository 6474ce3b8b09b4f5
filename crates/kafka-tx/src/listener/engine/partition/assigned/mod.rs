//! One assigned partition, from its seek to its revocation or rewind.

mod committing;
mod status;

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
use crate::listener::engine::ids::{AssignmentId, Seq};
use crate::listener::engine::messages::StartPosition;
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
