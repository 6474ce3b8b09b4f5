//! Runs a record that is suspected of killing the process, with nothing beside it, and gives up on one that has.
//!
//! The process's other jobs end first. Then the partition's mark is stored, the record runs, and the mark is replaced.
//! Nothing else starts until then, since a crash at any time while the mark is stored counts against the record.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Scheduler;
use crate::listener::engine::ids::AssignmentId;
use crate::listener::engine::isolation_gate::Turn;
use crate::listener::engine::job::Job;
use crate::listener::engine::partition::Partitions;
use crate::listener::engine::step::Step;
use crate::listener::event::ListenerEvent;
use crate::recovery::{FailedAttempt, FailureCause, Severity};

/// How long the whole process waits for a mark to be stored or replaced. Other listeners may be able to commit when this
/// one is not.
const MARK_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Suspect {
    partition: AssignmentId,
    phase: Phase,
}

enum Phase {
    WaitingForTurn(Job),
    StoringMark { job: Job, deadline: Instant },
    Running { is_recovery: bool },
    ReplacingMark { deadline: Instant },
}

impl Suspect {
    /// Its job, if that has not started.
    #[cfg(test)]
    pub(super) fn waiting_job(&self) -> Option<&Job> {
        match &self.phase {
            Phase::WaitingForTurn(job) | Phase::StoringMark { job, .. } => Some(job),
            Phase::Running { .. } | Phase::ReplacingMark { .. } => None,
        }
    }
}

impl Scheduler {
    /// Moves the suspect on, or chooses the next. `is_paused` is the whole listener's state.
    pub(super) fn advance_isolation(&mut self, is_paused: bool, partitions: &mut Partitions, step: &mut Step) {
        if self.queue.running().len() == 0 {
            self.gate.leave();
        }
        self.advance_suspect(is_paused, partitions, step);
        if self.gate.has_found_cause() {
            partitions.values_mut().for_each(|partition| partition.crash_guard_mut().on_cause_found_elsewhere());
        }
        if self.suspect.is_none() && !is_paused {
            self.choose_suspect(partitions, step);
            self.advance_suspect(is_paused, partitions, step);
        }
        if self.suspect.is_none() {
            self.gate.leave_queue();
        }
    }

    fn choose_suspect(&mut self, partitions: &mut Partitions, step: &mut Step) {
        if !self.gate.may_queue_or_schedule_wake(step) || self.throttle.allowance_or_schedule_wake(step) == 0 {
            return;
        }
        let may_run =
            |job: &Job, partitions: &Partitions| partitions.is_suspect(job) && !partitions.is_any_paused(&job.records);
        while let Some(mut job) =
            self.queue.pop_ready_where(|job| may_run(job, partitions)).or_else(|| self.builder.next_suspect(partitions))
        {
            let (id, seq) = (job.records[0].assignment, job.records[0].seq);
            if partitions[id].drain_deadline().is_some() {
                partitions[id].end_drain_at(seq);
                continue;
            }
            if job.recover.is_none() {
                self.give_up_after_enough_crashes(&mut job, partitions, step);
            }
            self.gate.queue(partitions[id].crashes_at(seq) > 0);
            self.suspect = Some(Suspect { partition: id, phase: Phase::WaitingForTurn(job) });
            return;
        }
    }

    /// Makes the job a recovery, if its record has killed the process often enough.
    fn give_up_after_enough_crashes(&self, job: &mut Job, partitions: &mut Partitions, step: &mut Step) {
        let id = job.records[0].assignment;
        let record = partitions[id].window().record(job.records[0].seq).clone();
        let crashes = partitions[id].crashes_at(job.records[0].seq);
        if self.crashes_to_give_up(partitions).is_none_or(|enough| crashes < enough) {
            return;
        }
        let failed = self.policy.failed_attempt(record, Arc::new(FailureCause::crashed(crashes)), crashes, crashes);
        let failed = FailedAttempt { severity: Severity::Permanent, ..failed };
        step.publish(ListenerEvent::Failed(failed.clone()));
        job.recover = Some(Box::new(failed));
        partitions[id].crash_guard_mut().on_giving_up();
        self.gate.set_cause_found();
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

    /// Takes the suspect, if there is one, through as many phases as it can.
    fn advance_suspect(&mut self, is_paused: bool, partitions: &mut Partitions, step: &mut Step) {
        let Some(Suspect { partition: id, phase }) = self.suspect.take() else { return };
        // If the partition has been rewound or dropped, the job has gone with it.
        let Some(partition) = partitions.get_mut(id) else { return };
        let may_start = !is_paused && !partition.is_paused() && partition.drain_deadline().is_none();
        let is_committing = partition.is_committing();
        let guard = partition.crash_guard_mut();
        let deadline = step.now() + MARK_TIMEOUT;
        let (phase, has_moved_on) = match phase {
            Phase::WaitingForTurn(job) if !may_start || !guard.is_isolated() => return self.queue.push_ready(job),
            Phase::WaitingForTurn(job) => match self.gate.turn_or_schedule_wake(step) {
                Turn::Postponed => return self.queue.push_ready(job),
                Turn::Wait => (Phase::WaitingForTurn(job), false),
                Turn::Run => {
                    guard.set_running(true);
                    (Phase::StoringMark { job, deadline }, true)
                }
            },
            Phase::StoringMark { job, .. } if may_start && !guard.has_mark_to_store() && !is_committing => {
                let is_recovery = job.recover.is_some();
                self.start(job, partitions, step);
                (Phase::Running { is_recovery }, false)
            }
            Phase::StoringMark { job, deadline: given } if !may_start || step.is_due_or_schedule_wake(given) => {
                guard.set_running(false);
                self.queue.push_ready(job);
                (Phase::ReplacingMark { deadline }, true)
            }
            Phase::Running { is_recovery } if self.queue.running().len() == 0 => {
                guard.set_running(false);
                if !is_recovery {
                    guard.on_survived();
                }
                (Phase::ReplacingMark { deadline }, true)
            }
            Phase::ReplacingMark { deadline }
                if (!guard.is_marked_as_running_alone() && !is_committing)
                    || step.is_due_or_schedule_wake(deadline) =>
            {
                return self.gate.end_turn(step.now());
            }
            phase => (phase, false),
        };
        self.suspect = Some(Suspect { partition: id, phase });
        if has_moved_on {
            self.advance_suspect(is_paused, partitions, step);
        }
    }
}
