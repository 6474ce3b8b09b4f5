//! Chooses what goes into each Kafka transaction, and deals with how it ended.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::ids::{AssignmentId, CommitId, RecordRef, Seq};
use super::job::Job;
use super::limits::{INTERNAL_BACKOFF, stall_wait};
use super::messages::{Action, CommitRequest};
use super::partition::{Attached, Partitions};
use super::step::Step;
use crate::backoff::Backoff;
use crate::config::CommitMode;
use crate::error::{Error, ErrorKind};
use crate::listener::config::ListenerConfig;
use crate::listener::crash_mark::CrashMark;
use crate::listener::event::ListenerEvent;
use crate::producer::CommitError;
use crate::transaction::Completion;

/// Two instances with the same `transaction_id_prefix` fence each other. This wait lets one finish a transaction.
const BACKOFF_AFTER_FENCING: Backoff =
    Backoff::exponential(Duration::from_millis(100), Duration::from_secs(5)).jitter(1.0);
/// The group rejects a commit now and then during a rebalance, which is reported as a stall only after this many in a row.
const REBALANCE_FAILURES_BEFORE_STALL: u32 = 8;

pub(super) struct Commits {
    config: Arc<ListenerConfig>,
    in_flight: Vec<InFlightCommit>,
    /// How many commits' hooks are running. They hold up the next commit, so that hooks run in order and cannot pile up.
    running_hooks: usize,
    /// A lower limit on a transaction's records. Each refused record means sending all the others again, so a refusal
    /// halves this, and each commit doubles it.
    reduced_max_records: Option<usize>,
    last_served: AssignmentId,
    consecutive_failures: u32,
    retry_at: Option<Instant>,
    /// Why commits fail, for the listener's status.
    stall_cause: Option<Error>,
}

/// A transaction that the driver has been told to commit, and whose result has not come back.
struct InFlightCommit {
    id: CommitId,
    partitions: Vec<PartitionCommit>,
    /// Moved here from the windows, so that hooks are told the true outcome even if their partition is reset meanwhile.
    attached: Vec<(RecordRef, Attached)>,
    /// Its sends went to the producer while the handler ran and were not kept, so after an abort the handler runs again.
    is_dedicated: bool,
    started_at: Instant,
}

/// One partition's part of a transaction.
struct PartitionCommit {
    assignment: AssignmentId,
    /// The transaction holds the outputs of the records below this.
    end: Seq,
    send_count: usize,
    offset: i64,
    crash_mark: CrashMark,
}

/// What the rest of the engine has to do about the result of a commit.
pub(super) enum CommitFollowUp {
    None,
    /// These parts of split batches may run, now that the parts before them have committed.
    RunNextParts(Vec<Job>),
    /// The broker has refused one of this job's sends, which counts as a failure of the job.
    FailJob(Job, Error),
    /// After fencing or an unknown outcome, only the group's committed offsets can say which records are done. So every
    /// partition has to be read again from there, starting at `seek_at`.
    RewindAll {
        error: Error,
        seek_at: Instant,
    },
}

impl Commits {
    pub(super) fn new(config: Arc<ListenerConfig>) -> Self {
        Self {
            config,
            in_flight: Vec::new(),
            running_hooks: 0,
            reduced_max_records: None,
            last_served: AssignmentId::default(),
            consecutive_failures: 0,
            retry_at: None,
            stall_cause: None,
        }
    }

    pub(super) fn in_flight_count(&self) -> usize {
        self.in_flight.len()
    }

    /// Whether no commit is in flight and no hooks are running.
    pub(super) fn is_idle(&self) -> bool {
        self.in_flight.is_empty() && self.running_hooks == 0
    }

    pub(super) fn stall_cause(&self) -> Option<&Error> {
        self.stall_cause.as_ref()
    }

    /// Whether a commit is in flight for a partition that has since been rewound or dropped.
    pub(super) fn has_commit_of_reset_partition(&self, partitions: &Partitions) -> bool {
        self.in_flight_partitions().any(|part| partitions.get(part.assignment).is_none())
    }

    fn in_flight_partitions(&self) -> impl Iterator<Item = &PartitionCommit> {
        self.in_flight.iter().flat_map(|commit| &commit.partitions)
    }

