//! The listener's state machine, which decides what to read, run, commit and rewind.
//!
//! It does no I/O and reads no clock, so a seeded simulation can test it. The driver tells it what has happened through
//! the `on_` methods, calls [`Engine::advance`], and carries out the [`Action`]s.
//!
//! Each part keeps its fields to itself, and this file passes the results of one part on to another:
//!
//! | Part | Owns |
//! |---|---|
//! | [`Partitions`] | the assigned partitions, with their uncommitted records and outputs |
//! | [`Scheduler`] | the jobs, their retries, an outage, and a record that runs alone |
//! | [`Throttle`] | the rate limit, and a handler's pause of the listener |
//! | [`Commits`] | the transactions in flight |
//! | [`Membership`] | pending rebalances and seeks |
//! | [`OffsetMoves`] | the seeks that the user has asked for |
//! | [`Connectivity`] | what the consumer can reach |

mod commits;
mod connectivity;
mod ids;
mod isolation_gate;
mod job;
mod limits;
mod membership;
mod messages;
mod offset_moves;
mod partition;
mod scheduler;
#[cfg(test)]
mod simulation;
mod step;
mod throttle;

use std::sync::Arc;
use std::time::Instant;

use self::commits::{CommitFollowUp, Commits};
use self::connectivity::Connectivity;
pub(crate) use self::ids::{AssignmentId, AttachmentId, CommitId, JobId, MoveId};
use self::isolation_gate::{IsolationGate, Process};
use self::limits::Limits;
use self::membership::{Membership, READ_BACKOFF};
pub(crate) use self::messages::{
    Action, CommitRequest, CrashHistory, InlineVec, JobReport, JobRequest, JobStatus, Now, PartitionProgress,
    Readiness, RecordOutput, StartCommit, StartPosition,
};
use self::offset_moves::OffsetMoves;
use self::partition::{AssignedPartition, Partitions};
use self::scheduler::Scheduler;
use self::step::Step;
pub(super) use self::throttle::Throttle;
use super::config::ListenerConfig;
use super::event::ListenerEvent;
use super::paused_partitions::PausedPartitions;
use super::status::{Stall, StallKind, Status};
use crate::config::CommitMode;
use crate::error::{Error, ErrorKind};
use crate::group::{ConsumerSnapshot, GroupEvent};
use crate::producer::CommitError;
use crate::record::{Fetched, TopicPartition};
use crate::recovery::{FailureCause, FailurePolicy};

pub(super) struct Engine {
    config: Arc<ListenerConfig>,
    step: Step,
    partitions: Partitions,
    scheduler: Scheduler,
    commits: Commits,
    membership: Membership,
    moves: OffsetMoves,
    connectivity: Connectivity,
    is_paused: bool,
    stopping: Option<Stopping>,
    /// When it last had a record or last reported being idle.
    idle_since: Instant,
}

struct Stopping {
    /// Work that has not committed by then is cancelled.
    deadline: Instant,
    /// The first error that made the listener stop.
    error: Option<Error>,
}

/// Choosing the next actions.
impl Engine {
    pub(super) fn new(
        config: Arc<ListenerConfig>,
        policy: Arc<FailurePolicy>,
        throttle: Arc<Throttle>,
        concurrency: usize,
        now: Now,
    ) -> Self {
        Self::with_limits(config, policy, throttle, concurrency, Limits::default(), Process::this(), now)
    }

    fn with_limits(
        config: Arc<ListenerConfig>,
        policy: Arc<FailurePolicy>,
        throttle: Arc<Throttle>,
        concurrency: usize,
        limits: Limits,
        process: Arc<Process>,
        now: Now,
    ) -> Self {
        Self {
            step: Step::new(now),
            partitions: Partitions::new(Arc::clone(&config), limits, process.id()),
            scheduler: Scheduler::new(Arc::clone(&config), policy, throttle, concurrency, IsolationGate::new(process)),
            commits: Commits::new(Arc::clone(&config)),
            membership: Membership::default(),
            moves: OffsetMoves::default(),
            connectivity: Connectivity::default(),
            is_paused: false,
            stopping: None,
            idle_since: now.instant,
            config,
        }
    }

    /// Every call that follows takes place at this time.
    pub(super) fn set_time(&mut self, now: Now) {
        self.step.set_time(now);
    }

