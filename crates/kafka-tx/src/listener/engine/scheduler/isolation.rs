//! Runs a record that is suspected of killing the process, with nothing beside it, and gives up on one that has.
//!
//! The process's other jobs end first. Then the partition's mark is stored, the record runs, and the mark is replaced.
//! Nothing else starts until then, since a crash at any time while the mark is stored counts against the record.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Scheduler;
use crate::config::MAX_DURATION;
use crate::listener::engine::ids::AssignmentId;
use crate::listener::engine::job::Job;
use crate::listener::engine::partition::Partitions;
use crate::listener::engine::step::Step;
use crate::listener::event::ListenerEvent;
use crate::recovery::{FailedAttempt, FailureCause, Severity};

/// How long the whole process waits for a mark to be stored or replaced. Other listeners may be able to commit when this
/// one is not.
const MARK_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a suspect whose mark could not be stored lets other records run.
const BACKOFF_AFTER_MARK_TIMEOUT: Duration = Duration::from_secs(15);

/// How long the process's other jobs get to end. One of them may be waiting for a record that the suspect holds back, so
/// after that all may run for a moment. The next wait is twice as long, so that a slow handler cannot starve the suspect.
pub(super) const FIRST_WAIT_FOR_OTHER_JOBS: Duration = Duration::from_secs(5);
const BACKOFF_AFTER_WAIT_FOR_OTHER_JOBS: Duration = Duration::from_secs(1);

pub(super) struct Suspect {
    partition: AssignmentId,
    phase: Phase,
}

enum Phase {
    WaitingForOtherJobs { job: Job, deadline: Instant },
    StoringMark { job: Job, deadline: Instant },
    Running { is_recovery: bool },
    ReplacingMark { deadline: Instant },
}

impl Suspect {
    /// Its job, if that has not started.
    #[cfg(test)]
    pub(super) fn waiting_job(&self) -> Option<&Job> {
        match &self.phase {
            Phase::WaitingForOtherJobs { job, .. } | Phase::StoringMark { job, .. } => Some(job),
            Phase::Running { .. } | Phase::ReplacingMark { .. } => None,
        }
    }
}

impl Scheduler {
    /// Starts a job, unless its record is a suspect. Only the first call of the handler and of the recoverer run alone,
    /// or a record that keeps failing would hold up the whole process at each retry.
    pub(super) fn start_or_isolate(&mut self, mut job: Job, partitions: &mut Partitions, step: &mut Step) {
        let partition = job.records[0].assignment;
        if job.failures > 0 || !partitions[partition].crash_guard().is_isolated() {
            return self.start(job, partitions, step);
        }
        if job.recover.is_none() {
            self.give_up_after_enough_crashes(&mut job, partitions, step);
        }
        let deadline = step.now() + self.wait_for_other_jobs;
        self.suspect = Some(Suspect { partition, phase: Phase::WaitingForOtherJobs { job, deadline } });
    }

    /// Makes the job a recovery, if its record has killed the process often enough.
    fn give_up_after_enough_crashes(&self, job: &mut Job, partitions: &mut Partitions, step: &mut Step) {
        let id = job.records[0].assignment;
        let record = partitions[id].window().record(job.records[0].seq).clone();
        let crashes = partitions[id].crash_guard().crashes_at(record.offset());
        if self.crashes_to_give_up(partitions).is_none_or(|enough| crashes < enough) {
            return;
        }
        let failed = self.policy.failed_attempt(record, Arc::new(FailureCause::crashed(crashes)), crashes, crashes);
        let failed = FailedAttempt { severity: Severity::Permanent, ..failed };
        step.publish(ListenerEvent::Failed(failed.clone()));
        job.recover = Some(Box::new(failed));
        partitions[id].crash_guard_mut().on_giving_up();
        partitions.values_mut().for_each(|partition| partition.crash_guard_mut().on_cause_found_elsewhere());
    }

    /// If every record kills the process, the program is at fault. So past the outage guard's limit, each further record
    /// takes twice as many crashes. That guard's own count would not outlast a crash, so this one is in the marks.
    fn crashes_to_give_up(&self, partitions: &Partitions) -> Option<u32> {
        let crashes = self.config.crash_limit?;
        let given_up = partitions.values().map(|it| it.crash_guard().given_up()).fold(0, u32::saturating_add);
        match self.config.outage_limit.and_then(|limit| given_up.checked_sub(limit)) {
            None => Some(crashes),
            Some(_) if self.config.stall_on_outage => None,
            Some(past_limit) => Some(crashes.saturating_mul(2_u32.saturating_pow(past_limit.saturating_add(1)))),
        }
    }

    /// Takes the suspect, if there is one, through as many phases as it can. `is_paused` is the whole listener's state.
    pub(super) fn advance_suspect(&mut self, is_paused: bool, partitions: &mut Partitions, step: &mut Step) {
        let Some(Suspect { partition: id, phase }) = self.suspect.take() else { return };
        // If the partition has been rewound or dropped, the job has gone with it.
        let Some(partition) = partitions.get_mut(id) else { return };
        let is_draining = partition.drain_deadline().is_some();
        let may_start = !is_paused && !partition.is_paused() && !is_draining;
        let is_idle = self.queue.running().len() == 0;
        let is_committing = partition.is_committing();
        let guard = partition.crash_guard_mut();
        let deadline = step.now() + MARK_TIMEOUT;
        let phase = match phase {
            Phase::WaitingForOtherJobs { job, .. } | Phase::StoringMark { job, .. } if !may_start => {
                guard.set_running(false);
                match is_draining {
                    true => partition.end_drain_at(job.records[0].seq),
                    false => self.queue.push_ready(job),
                }
                Phase::ReplacingMark { deadline }
            }
            Phase::WaitingForOtherJobs { job, .. } if self.gate.reserve_or_schedule_wake(step) && is_idle => {
                self.wait_for_other_jobs = FIRST_WAIT_FOR_OTHER_JOBS;
                guard.set_running(true);
                Phase::StoringMark { job, deadline }
            }
            Phase::WaitingForOtherJobs { job, deadline } if step.is_due_or_schedule_wake(deadline) => {
                self.wait_for_other_jobs = (2 * self.wait_for_other_jobs).min(MAX_DURATION);
                return self.queue.push_after(BACKOFF_AFTER_WAIT_FOR_OTHER_JOBS, job, step);
            }
            Phase::StoringMark { job, .. } if !guard.has_mark_to_store() && !is_committing => {
                let is_recovery = job.recover.is_some();
                self.gate.enter_or_schedule_wake(step);
                self.start(job, partitions, step);
                Phase::Running { is_recovery }
            }
            Phase::StoringMark { job, deadline } if step.is_due_or_schedule_wake(deadline) => {
                guard.set_running(false);
                return self.queue.push_after(BACKOFF_AFTER_MARK_TIMEOUT, job, step);
            }
            Phase::Running { is_recovery } if is_idle => {
                guard.set_running(false);
                if !is_recovery {
                    guard.on_survived();
                }
                Phase::ReplacingMark { deadline }
            }
            Phase::ReplacingMark { deadline }
                if !guard.is_marked_as_running() && !is_committing || step.is_due_or_schedule_wake(deadline) =>
            {
                return;
            }
            phase => {
                self.suspect = Some(Suspect { partition: id, phase });
                return;
            }
        };
        self.suspect = Some(Suspect { partition: id, phase });
        self.advance_suspect(is_paused, partitions, step);
    }
}
