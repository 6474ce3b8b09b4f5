//! The task that does one consumer's I/O. It tells the engine what has happened, and carries out what that decides.
//!
//! It never waits for Kafka, a database or a handler: each such call runs elsewhere, and answers with a [`DriverEvent`].

mod attachments;
mod hooks;
mod monitor;
mod seeks;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::{OptionFuture, join3};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::{self, JoinSet};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use self::attachments::Attachments;
use self::hooks::HookRunner;
use self::monitor::Monitor;
use super::cluster::{GroupMember, ListenerProducer, ReadFn, recovery_topics};
use super::config::Order;
use super::consumer_spec::ConsumerSpec;
use super::control::{ControlChannel, DesiredState};
use super::driver_event::{DriverEvent, DriverSender, SeekRequest};
use super::engine::{Action, AssignmentId, CommitRequest, Engine, JobStatus, MoveId, Now};
use super::event::ListenerEvent;
use super::health::DriverHealth;
use super::status::Status;
use super::telemetry::EventPublisher;
use super::worker::{WorkerContext, WorkerPool};
use crate::clock;
use crate::config::Subscription;
use crate::error::Error;
use crate::group::GroupEvent;
use crate::outcome::Outcome;
use crate::record::TopicPartition;
use crate::transaction::{commit_span, traced_commit};

/// The consumer is polled at least this often, whatever handlers do, so it never exceeds `max.poll.interval.ms`.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Leaving the group gets this long even if finishing the work has used up the `stop_timeout`. Otherwise the partitions
/// would have no owner until the session timed out.
const LEAVE_GROUP_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a stop waits for the database to say whether the journal is ahead of the committed offsets.
const JOURNAL_REPORT_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Driver {
    engine: Engine,
    context: Arc<WorkerContext>,
    member: Box<dyn GroupMember>,
    next_poll: Instant,
    readers: HashMap<AssignmentId, OpenReader>,
    seeks: HashMap<MoveId, SeekRequest>,
    workers: WorkerPool,
    attachments: Attachments,
    hooks: HookRunner,
    monitor: Monitor,
    publisher: EventPublisher,
    sender: DriverSender,
    receiver: UnboundedReceiver<DriverEvent>,
}

struct OpenReader {
    read: ReadFn,
    /// False from a read that returned nothing until the next `DriverEvent::Readable`.
    may_have_records: bool,
}

fn now() -> Now {
    Now { instant: Instant::now().into_std(), unix_millis: clock::unix_millis() }
}

impl Driver {
    /// `partition_count` is the number of partitions in the subscribed topics, among which the consumer divides its memory.
    pub(super) async fn join_group(spec: ConsumerSpec, partition_count: usize) -> Result<Self, Error> {
        let (sender, receiver) = DriverSender::channel();
        let cluster = Arc::clone(&spec.cluster);
        let handler = Arc::clone(&spec.handler);
        let ConsumerSpec { config, producers, policy, throttle, meter, journal, .. } = spec;
        let config = Arc::new(config);
        let concurrency = config.effective_concurrency(producers.settings());
        let producer = ListenerProducer::new(&producers)?;
        let context = WorkerContext::new(Arc::clone(&config), producers, producer, policy, meter, journal);
        let context = Arc::new(context);

        let waker = sender.clone();
        let wake = Box::new(move || waker.send(DriverEvent::GroupEventReady));
        let member = cluster.join_group(Arc::clone(&config), partition_count, wake).await?;
        // Hooks keep the order of their records as far as handlers do.
        let hook_concurrency = if config.order == Order::Key { concurrency } else { 1 };
        Ok(Self {
            member,
            next_poll: Instant::now(),
            readers: HashMap::default(),
            seeks: HashMap::default(),
            workers: WorkerPool::new(handler, Arc::clone(&context), sender.clone()),
            attachments: Attachments::default(),
            hooks: HookRunner::new(hook_concurrency, context.handler_deadline),
            monitor: Monitor::new(Arc::clone(&context.meter), now().instant),
            publisher: EventPublisher::new(Arc::clone(&context.meter), config.observers.clone()),
            engine: Engine::new(config, Arc::clone(&context.policy), throttle, concurrency, now()),
            context,
            sender,
            receiver,
        })
    }