    /// Ends a stall once nothing is left to commit. After a rewind, that shows only when the partitions have been read.
    pub(super) fn end_stall_if_nothing_waits(&mut self, partitions: &Partitions, step: &mut Step) {
        if self.stall_cause.is_some()
            && self.is_idle()
            && partitions
                .values()
                .all(|partition| !partition.is_about_to_read() && !partition.can_commit_or_schedule_wake(step))
        {
            self.stall_cause = None;
        }
    }

    pub(super) fn start_commits(&mut self, partitions: &mut Partitions, step: &mut Step) {
        let is_grouped = self.config.effective_commit_mode() == CommitMode::Grouped;
        // Consumers see records, and the group keeps offsets, in the order of the log and not in that of the commits. Two
        // overlapping transactions could therefore swap outputs or move an offset back.
        if is_grouped && !self.is_idle() {
            return;
        }
        if self.retry_at.is_some_and(|at| !step.is_due_or_schedule_wake(at)) {
            return;
        }
        let mut ready =
            partitions.ids_where(|partition| !partition.is_committing() && partition.can_commit_or_schedule_wake(step));
        if !is_grouped {
            self.commit_each_job(&ready, partitions, step);
            // A partition with only transaction markers to pass, or a crash mark to store, has no job. Those share a commit.
            ready.retain(|&id| partitions[id].window().finished_outputs().next().is_none());
        }
        if !ready.is_empty() {
            let served_count = ready.partition_point(|&id| id <= self.last_served);
            ready.rotate_left(served_count);
            self.start_commit(&ready, partitions, step);
        }
    }

    /// With `CommitMode::Alone`, each finished job has a transaction of its own.
    fn commit_each_job(&mut self, ready: &[AssignmentId], partitions: &mut Partitions, step: &mut Step) {
        if self.running_hooks > 0 {
            return;
        }
        for &id in ready {
            let Some(job) = partitions[id].window().first_job() else { continue };
            let mut ids: Vec<_> = job.records.iter().map(|record| record.assignment).collect();
            ids.dedup();
            // Another of a batch's partitions may be storing its crash mark, which could land later and move its offset back.
            if ids.iter().all(|&id| !partitions[id].is_committing()) {
                self.start_commit(&ids, partitions, step);
            }
        }
    }

    fn max_records(&self, partitions: &Partitions) -> usize {
        partitions.limits().transaction_records.min(self.reduced_max_records.unwrap_or(usize::MAX))
    }

    /// Puts the finished outputs of the partitions `ids`, in that order, into one transaction until it is full.
    fn start_commit(&mut self, ids: &[AssignmentId], partitions: &mut Partitions, step: &mut Step) {
        let id = CommitId(step.next_id());
        let mut request = CommitRequest {
            id,
            sends: Vec::new(),
            transaction: None,
            hooks: Vec::new(),
            inputs: 0,
            offsets: Vec::new(),
            crash_marks: BTreeMap::new(),
        };
        let mut commit = InFlightCommit {
            id,
            partitions: Vec::new(),
            attached: Vec::new(),
            is_dedicated: false,
            started_at: step.now(),
        };
        // A batch must not be cut in two. Each partition has at most one batch waiting, which bounds the transaction.
        let (mut records_left, mut bytes_left) = match self.config.commits_before_next_job() {
            true => (usize::MAX, usize::MAX),
            false => (self.max_records(partitions), partitions.limits().transaction_bytes),
        };
        for &assignment in ids {
            if records_left == 0 || bytes_left == 0 {
                break;
            }
            let Some(partition) = partitions.get_mut(assignment) else { break };
            let first = partition.window().seqs().start;
            let committable = (partition.committable_end_or_schedule_wake(step) - first) as usize;
            let mut record_count = 0;
            let mut send_count = 0;
            for output in partition.window().finished_outputs().take(committable.min(records_left)) {
                output.sends.append_to(&mut request.sends);
                record_count += 1;
                send_count += output.sends.len();
                bytes_left = bytes_left.saturating_sub(output.bytes);
                if bytes_left == 0 {
                    break;
                }
            }
            records_left -= record_count;
            let end = first + record_count as Seq;
            let Some(position) = partition.position_after(end) else { continue };
            partition.set_committing(true);
            request.inputs += record_count;
            request.offsets.push((partition.name().clone(), position));
            let crash_mark = partition.crash_guard().mark_for_commit(record_count, position.offset, step.now());
            if crash_mark != CrashMark::default() {
                request.crash_marks.insert(partition.name().clone(), crash_mark);
            }
            commit.partitions.push(PartitionCommit {
                assignment,
                end,
                send_count,
                offset: position.offset,
                crash_mark,
            });
            for (seq, mut attached) in partition.take_attached_below(end) {
                request.transaction = request.transaction.or(attached.transaction.take());
                request.hooks.extend(attached.hooks);
                commit.attached.push((RecordRef { assignment, seq }, attached));
            }
            self.last_served = assignment;
        }
        commit.is_dedicated = request.transaction.is_some();
        self.in_flight.push(commit);
        step.push(Action::Commit(request));
    }

