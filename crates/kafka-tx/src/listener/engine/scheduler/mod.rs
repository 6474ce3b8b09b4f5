//! Decides which jobs run, and turns the workers' reports into outputs or retries.

mod failures;
mod isolation;
mod job_builder;
mod job_size;
mod outage;
mod queue;

use std::sync::Arc;
use std::time::Instant;

use self::isolation::Suspect;
use self::job_builder::JobBuilder;
use self::outage::Outage;
use self::queue::JobQueue;
use super::ids::{AssignmentId, JobId, RecordRef, Seq};
use super::isolation_gate::IsolationGate;
use super::job::Job;
use super::messages::{Action, InlineVec, JobReport, JobRequest, JobStatus, RecordOutput};
use super::partition::{BufferedOutput, Partitions};
use super::step::Step;
use super::throttle::Throttle;
use crate::error::Error;
use crate::listener::config::{HandlerKind, ListenerConfig};
use crate::listener::event::ListenerEvent;
use crate::record::{SendRange, Sends};
use crate::recovery::FailurePolicy;

pub(super) struct Scheduler {
    config: Arc<ListenerConfig>,
    policy: Arc<FailurePolicy>,
    throttle: Arc<Throttle>,
    /// The most jobs that run at once.
    concurrency: usize,
    builder: JobBuilder,
    queue: JobQueue,
    /// Set from when the outage guard first holds a record until the handler next succeeds.
    outage: Option<Outage>,
    /// While a record runs alone, or is about to, no other job starts.
    suspect: Option<Suspect>,
    gate: IsolationGate,
    /// Whether the handler has succeeded since the partitions' crash guards were last told.
    has_new_success: bool,
}

impl Scheduler {
    pub(super) fn new(
        config: Arc<ListenerConfig>,
        policy: Arc<FailurePolicy>,
        throttle: Arc<Throttle>,
        concurrency: usize,
        gate: IsolationGate,
    ) -> Self {
        let builder = JobBuilder::new(&config);
        Self {
            config,
            policy,
            throttle,
            concurrency,
            builder,
            queue: JobQueue::default(),
            outage: None,
            suspect: None,
            gate,
            has_new_success: false,
        }
    }

    pub(super) fn running_jobs(&self) -> impl ExactSizeIterator<Item = &Job> {
        self.queue.running()
    }

    pub(super) fn running_jobs_of(&self, partition: AssignmentId) -> impl Iterator<Item = JobId> {
        self.queue.running_ids_of(partition)
    }

    pub(super) fn outage_reason(&self) -> Option<&str> {
        self.outage.as_ref().map(Outage::reason)
    }

    /// Whether any listener of the process is running suspects.
    pub(super) fn is_process_isolating(&self) -> bool {
        self.gate.has_seen_suspects()
    }

    pub(super) fn pause_reason(&self, now: Instant) -> Option<String> {
        self.throttle.pause_reason(now)
    }

    /// Starts the jobs that can start. `reserved` of the concurrency is in use elsewhere.
    pub(super) fn advance(&mut self, is_paused: bool, reserved: usize, partitions: &mut Partitions, step: &mut Step) {
        self.update_ready_work(partitions, step);
        if partitions.has_had_isolated() {
            self.advance_isolation(is_paused, partitions, step);
        }
        self.watch_partitions(is_paused, partitions, step.now());
        if self.gate.enter_or_schedule_wake(step) && !is_paused {
            self.start_jobs(reserved, partitions, step);
        }
        if self.queue.running().len() == 0 {
            self.gate.leave();
        }
    }

    /// Makes new records and finished back-offs ready, without starting anything.
    fn update_ready_work(&mut self, partitions: &mut Partitions, step: &mut Step) {
        for partition in partitions.values_mut() {
            partition.queue_due_records(&self.policy.identity, step);
        }
        self.queue.end_finished_backoffs(step);
    }

    fn watch_partitions(&mut self, is_paused: bool, partitions: &mut Partitions, now: Instant) {
        let has_new_success = std::mem::take(&mut self.has_new_success);
        let slow_record_after = self.config.effective_slow_record_after();
        for partition in partitions.values_mut() {
            partition.update_crash_guard(is_paused, has_new_success);
            partition.watch_for_slow_record(slow_record_after, is_paused, now);
        }
    }

