//! Carries out the failure policy's decision about a job: a retry, a split of its batch, or recovery.

use std::ops::Range;
use std::sync::Arc;

use super::Scheduler;
use super::outage::Outage;
use crate::error::{Error, ErrorKind};
use crate::listener::commands;
use crate::listener::engine::ids::RecordRef;
use crate::listener::engine::job::Job;
use crate::listener::engine::limits::{INTERNAL_BACKOFF, stall_wait};
use crate::listener::engine::partition::Partitions;
use crate::listener::engine::step::Step;
use crate::listener::event::ListenerEvent;
use crate::listener::status::StallKind;
use crate::recovery::{Decision, FailedAttempt, FailedCall, FailureCause, Severity};

/// When the broker refuses a dead letter as too large, the recoverer sends a smaller one the next time. So this many
/// refusals are retried at once, and are not reported as a stall.
const REFUSALS_WITHOUT_BACKOFF: u32 = 4;

impl Scheduler {
    /// `index` is the record that the failure names, if the job is a batch. An error means that the listener has to stop.
    pub(in crate::listener::engine) fn on_job_failed(
        &mut self,
        mut job: Job,
        cause: Arc<FailureCause>,
        index: Option<usize>,
        partitions: &mut Partitions,
        step: &mut Step,
    ) -> Result<(), Error> {
        let record_count = job.records.len();
        let index = if record_count == 1 { Some(0) } else { index.filter(|&index| index < record_count) };
        let record = job.records[index.unwrap_or(0)];
        let failed = self.count_failure(&mut job, record, cause, partitions);
        if failed.severity == Severity::Unmarked && job.recover.is_none() {
            job.index_at_fault = index.filter(|_| job.attempt == 1 || job.index_at_fault == index);
        }
        let call = match (&job.recover, job.index_at_fault) {
            (Some(_), _) => FailedCall::Recoverer,
            (None, Some(_)) => FailedCall::Handler,
            (None, None) => FailedCall::WholeBatch,
        };
        let decision = self.policy.decide(&failed, call, &mut job.failure_mark);
        // The recoverer's failures show as a stall, and a stop shows in the status.
        if decision == Decision::HaltPartition || (call != FailedCall::Recoverer && decision != Decision::StopListener)
        {
            step.publish(ListenerEvent::Failed(failed.clone()));
        }
        if let Some(pause) = failed.cause.listener_pause() {
            self.throttle.pause_until(step.now() + pause, format!("the handler has paused the listener: {failed}"));
        }
        match decision {
            Decision::StopListener => return Err(Error::new(ErrorKind::RecordFailed, failed.to_string())),
            Decision::HaltPartition => halt(&job, &failed, partitions),
            Decision::RetryAfter(wait) if call == FailedCall::Recoverer => self.queue.push_after(wait, job, step),
            Decision::RetryAfter(wait) => {
                // In a batch, the records before the one that asked for the wait run and commit without it.
                let first_delayed = index.unwrap_or(0);
                let delayed = Job { initial_delay: wait, ..job.part(first_delayed..record_count) };
                let parts = [job.part(0..first_delayed), delayed];
                self.enqueue_parts(job, parts, step);
            }
            Decision::Retry(wait) => {
                job.attempt = job.attempt.saturating_add(1);
                self.queue.push_after(wait, job, step);
            }
            Decision::Stall(wait) => {
                let reason = match self.policy.may_give_up || failed.severity == Severity::Transient {
                    true => failed.to_string(),
                    false => format!("{failed}. To pass this letter over, {}", self.how_to_skip(&failed)),
                };
                partitions[record.assignment].report_stall(record.seq, StallKind::Handler, reason);
                self.queue.push_after(wait.max(INTERNAL_BACKOFF.wait(job.failures)), job, step);
            }
            Decision::Recover if call == FailedCall::Recoverer => {
                self.retry_recovery(job, &failed.cause, partitions, step);
            }
            Decision::Recover => self.recover_or_split(job, failed, index, step),
            Decision::HoldForOutage => self.hold_for_outage(job, failed, index, partitions, step),
        }
        Ok(())
    }