    /// Returns what the driver has to do now, and when it has to call again if nothing happens before.
    pub(super) fn advance(&mut self) -> (Vec<Action>, Option<Instant>) {
        if self.moves.advance(self.config.stop_timeout, &mut self.partitions, &mut self.step) {
            self.signal_jobs_of_draining_partitions();
        }
        self.start_jobs();
        if self.scheduler.running_jobs().len() == 0 {
            self.commits.end_stall_if_nothing_waits(&self.partitions, &mut self.step);
        }
        self.commits.start_commits(&mut self.partitions, &mut self.step);
        self.drop_partitions_past_their_deadline();
        self.drop_drained_partitions();
        self.rewind_after_read_failures();
        // A commit that is in flight for a rewound or dropped partition could still move the offsets that its next owner,
        // perhaps this listener, is about to read.
        if !self.commits.has_commit_of_reset_partition(&self.partitions) {
            self.membership.start_request(&mut self.moves, &mut self.partitions, &mut self.step);
        }
        self.report_idleness();
        if let Some(stopping) = &self.stopping {
            self.step.wake_at(stopping.deadline);
        }
        self.step.take()
    }

    fn start_jobs(&mut self) {
        // A dedicated transaction keeps its producer until it has committed, so it still counts as a running job.
        let reserved = match self.config.effective_commit_mode() {
            CommitMode::Alone => self.commits.in_flight_count(),
            CommitMode::Grouped => 0,
        };
        self.scheduler.advance(self.is_paused, reserved, &mut self.partitions, &mut self.step);
    }

    /// Drops a partition's uncommitted work and cancels its jobs. Unless it was leaving, it is read again at `seek_at`.
    fn reset_partition(&mut self, id: AssignmentId, seek_at: Instant) {
        for ended in self.partitions.reset(id, seek_at, &mut self.step) {
            self.scheduler.cancel_jobs(ended, &mut self.step);
        }
    }

    fn drop_partitions_past_their_deadline(&mut self) {
        let overdue =
            self.partitions.ids_where(|it| it.drain_deadline().is_some_and(|at| self.step.is_due_or_schedule_wake(at)));
        for id in overdue {
            self.reset_partition(id, self.step.now());
        }
    }

    fn drop_drained_partitions(&mut self) {
        for id in self.partitions.ids_where(|partition| partition.drain_deadline().is_some()) {
            let Some(partition) = self.partitions.get_mut(id) else { continue };
            // A drain does not wait for back-offs. The next owner retries those records.
            if let Some(seq) = self.scheduler.drop_waiting_jobs(id) {
                partition.end_drain_at(seq);
            }
            let is_busy = partition.is_committing() || self.scheduler.running_jobs().any(|job| job.involves(id));
            if !is_busy
                && !partition.can_commit_or_schedule_wake(&mut self.step)
                && !self.partitions.is_batch_partner_storing_mark(id)
            {
                self.reset_partition(id, self.step.now());
            }
        }
    }

    fn rewind_after_read_failures(&mut self) {
        for id in self.partitions.ids_where(AssignedPartition::needs_rewind_after_read_failure) {
            let failures = self.partitions.get(id).map_or(1, AssignedPartition::consecutive_read_failures);
            self.reset_partition(id, self.step.now() + READ_BACKOFF.wait(failures));
        }
    }

    fn report_idleness(&mut self) {
        let Some(period) = self.config.idle_after else { return };
        if self.partitions.values().any(|partition| !partition.window().is_empty()) {
            self.idle_since = self.step.now();
        } else if self.step.is_due_or_schedule_wake(self.idle_since + period) {
            self.idle_since = self.step.now();
            self.step.wake_at(self.idle_since + period);
            self.step.publish(ListenerEvent::Idle);
        }
    }
}

/// Events from the consumer, the workers and the producer.
impl Engine {
    pub(super) fn on_group_event(&mut self, event: GroupEvent) {
        let all_names = |partitions: &Partitions| partitions.values().map(|it| it.name().clone()).collect();
        match event {
            GroupEvent::Assigned(names) => self.on_assigned(names),
            GroupEvent::Revoked { partitions, lost } => self.on_revoked(partitions, lost),
            GroupEvent::RetriableError(error) => self.on_consumer_error(error),
            GroupEvent::Replacing => self.on_revoked(all_names(&self.partitions), false),
            GroupEvent::Failed(error) => {
                self.on_revoked(all_names(&self.partitions), true);
                self.on_consumer_error(error);
            }
            GroupEvent::Fatal(error) => self.stop_without_committing(error),
        }
    }