    pub(super) fn health(&self) -> Arc<DriverHealth> {
        Arc::clone(self.monitor.health())
    }

    pub(super) fn sender(&self) -> DriverSender {
        self.sender.clone()
    }

    pub(super) async fn run(mut self, mut control: ControlChannel) {
        let mut journal_pruner = JoinSet::new();
        if let Some(journal) = &self.context.journal {
            journal_pruner.spawn(Arc::clone(journal).keep_pruning());
        }
        let (result, stop_deadline) = self.run_until_stopped(&mut control).await;
        self.monitor.health().expect_next_report_within(self.context.config.stop_timeout);
        journal_pruner.shutdown().await;
        let publisher = self.shut_down(stop_deadline).await;
        control.set_status(Status::Stopped(result.err()), |status| publisher.publish(&ListenerEvent::Status(status)));
    }

    /// Returns how the listener ended, and the end of its `stop_timeout`.
    async fn run_until_stopped(&mut self, control: &mut ControlChannel) -> (Result<(), Error>, Instant) {
        let mut stop_deadline = None;
        let mut timer = pin!(sleep_until(Instant::now()));
        let mut woken_by = None;
        loop {
            let now = now();
            self.engine.set_time(now);
            while let Some(event) = woken_by.take().or_else(|| self.receiver.try_recv().ok()) {
                self.on_event(event, now);
            }
            match control.desired_state() {
                DesiredState::Stopped => self.engine.stop(None),
                state => self.engine.set_paused(state == DesiredState::Paused),
            }
            if let Some(paused) = control.changed_paused_partitions() {
                let suffix = self.context.policy.identity.chain_suffix.as_deref().unwrap_or_default();
                self.engine.set_paused_partitions(paused.with_retry_topics(suffix));
            }
            self.poll_group(now);
            self.read_partitions();
            let (actions, engine_wake_at) = self.engine.advance();
            for action in actions {
                if let Action::Publish(event) = &action {
                    control.update_assignment(event);
                }
                self.perform(action);
            }

            let status = self.engine.status();
            if matches!(status, Status::Stopping) {
                stop_deadline.get_or_insert_with(|| Instant::now() + self.context.config.stop_timeout);
            }
            if let Some(partitions) = self.monitor.update(&self.engine, &status, now.instant) {
                self.spawn_request(self.member.snapshot(partitions), DriverEvent::Snapshot);
            }
            control.set_status(status, |status| self.publisher.publish(&ListenerEvent::Status(status)));
            if let Some(result) = self.engine.final_result() {
                return (result, stop_deadline.unwrap_or_else(Instant::now));
            }

            if self.engine.fetchable().any(|id| self.readers.get(&id).is_some_and(|reader| reader.may_have_records)) {
                task::yield_now().await;
                continue;
            }
            let own_wake_at = self.next_poll.min(self.monitor.next_update().into());
            let wake_at = engine_wake_at.map_or(own_wake_at, |at| own_wake_at.min(at.into()));
            if timer.deadline() != wake_at {
                timer.as_mut().reset(wake_at);
            }
            tokio::select! {
                event = self.receiver.recv() => woken_by = event,
                () = control.changed() => {}
                () = &mut timer => {}
            }
        }
    }