    /// Starts retries and then new jobs, as far as the throttle and the concurrency allow.
    fn start_jobs(&mut self, reserved: usize, partitions: &mut Partitions, step: &mut Step) {
        let mut allowance = self.throttle.allowance_or_schedule_wake(step);
        if allowance == 0 {
            return;
        }
        let mut candidates = self.builder.candidates(partitions);
        if let Some(outage) = &mut self.outage {
            // One job at a time spares a dependency that is trying to recover.
            let new_job =
                |partitions: &mut _, step: &mut _| self.builder.next_job(allowance, &mut candidates, partitions, step);
            if self.queue.running().len() == 0
                && let Some(job) = outage.next_job(&mut self.queue, new_job, partitions, step)
            {
                self.start(job, partitions, step);
            }
            return;
        }
        let free_workers = self.concurrency.saturating_sub(self.queue.running().len() + reserved);
        let mut may_have_retries = true;
        for _ in 0..free_workers {
            // A retry needs room for its output just as a new record does.
            let may_start = |job: &Job| {
                candidates.may_start(&partitions[job.records[0].assignment], job.records[0].seq)
                    && partitions.may_retry(job)
            };
            let retry = if may_have_retries { self.queue.pop_ready_where(may_start) } else { None };
            may_have_retries = retry.is_some();
            let Some(job) = retry.or_else(|| self.builder.next_job(allowance, &mut candidates, partitions, step))
            else {
                break;
            };
            allowance = allowance.saturating_sub(job.records.len());
            self.start(job, partitions, step);
            if allowance == 0 {
                allowance = self.throttle.allowance_or_schedule_wake(step);
            }
            if allowance == 0 {
                break;
            }
        }
    }

    fn start(&mut self, job: Job, partitions: &Partitions, step: &mut Step) {
        if job.recover.is_none() {
            self.throttle.on_started(job.records.len(), step.now());
        }
        let id = JobId(step.next_id());
        let mut records = InlineVec::with_capacity(job.records.len());
        let mut is_draining = false;
        for of_one_partition in job.records.chunk_by(|a, b| a.assignment == b.assignment) {
            let partition = &partitions[of_one_partition[0].assignment];
            records.extend(of_one_partition.iter().map(|record| partition.window().record(record.seq).clone()));
            is_draining |= partition.drain_deadline().is_some();
        }
        step.push(Action::RunJob(JobRequest {
            id,
            records,
            attempt: job.attempt,
            is_retry: job.failures > 0 && job.recover.is_none(),
            recover: job.recover.clone(),
        }));
        if is_draining {
            step.push(Action::SignalStop(id));
        }
        self.queue.insert_running(id, job);
    }

    /// Queues a part of a batch that has been split.
    pub(super) fn enqueue(&mut self, mut job: Job, step: &mut Step) {
        let delay = std::mem::take(&mut job.initial_delay);
        self.queue.push_after(delay, job, step);
    }

    /// An error means that the listener has to stop.
    pub(super) fn on_report(
        &mut self,
        report: JobReport,
        partitions: &mut Partitions,
        step: &mut Step,
    ) -> Result<(), Error> {
        let JobReport { id, outputs, sends, transaction, recovered, is_from_journal, successes, status } = report;
        let Some(job) = self.queue.take_running(id) else {
            // The job was cancelled while this report was on its way.
            step.discard(outputs.iter().filter_map(|output| output.hooks).chain(transaction).collect());
            return Ok(());
        };
        for failed in &recovered {
            step.publish(ListenerEvent::Failed(failed.clone()));
        }
        if successes > 0 {
            self.on_successes(successes, partitions);
        }
        let finished = outputs.len();
        store_outputs(&job.records[..finished], outputs, &sends, partitions);

        let is_all_or_nothing = self.config.commits_before_next_job() || job.recover.is_some();
        match status {
            JobStatus::HeldForOutage { cause, index } => self.on_held_inside_batch(job, cause, index, partitions, step),
            JobStatus::Failed { cause, index } if is_all_or_nothing => {
                return self.on_job_failed(job, cause, index, partitions, step);
            }
            JobStatus::Failed { cause, index } if cause.forbids_retry() => {
                return self.on_job_failed(job, cause, index.or(Some(finished)), partitions, step);
            }
            _ if is_all_or_nothing => {
                let first = job.records[0];
                let attached = partitions[first.assignment].attached_mut(first.seq);
                attached.job = Some(Job { recovered, is_from_journal, ..job });
                attached.transaction = transaction;
            }
            status => return self.on_records_returned(id, job, finished, status, partitions, step),
        }
        Ok(())
    }