    fn on_assigned(&mut self, names: Vec<TopicPartition>) {
        self.membership.on_assigned();
        self.connectivity.on_assigned();
        if self.stopping.is_some() || names.is_empty() {
            return;
        }
        for name in &names {
            self.partitions.add(name.clone(), &mut self.step);
        }
        self.step.publish(ListenerEvent::Assigned(names));
    }

    fn on_revoked(&mut self, names: Vec<TopicPartition>, lost: bool) {
        let mut deadline = self.step.now();
        if lost {
            self.connectivity.on_partitions_lost();
        } else {
            deadline += self.partitions.limits().revoke_timeout;
        }
        for id in self.partitions.ids_of(&names) {
            self.partitions[id].start_leaving(deadline);
        }
        self.signal_jobs_of_draining_partitions();
        // Lost partitions are dropped here, or the next step could start a job or a commit for them.
        self.drop_partitions_past_their_deadline();
        self.membership.on_revoked(names, lost);
    }

    fn on_consumer_error(&mut self, error: Error) {
        // At start-up these errors are mistakes in the deployment. Later they may come from a change to the cluster that
        // someone will undo, so the listener waits.
        if !self.membership.has_been_assigned() && matches!(error.kind(), ErrorKind::Config | ErrorKind::Unauthorized) {
            self.stop(Some(error.clone()));
        }
        self.connectivity.on_error(error);
    }

    pub(super) fn on_rebalance_completed(&mut self, result: Result<(), Error>) {
        self.membership.on_request_finished();
        if let Err(error) = result {
            self.stop_without_committing(error);
        }
    }

    pub(super) fn on_seek_result(&mut self, result: Result<Vec<Result<StartPosition, Error>>, Error>) {
        self.membership.on_seek_result(result, &mut self.partitions, &mut self.step);
    }

    pub(super) fn on_move_finished(&mut self) {
        self.membership.on_request_finished();
        self.moves.finish(&mut self.partitions);
    }

    pub(super) fn on_fetched(&mut self, id: AssignmentId, fetched: Fetched) {
        let Some(partition) = self.partitions.get_mut(id).filter(|partition| partition.may_read()) else { return };
        if let Err(error) = partition.on_fetched(fetched, &self.config.consumer.group) {
            self.on_consumer_error(error);
        }
    }

    pub(super) fn on_snapshot(&mut self, snapshot: ConsumerSnapshot) {
        self.connectivity.on_snapshot(snapshot, !self.partitions.is_empty());
    }

    pub(super) fn on_job_report(&mut self, report: JobReport) {
        if let Err(error) = self.scheduler.on_report(report, &mut self.partitions, &mut self.step) {
            self.stop(Some(error));
        }
    }

    pub(super) fn on_commit_result(&mut self, id: CommitId, result: Result<(), CommitError>) {
        match self.commits.on_result(id, result, &mut self.partitions, &mut self.step) {
            CommitFollowUp::None => {}
            CommitFollowUp::RunNextParts(jobs) => {
                for job in jobs {
                    self.scheduler.enqueue(job, &mut self.step);
                }
            }
            CommitFollowUp::FailJob(job, error) => {
                let cause = Arc::new(FailureCause::handler(error));
                if let Err(error) = self.scheduler.on_job_failed(job, cause, None, &mut self.partitions, &mut self.step)
                {
                    self.stop(Some(error));
                }
            }
            CommitFollowUp::RewindAll { error, seek_at } => {
                if error.kind() == ErrorKind::Fenced && self.config.stop_when_fenced {
                    self.stop(Some(error.clone()));
                }
                for id in self.partitions.ids_where(|_| true) {
                    self.reset_partition(id, seek_at);
                }
                self.step.publish(ListenerEvent::Rewound(error));
            }
        }
    }

    pub(super) fn on_hooks_finished(&mut self) {
        self.commits.on_hooks_finished();
    }
}

/// Pausing, seeking and stopping.
impl Engine {
    /// Leads to either `Action::MoveOffsets` or `Action::CancelMove` with the result.
    pub(super) fn request_move(&mut self, partitions: Vec<TopicPartition>) -> MoveId {
        self.moves.push(partitions, &mut self.step)
    }