    pub(super) fn on_result(
        &mut self,
        id: CommitId,
        result: Result<(), CommitError>,
        partitions: &mut Partitions,
        step: &mut Step,
    ) -> CommitFollowUp {
        let Some(index) = self.in_flight.iter().position(|commit| commit.id == id) else { return CommitFollowUp::None };
        let commit = self.in_flight.swap_remove(index);
        for part in &commit.partitions {
            if let Some(partition) = partitions.get_mut(part.assignment) {
                partition.set_committing(false);
                if result.is_err() {
                    partition.on_commit_failed();
                }
            }
        }
        match result {
            Ok(()) => self.on_committed(commit, partitions, step),
            Err(CommitError { error, .. }) if matches!(error.kind(), ErrorKind::Fenced | ErrorKind::OutcomeUnknown) => {
                self.on_fenced_or_unknown(&commit, error, step)
            }
            Err(failure) => self.on_aborted(commit, failure, partitions, step),
        }
    }

    pub(super) fn on_hooks_finished(&mut self) {
        self.running_hooks -= 1;
    }

    fn run_hooks(&mut self, commit: &InFlightCommit, result: &Result<(), Error>, step: &mut Step) {
        let hooks: Vec<_> = commit.attached.iter().filter_map(|(_, attached)| attached.hooks).collect();
        if !hooks.is_empty() {
            self.running_hooks += 1;
            step.push(Action::RunHooks(hooks, Completion::of_commit(result)));
        }
    }

    fn on_committed(&mut self, commit: InFlightCommit, partitions: &mut Partitions, step: &mut Step) -> CommitFollowUp {
        self.consecutive_failures = 0;
        self.retry_at = None;
        self.stall_cause = None;
        self.reduced_max_records = self.reduced_max_records.and_then(|records| records.checked_mul(2));
        self.run_hooks(&commit, &Ok(()), step);
        for part in commit.partitions {
            if let Some(partition) = partitions.get_mut(part.assignment) {
                partition.on_committed(part.end, part.offset, part.crash_mark, commit.started_at);
            }
        }
        let mut next_parts = Vec::new();
        for (record, attached) in commit.attached {
            let Some(mut job) = attached.job else { continue };
            let own_recovery = job.recover.take().filter(|_| !job.is_from_journal).map(|failed| *failed);
            for failed in job.recovered.drain(..).chain(own_recovery) {
                step.publish(ListenerEvent::Recovered(failed));
            }
            if partitions.get(record.assignment).is_some() {
                next_parts.extend(job.into_next_part());
            }
        }
        CommitFollowUp::RunNextParts(next_parts)
    }

    fn on_fenced_or_unknown(&mut self, commit: &InFlightCommit, error: Error, step: &mut Step) -> CommitFollowUp {
        self.run_hooks(commit, &Err(error.clone()), step);
        self.consecutive_failures = self.consecutive_failures.saturating_add(1);
        // The rewind is enough to get over a single such failure, so that is no stall.
        self.stall_cause = (self.consecutive_failures > 1).then(|| error.clone());
        let backoff = if error.kind() == ErrorKind::Fenced { BACKOFF_AFTER_FENCING } else { INTERNAL_BACKOFF };
        CommitFollowUp::RewindAll { error, seek_at: step.now() + backoff.wait(self.consecutive_failures) }
    }

