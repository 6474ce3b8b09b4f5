//! How records are retried and recovered once the outage guard has tripped.
//!
//! Failures alone cannot tell a long run of bad records from a dependency that is down. So records are recovered at an
//! ever slower pace, which clears a run of bad ones, and loses few good ones to the dead-letter topic in a long outage.
//! Meanwhile one job at a time probes whether the dependency is back. The first success ends the outage.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::queue::JobQueue;
use crate::backoff::Backoff;
use crate::listener::config::ListenerConfig;
use crate::listener::engine::ids::AssignmentId;
use crate::listener::engine::job::Job;
use crate::listener::engine::limits::stall_wait;
use crate::listener::engine::partition::Partitions;
use crate::listener::engine::step::Step;
use crate::recovery::FailedAttempt;

/// No held record is recovered for this long, so a short outage costs no record beyond the guard's limit.
const FIRST_RECOVERY_DELAY: Duration = Duration::from_secs(20);
/// The interval between two recoveries starts at this and grows with each. That recovers 50 records within four minutes,
/// 70 within ten, and 172 in a day.
const FIRST_RECOVERY_INTERVAL: Duration = Duration::from_secs(1);
const RECOVERY_INTERVAL_GROWTH: f64 = 1.05;

/// It belongs to the listener and not to its partitions, so a rebalance does not reset the pace.
pub(super) struct Outage {
    backoff: Backoff,
    /// For the listener's status.
    reason: String,
    /// Jobs that have used up their attempts, and that the guard does not allow to be recovered.
    held: VecDeque<Job>,
    /// `None` with `stall_on_outage`, which recovers no record.
    next_recovery_at: Option<Instant>,
    recovery_interval: Duration,
    probe_count: u32,
    next_probe_at: Instant,
    was_last_job_a_probe: bool,
}

impl Outage {
    pub(super) fn begin(config: &ListenerConfig, now: Instant) -> Self {
        Self {
            backoff: config.backoff,
            reason: String::new(),
            held: VecDeque::new(),
            next_recovery_at: (!config.stall_on_outage).then(|| now + FIRST_RECOVERY_DELAY),
            recovery_interval: FIRST_RECOVERY_INTERVAL,
            probe_count: 0,
            next_probe_at: now,
            was_last_job_a_probe: false,
        }
    }

    /// Returns the held jobs. Their failures were probably the outage's fault, so they get all their attempts again.
    pub(super) fn end(self) -> impl Iterator<Item = Job> {
        self.held.into_iter().map(|job| Job { attempt: 1, ..job })
    }

    pub(super) fn reason(&self) -> &str {
        &self.reason
    }

    pub(super) fn set_last_failure(&mut self, failed: &FailedAttempt, config: &ListenerConfig) {
        let pace = match config.stall_on_outage {
            true => "none is given up on until one succeeds",
            false => "they are given up on ever more slowly until one succeeds",
        };
        self.reason = format!(
            "more than {} records in a row have failed, which is taken for an outage, so {pace}. If the records are at \
             fault, mark the error permanent or raise `outage_guard`. The last error: {failed}",
            config.outage_limit.unwrap_or_default()
        );
    }

    /// Holds a job that has just failed, or returns it if it is time for this job to be recovered.
    ///
    /// A job is never recovered for an older failure, since the dependency may have come back after that.
    pub(super) fn hold_or_release(&mut self, job: Job, partitions: &Partitions, step: &mut Step) -> Option<Job> {
        self.held.push_back(job);
        if self.next_to_recover_or_schedule_wake(partitions, step) != Some(self.held.len() - 1) {
            return None;
        }
        self.next_recovery_at = Some(step.now() + self.recovery_interval);
        self.recovery_interval = self.recovery_interval.mul_f64(RECOVERY_INTERVAL_GROWTH);
        self.held.pop_back()
    }

    pub(super) fn remove_held(&mut self, partition: AssignmentId) -> VecDeque<Job> {
        let (removed, kept) = self.held.drain(..).partition(|job| job.involves(partition));
        self.held = kept;
        removed
    }

    /// Chooses the one job to run next. Probes alternate with the queue's retries, so that neither starves the other.
    pub(super) fn next_job(
        &mut self,
        queue: &mut JobQueue,
        new_job: impl FnMut(&mut Partitions, &mut Step) -> Option<Job>,
        partitions: &mut Partitions,
        step: &mut Step,
    ) -> Option<Job> {
        let next_retry =
            |queue: &mut JobQueue, partitions: &Partitions| queue.pop_ready_where(|job| partitions.may_retry(job));
        if self.was_last_job_a_probe
            && let Some(retry) = next_retry(queue, partitions)
        {
            self.was_last_job_a_probe = false;
            return Some(retry);
        }
        let probe = self.next_probe(queue, new_job, partitions, step);
        self.was_last_job_a_probe = probe.is_some();
        probe.or_else(|| next_retry(queue, partitions))
    }

    /// A job that finds out whether the dependency is back. There is a back-off between two of them.
    fn next_probe(
        &mut self,
        queue: &JobQueue,
        mut new_job: impl FnMut(&mut Partitions, &mut Step) -> Option<Job>,
        partitions: &mut Partitions,
        step: &mut Step,
    ) -> Option<Job> {
        if let Some(index) = self.next_to_recover_or_schedule_wake(partitions, step) {
            return self.held.remove(index);
        }
        let has_failed_jobs = !self.held.is_empty() || queue.has_queued_jobs();
        if has_failed_jobs && !step.is_due_or_schedule_wake(self.next_probe_at) {
            return None;
        }
        // Every other probe is a new record, in case the records that have failed are bad after all.
        let job = match self.probe_count % 2 {
            0 => new_job(partitions, step).or_else(|| self.take_first_held(partitions)),
            _ => self.take_first_held(partitions).or_else(|| new_job(partitions, step)),
        }?;
        self.probe_count = self.probe_count.wrapping_add(1);
        self.next_probe_at = step.now() + stall_wait(self.backoff, self.probe_count);
        Some(job)
    }

    fn take_first_held(&mut self, partitions: &Partitions) -> Option<Job> {
        let index = self.held.iter().position(|job| !partitions.is_any_paused(&job.records))?;
        self.held.remove(index)
    }

    /// If a recovery is due, the index of the held job that will be recovered when it fails once more.
    fn next_to_recover_or_schedule_wake(&self, partitions: &Partitions, step: &mut Step) -> Option<usize> {
        if self.held.is_empty() || !step.is_due_or_schedule_wake(self.next_recovery_at?) {
            return None;
        }
        // The record nearest to its partition's committed offset is the one whose recovery can commit soonest.
        let records_ahead_of = |job: &Job| {
            let record = job.records[0];
            record.seq - partitions[record.assignment].window().seqs().start
        };
        let may_run = |&index: &usize| !partitions.is_any_paused(&self.held[index].records);
        (0..self.held.len()).rev().filter(may_run).min_by_key(|&index| records_ahead_of(&self.held[index]))
    }

    #[cfg(test)]
    pub(super) fn held(&self) -> impl Iterator<Item = &Job> {
        self.held.iter()
    }
}