    fn on_event(&mut self, event: DriverEvent, now: Now) {
        match event {
            DriverEvent::GroupEventReady => self.next_poll = now.instant.into(),
            DriverEvent::Readable(id) => {
                if let Some(reader) = self.readers.get_mut(&id) {
                    reader.may_have_records = true;
                }
            }
            DriverEvent::JobReport(report) => {
                if !matches!(report.status, JobStatus::Waiting) {
                    self.workers.on_job_finished(report.id);
                }
                self.engine.on_job_report(self.attachments.replace_with_ids(report));
            }
            DriverEvent::CommitFinished { id, hooks, result } => {
                // Without transactions, some sends of a failed commit may be visible all the same.
                let is_transactional = self.context.producers.settings().prefix.is_some();
                if is_transactional && result.as_ref().is_err_and(|it| it.error.outcome() == Outcome::Aborted) {
                    self.attachments.on_commit_aborted(&hooks);
                }
                self.engine.on_commit_result(id, result);
            }
            DriverEvent::HooksFinished => self.engine.on_hooks_finished(),
            DriverEvent::RebalanceCompleted(result) => self.engine.on_rebalance_completed(result),
            DriverEvent::SeekFinished(result) => self.engine.on_seek_result(result),
            DriverEvent::Snapshot(mut snapshot) => {
                self.monitor.on_snapshot(std::mem::take(&mut snapshot.end_offsets), &self.engine, now.instant);
                self.engine.on_snapshot(snapshot);
            }
            DriverEvent::CheckSeek(request) => self.check_seek(request),
            DriverEvent::Seek(request) => self.on_seek_requested(request),
            DriverEvent::MoveFinished(moves) => self.on_move_finished(moves),
        }
    }

    fn poll_group(&mut self, now: Now) {
        if self.next_poll > now.instant.into() {
            return;
        }
        self.next_poll = (now.instant + POLL_INTERVAL).into();
        while let Some(event) = self.member.poll() {
            if let GroupEvent::Assigned(partitions) = &event
                && let Err(error) = self.check_matched_topics(partitions)
            {
                self.engine.stop(Some(error));
            }
            // The client would return a fatal error from every poll.
            let is_fatal = matches!(event, GroupEvent::Fatal(_));
            self.engine.on_group_event(event);
            if is_fatal {
                break;
            }
        }
    }

    /// A pattern can match a topic that was created after the start-up check, and also match its dead-letter topic.
    fn check_matched_topics(&self, partitions: &[TopicPartition]) -> Result<(), Error> {
        let config = &self.context.config;
        if let pattern @ Subscription::Pattern(_) = &config.consumer.subscription {
            for partition in partitions {
                recovery_topics(pattern, partition.topic(), &*config.recoverer)?;
            }
        }
        Ok(())
    }