    /// The transaction has certainly not committed, so the outputs that did not cause that are sent again as they are.
    fn on_aborted(
        &mut self,
        mut commit: InFlightCommit,
        CommitError { error, failed_send_index }: CommitError,
        partitions: &mut Partitions,
        step: &mut Step,
    ) -> CommitFollowUp {
        let at_fault = match commit.is_dedicated {
            true => commit.attached.first().map(|&(record, _)| record),
            false => failed_send_index.and_then(|index| commit.record_that_sent(index, partitions)),
        };
        let at_fault = at_fault.filter(|record| partitions.get(record.assignment).is_some());
        let must_run_again = self.config.commits_before_next_job() || error.blames_record();
        let failed_job = at_fault.filter(|_| must_run_again).map(|record| commit.take_job_of(record));
        let send_count: usize = commit.partitions.iter().map(|part| part.send_count).sum();
        commit.return_attachments(failed_job.as_ref(), partitions, step);

        if let Some(job) = failed_job {
            self.reduced_max_records = Some((send_count.min(self.max_records(partitions)) / 2).max(1));
            for record in &job.records {
                if let Some(sends) = partitions[record.assignment].take_output(record.seq) {
                    sends.fail(&error);
                }
            }
            return CommitFollowUp::FailJob(job, error);
        }
        if let Some(record) = at_fault {
            let retry_at = |failures| step.now() + stall_wait(self.config.backoff, failures);
            partitions[record.assignment].block_output(record.seq, &error, retry_at);
        } else {
            self.consecutive_failures = self.consecutive_failures.saturating_add(1);
            self.retry_at = Some(step.now() + INTERNAL_BACKOFF.wait(self.consecutive_failures));
            let is_routine =
                error.kind() == ErrorKind::Rebalanced && self.consecutive_failures < REBALANCE_FAILURES_BEFORE_STALL;
            self.stall_cause = (!is_routine).then_some(error);
        }
        CommitFollowUp::None
    }

    #[cfg(test)]
    pub(super) fn assert_invariants(&self, partitions: &Partitions) {
        let is_grouped = self.config.effective_commit_mode() == CommitMode::Grouped;
        assert!(!is_grouped || self.in_flight.len() <= 1, "grouped transactions never overlap");
        for (id, partition) in partitions.iter() {
            let parts: Vec<_> = self.in_flight_partitions().filter(|part| part.assignment == id).collect();
            assert_eq!(parts.len(), usize::from(partition.is_committing()), "a committing partition is in one commit");
            let finished = partition.window().seqs().start..=partition.window().first_unfinished();
            assert!(parts.iter().all(|part| finished.contains(&part.end)), "no offset passes an unfinished record");
        }
    }
}

impl InFlightCommit {
    /// The input record whose output has the transaction's send at `index`. `None` if its partition has been reset.
    fn record_that_sent(&self, mut index: usize, partitions: &Partitions) -> Option<RecordRef> {
        for &PartitionCommit { assignment, send_count, .. } in &self.partitions {
            if index >= send_count {
                index -= send_count;
                continue;
            }
            let window = partitions.get(assignment)?.window();
            for (seq, output) in window.seqs().zip(window.finished_outputs()) {
                if index < output.sends.len() {
                    return Some(RecordRef { assignment, seq });
                }
                index -= output.sends.len();
            }
            break;
        }
        None
    }

    /// The batch or recovery that produced the record's output, or else a new job for that record alone.
    fn take_job_of(&mut self, record: RecordRef) -> Job {
        let mut jobs = self.attached.iter_mut().map(|(_, attached)| &mut attached.job);
        let job = jobs.find_map(|job| job.take_if(|job| job.records.contains(&record)));
        job.unwrap_or_else(|| Job::new([record].into()))
    }

    /// Puts hooks and jobs back into their windows for the next transaction. Those of `failed_job` are discarded.
    fn return_attachments(self, failed_job: Option<&Job>, partitions: &mut Partitions, step: &mut Step) {
        let mut discarded = Vec::new();
        for (record, attached) in self.attached {
            let has_failed = failed_job.is_some_and(|job| job.records.contains(&record));
            match partitions.get_mut(record.assignment) {
                Some(partition) if !has_failed => *partition.attached_mut(record.seq) = attached,
                _ => discarded.extend(attached.ids()),
            }
        }
        step.discard(discarded);
    }
}