    /// Deals with the unfinished records of a job whose records are independent of each other.
    fn on_records_returned(
        &mut self,
        id: JobId,
        mut job: Job,
        finished: usize,
        status: JobStatus,
        partitions: &mut Partitions,
        step: &mut Step,
    ) -> Result<(), Error> {
        self.builder.adjust_size(&status, finished, step.now());
        let started = finished + usize::from(matches!(status, JobStatus::Waiting | JobStatus::Failed { .. }));
        let partition = &mut partitions[job.records[0].assignment];
        self.throttle.on_returned(job.records.len() - started);
        for record in job.records.drain(started..) {
            partition.put_back(record.seq);
        }
        job.records.drain(..finished);
        match status {
            JobStatus::Waiting => self.queue.insert_running(id, job),
            JobStatus::Failed { cause, .. } => return self.on_job_failed(job, cause, None, partitions, step),
            JobStatus::Returned { .. } | JobStatus::Contended | JobStatus::HeldForOutage { .. } => {}
        }
        Ok(())
    }

    fn on_successes(&mut self, records: u32, partitions: &mut Partitions) {
        self.has_new_success = true;
        self.policy.outage_guard.add_successes(records);
        // That kind of worker ends the streak at each success, and the failures after its last one must stay counted.
        if self.config.handler_kind != HandlerKind::EachInBatch {
            self.policy.outage_guard.end_streak();
        }
        let Some(outage) = self.outage.take() else { return };
        for partition in partitions.values_mut() {
            partition.set_held_by_outage(false);
        }
        for job in outage.end() {
            self.queue.push_ready(job);
        }
    }

    /// Drops the partition's jobs that are in a back-off or held for an outage. Returns the lowest of their records.
    pub(super) fn drop_waiting_jobs(&mut self, partition: AssignmentId) -> Option<Seq> {
        let held = self.outage.as_mut().map(|outage| outage.remove_held(partition)).unwrap_or_default();
        let records = self.queue.remove_in_backoff(partition).into_iter().chain(held).flat_map(|job| job.records);
        records.filter(|record| record.assignment == partition).map(|record| record.seq).min()
    }

    /// Drops all of the partition's jobs, and cancels those that are running.
    pub(super) fn cancel_jobs(&mut self, partition: AssignmentId, step: &mut Step) {
        self.drop_waiting_jobs(partition);
        for id in self.queue.remove_all(partition) {
            step.push(Action::CancelJob(id));
        }
    }

    #[cfg(test)]
    pub(super) fn assert_invariants(&self, partitions: &Partitions) {
        assert!(self.queue.running().len() <= self.concurrency, "no more jobs run than the concurrency allows");
        let mut seen = std::collections::BTreeSet::new();
        let suspect = self.suspect.iter().filter_map(Suspect::waiting_job);
        let suspect = suspect.filter(|job| partitions.get(job.records[0].assignment).is_some());
        let jobs = self.queue.all().chain(self.outage.iter().flat_map(Outage::held)).chain(suspect);
        for job in jobs.flat_map(|job| [job].into_iter().chain(&job.later_parts)) {
            assert!(!job.records.is_empty(), "a job has a record");
            assert!(job.recover.is_none() || job.records.len() == 1, "a recovery is of one record");
            for &RecordRef { assignment, seq } in &job.records {
                let window = partitions.get(assignment).expect("a job is dropped with its partition").window();
                assert!(window.seqs().contains(&seq), "a job's records have been read and have not committed");
                assert!(!window.has_output(seq), "a record with an output is in no job");
                assert!(seen.insert((assignment, seq)), "a record is in one job at most");
            }
        }
        let is_held = partitions.values().any(|partition| partition.is_held_by_outage());
        assert!(self.outage.is_some() || !is_held, "a partition is held only during an outage");
    }
}

fn store_outputs(
    records: &[RecordRef],
    outputs: InlineVec<RecordOutput>,
    sends: &Arc<Sends>,
    partitions: &mut Partitions,
) {
    let mut outputs = outputs.into_iter();
    for of_one_partition in records.chunk_by(|a, b| a.assignment == b.assignment) {
        let partition = &mut partitions[of_one_partition[0].assignment];
        for (record, RecordOutput { range, bytes, hooks }) in of_one_partition.iter().zip(&mut outputs) {
            let sends = SendRange { sends: Arc::clone(sends), range };
            partition.finish_record(record.seq, BufferedOutput { sends, bytes });
            if hooks.is_some() {
                partition.attached_mut(record.seq).hooks = hooks;
            }
        }
    }
}