    /// Reads each partition once, so that a busy one cannot keep the others, or a commit, waiting.
    fn read_partitions(&mut self) {
        for id in self.engine.fetchable().collect::<Vec<_>>() {
            let Some(reader) = self.readers.get_mut(&id).filter(|reader| reader.may_have_records) else { continue };
            match (reader.read)() {
                Some(fetched) => self.engine.on_fetched(id, fetched),
                None => reader.may_have_records = false,
            }
        }
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::CompleteRebalance => {
                self.spawn_request(self.member.complete_rebalance(), DriverEvent::RebalanceCompleted);
            }
            Action::SeekToCommitted(partitions) => {
                self.spawn_request(self.member.seek_to_committed(partitions), DriverEvent::SeekFinished);
            }
            Action::MoveOffsets(id) => self.move_offsets(id),
            Action::CancelMove(id) => self.cancel_move(id),
            Action::StartReading(id, partition) => self.start_reading(id, partition),
            Action::StopReading(id) => {
                self.readers.remove(&id);
            }
            Action::RunJob(request) => {
                if request.is_retry {
                    self.context.meter.retried();
                }
                self.workers.start(request);
            }
            Action::CancelJob(id) => self.workers.cancel(id),
            Action::SignalStop(id) => self.workers.signal_stop(id),
            Action::Commit(request) => self.commit(request),
            Action::RunHooks(ids, completion) => {
                let sender = self.sender.clone();
                let hooks = self.attachments.take_completed(&ids, &completion);
                self.hooks.spawn(hooks, move || sender.send(DriverEvent::HooksFinished));
            }
            Action::Discard(ids) => self.hooks.spawn_discarded(self.attachments.take(&ids)),
            Action::Publish(event) => {
                if let Some(journal) = &self.context.journal
                    && let ListenerEvent::Revoked(partitions) | ListenerEvent::Lost(partitions) = &event
                {
                    journal.on_partitions_released(partitions);
                }
                self.publisher.publish(&event);
            }
        }
    }

    fn start_reading(&mut self, id: AssignmentId, partition: TopicPartition) {
        // The partition's last owner may have written journal entries that this listener has not seen.
        if let Some(journal) = &self.context.journal {
            journal.invalidate(&partition);
        }
        let waker = self.sender.clone();
        match self.member.open_reader(partition, Box::new(move || waker.send(DriverEvent::Readable(id)))) {
            Ok(read) => {
                self.readers.insert(id, OpenReader { read, may_have_records: true });
            }
            Err(error) => self.engine.stop_without_committing(error),
        }
    }

    /// The consumer supplies the offsets with its group metadata, and the producer commits them with the sends (KIP-447).
    fn commit(&mut self, request: CommitRequest) {
        let CommitRequest { id, sends, transaction, hooks, inputs, offsets, crash_marks } = request;
        let journal_offsets = self.context.journal.clone().map(|journal| (journal, offsets.clone()));
        let meter = Arc::clone(&self.context.meter);
        let transaction = transaction.and_then(|id| self.attachments.take_transaction(id));
        self.attachments.on_commit_started(&hooks);
        let offsets = self.member.offsets_to_commit(offsets, &crash_marks);
        let commit = self.context.producer.commit(sends, offsets, transaction);
        self.spawn_request(traced_commit(commit_span(Some((meter.group(), inputs))), commit), move |result| {
            meter.committed(if result.is_ok() { inputs } else { 0 });
            match journal_offsets {
                Some((journal, offsets)) if result.is_ok() => journal.on_committed(offsets),
                Some((journal, offsets)) => offsets.iter().for_each(|(partition, _)| journal.invalidate(partition)),
                None => {}
            }
            DriverEvent::CommitFinished { id, hooks, result }
        });
    }

    /// Runs `request` in a task of its own, which outlives the driver: a commit that has begun must run to its end.
    fn spawn_request<T>(
        &self,
        request: impl Future<Output = T> + Send + 'static,
        to_event: impl FnOnce(T) -> DriverEvent + Send + 'static,
    ) {
        let sender = self.sender.clone();
        tokio::spawn(async move { sender.send(to_event(request.await)) });
    }

    /// When this returns, no handler or hook is running. Kafka is waited for only until `deadline`, and whatever it has
    /// not finished by then goes on in the background.
    async fn shut_down(mut self, deadline: Instant) -> EventPublisher {
        self.workers.shutdown().await;
        // Reports that the engine has not seen hold hooks that have to run, and transactions that have to be aborted.
        while let Ok(event) = self.receiver.try_recv() {
            if let DriverEvent::JobReport(report) = event {
                self.attachments.replace_with_ids(report);
            }
        }
        self.hooks.spawn_discarded(self.attachments.take_all());
        self.hooks.shutdown(deadline).await;

        let Self { member, publisher, context, .. } = self;
        if let Some(journal) = &context.journal {
            // This comes before leaving the group, or the entries of the partitions' next owner would be counted too.
            let _ =
                timeout(JOURNAL_REPORT_TIMEOUT, journal.report_uncommitted_entries(|event| publisher.publish(event)))
                    .await;
        }
        // With an up-to-date floor, the journal notices if an operator now moves the offsets back, however little.
        let pruning = OptionFuture::from(context.journal.as_ref().map(|journal| journal.prune()));
        context.dedicated_transactions.close();
        let closing = join3(context.dedicated_transactions.wait(), member.close(), pruning);
        let _ = timeout_at(deadline.max(Instant::now() + LEAVE_GROUP_TIMEOUT), closing).await;
        publisher
    }
}