    pub(super) fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
    }

    /// The list holds for later assignments too.
    pub(super) fn set_paused_partitions(&mut self, paused: PausedPartitions) {
        self.partitions.set_paused(paused);
    }

    /// Drains every partition: it starts no new record, and commits what finishes within the `stop_timeout`.
    pub(super) fn stop(&mut self, error: Option<Error>) {
        if let Some(stopping) = &mut self.stopping {
            stopping.error = stopping.error.take().or(error);
            return;
        }
        let deadline = self.step.now() + self.config.stop_timeout;
        self.stopping = Some(Stopping { deadline, error });
        for partition in self.partitions.values_mut() {
            partition.start_leaving(deadline);
        }
        self.signal_jobs_of_draining_partitions();
    }

    pub(super) fn stop_without_committing(&mut self, error: Error) {
        self.stop(Some(error));
        for partition in self.partitions.values_mut() {
            partition.start_leaving(self.step.now());
        }
        self.drop_partitions_past_their_deadline();
    }

    /// To be called when a drain begins. The scheduler signals the jobs that start during one.
    fn signal_jobs_of_draining_partitions(&mut self) {
        for id in self.partitions.ids_where(|partition| partition.drain_deadline().is_some()) {
            self.scheduler.running_jobs_of(id).for_each(|job| self.step.push(Action::SignalStop(job)));
        }
    }

    /// How the listener ended, once it has stopped.
    pub(super) fn final_result(&self) -> Option<Result<(), Error>> {
        let Stopping { deadline, error } = self.stopping.as_ref()?;
        let has_stopped = self.partitions.is_empty() && (self.commits.is_idle() || self.step.now() >= *deadline);
        has_stopped.then(|| error.clone().map_or(Ok(()), Err))
    }
}

/// Reading its state.
impl Engine {
    /// The partitions that the driver should read now.
    pub(super) fn fetchable(&self) -> impl Iterator<Item = AssignmentId> {
        self.partitions.fetchable()
    }

    pub(super) fn progress(&self) -> Vec<PartitionProgress> {
        self.partitions.values().map(AssignedPartition::progress).collect()
    }

    pub(super) fn readiness(&self) -> Readiness {
        let mut readiness = self.connectivity.readiness(&self.partitions);
        // Dead letters that wait are no reason to take the service out of its load balancer, or to halt its rollout.
        readiness.is_every_partition_stalled &= !self.config.reads_dead_letters;
        readiness
    }

    /// It is computed from the current state each time, so a stall cannot outlive its cause.
    pub(super) fn status(&self) -> Status {
        if self.stopping.is_some() {
            return Status::Stopping;
        }
        let mut stalls = Vec::from_iter(self.connectivity.consumer_stall());
        stalls
            .extend(self.commits.stall_cause().map(|error| Stall::new(StallKind::Commit, None, format!("{error:#}"))));
        if self.is_paused && stalls.is_empty() && self.scheduler.running_jobs().len() == 0 && self.commits.is_idle() {
            return Status::Paused;
        }
        if let Some(reason) = self.scheduler.outage_reason()
            && self.partitions.values().any(AssignedPartition::is_held_by_outage)
        {
            stalls.push(Stall::new(StallKind::Outage, None, reason.to_owned()));
        }
        let pause = self.scheduler.pause_reason(self.step.now());
        stalls.extend(pause.map(|reason| Stall::new(StallKind::Pause, None, reason)));
        if self.scheduler.is_process_isolating() {
            let reason = "the process has died repeatedly, so the records that may have caused that are run one at a time. \
                          The other records of all its listeners wait for about half of that time";
            stalls.push(Stall::new(StallKind::CrashGuard, None, reason.to_owned()));
        }
        stalls.extend(self.connectivity.topic_stalls());
        // What holds the whole listener up explains its slow records too.
        let reports_slow_records = stalls.is_empty();
        for partition in self.partitions.values() {
            let slow_record = || partition.slow_record_stall(&self.config).filter(|_| reports_slow_records);
            stalls.extend(self.connectivity.partition_stall(partition).or_else(slow_record));
        }
        if stalls.is_empty() { Status::Running } else { Status::Stalled(stalls) }
    }

    /// Panics if the state breaks a rule that the engine relies on. The simulation calls this after every step.
    #[cfg(test)]
    fn assert_invariants(&self) {
        self.partitions.assert_invariants();
        self.scheduler.assert_invariants(&self.partitions);
        self.commits.assert_invariants(&self.partitions);
        self.membership.assert_invariants(&self.partitions);
        let are_all_draining = self.partitions.values().all(|partition| partition.drain_deadline().is_some());
        assert!(self.stopping.is_none() || are_all_draining, "a listener that is stopping reads no partition");
    }
}