    /// The worker of `run_each_in_batch` has asked the policy itself, and was told to hold the record at `index`.
    pub(super) fn on_held_inside_batch(
        &mut self,
        mut job: Job,
        cause: Arc<FailureCause>,
        index: usize,
        partitions: &mut Partitions,
        step: &mut Step,
    ) {
        if index > 0 {
            // The earlier records commit as a batch of their own. If the record then fails again, it is held.
            let parts = [job.part(0..index), job.part(index..job.records.len())];
            return self.enqueue_parts(job, parts, step);
        }
        let record = job.records[0];
        let failed = self.count_failure(&mut job, record, cause, partitions);
        step.publish(ListenerEvent::Failed(failed.clone()));
        job.index_at_fault = Some(0);
        self.hold_for_outage(job, failed, Some(0), partitions, step);
    }

    fn count_failure(
        &self,
        job: &mut Job,
        record: RecordRef,
        cause: Arc<FailureCause>,
        partitions: &Partitions,
    ) -> FailedAttempt {
        job.failures = job.failures.saturating_add(1);
        let record = partitions[record.assignment].window().record(record.seq).clone();
        self.policy.failed_attempt(record, cause, job.attempt, job.failures)
    }

    fn hold_for_outage(
        &mut self,
        job: Job,
        failed: FailedAttempt,
        index: Option<usize>,
        partitions: &mut Partitions,
        step: &mut Step,
    ) {
        partitions[job.records[0].assignment].set_held_by_outage(true);
        let outage = self.outage.get_or_insert_with(|| Outage::begin(&self.config, step.now()));
        outage.set_last_failure(&failed, &self.config);
        if let Some(job) = outage.hold_or_release(job, partitions, step) {
            self.recover_or_split(job, failed, index, step);
        }
    }

    /// Sends the record at `index` to the recoverer, or halves a batch whose bad record is not known. The other records
    /// of a batch run again, since their sends were dropped with it.
    fn recover_or_split(&mut self, job: Job, failed: FailedAttempt, index: Option<usize>, step: &mut Step) {
        let count = job.records.len();
        let Some(index) = index else {
            // A single record gets attempts of its own, since another record may have caused all the batch's failures.
            let half = |range: Range<usize>| if range.len() == 1 { job.restarted_part(range) } else { job.part(range) };
            let halves = [half(0..count / 2), half(count / 2..count)];
            return self.enqueue_parts(job, halves, step);
        };
        let mut at_fault = job.restarted_part(index..index + 1);
        // If earlier attempts named other records, this one has not had its attempts yet, and runs again by itself.
        if failed.severity == Severity::Permanent || job.index_at_fault == Some(index) {
            at_fault.recover = Some(Box::new(failed));
        }
        let parts = [job.restarted_part(0..index), at_fault, job.restarted_part(index + 1..count)];
        self.enqueue_parts(job, parts, step);
    }

    /// Runs `parts` in the job's place. Each starts when the one before it has committed.
    fn enqueue_parts<const N: usize>(&mut self, job: Job, parts: [Job; N], step: &mut Step) {
        if let Some(first) = job.split_into(parts) {
            self.enqueue(first, step);
        }
    }

    /// A recovery is retried without limit, since skipping the record would lose it.
    fn retry_recovery(&mut self, mut job: Job, cause: &FailureCause, partitions: &mut Partitions, step: &mut Step) {
        let Some(failed) = &mut job.recover else { return };
        if matches!(cause.kind(), Some(ErrorKind::Refused | ErrorKind::LimitExceeded)) {
            failed.refusals = failed.refusals.saturating_add(1);
            if failed.refusals <= REFUSALS_WITHOUT_BACKOFF {
                return self.queue.push_ready(job);
            }
        }
        let reason = match job.is_from_journal {
            // Skipping this record would leave its rows without their sends.
            true => format!("cannot send what the journal holds for the record: {cause}"),
            false => format!("cannot recover the record: {cause}. To go on without that, {}", self.how_to_skip(failed)),
        };
        let record = job.records[0];
        partitions[record.assignment].report_stall(record.seq, StallKind::Recovery, reason);
        self.queue.push_after(stall_wait(self.config.backoff, job.failures), job, step);
    }

    fn how_to_skip(&self, failed: &FailedAttempt) -> String {
        commands::skip(&self.config.consumer.group, failed.record.source(), failed.record.offset())
    }
}

/// Halts every partition of the job, since the handler could do the same harm with any other record.
fn halt(job: &Job, failed: &FailedAttempt, partitions: &mut Partitions) {
    let reason = format!("at offset {}, {failed}", failed.record.offset());
    for record in job.records.iter().chain(job.later_parts.iter().flat_map(|part| &part.records)) {
        partitions.halt(record.assignment, &reason);
    }
}
