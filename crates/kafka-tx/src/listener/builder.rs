//! The public methods that configure a listener and give it a handler.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::cluster::Cluster;
use super::config::{Batching, HandlerKind, ListenerConfig, Order, RetryGroups, check_conflicts};
use super::consumer_spec::ListenerSpec;
use super::event::{Filter, Interceptor, ListenerEvent};
use super::handle::Listener;
#[cfg(feature = "tower")]
use super::handler::HandlerService;
use super::handler::{
    BatchHandler, BoxedHandler, Call, Function, Handler, HandlerAsRecoverer, Layered, Middleware, RecoveryHandler,
    Requirements,
};
use super::worker::{self, ErasedHandler};
use crate::backoff::Backoff;
use crate::config::{CommitMode, GroupProtocol, OffsetReset};
use crate::error::{BoxError, Error};
use crate::producer::ProducerPool;
use crate::record::Record;
use crate::recovery::{AfterRollback, DeclaredError, Recoverer, RetryTopics, Severity};
use crate::transaction::{Journal, Resource};

/// The settings of a listener, from [`Kafka::listener`](crate::Kafka::listener). They are checked when it starts.
#[derive(Clone)]
#[must_use = "give it a handler with `run`"]
pub struct ListenerBuilder<S = ()> {
    config: ListenerConfig,
    producers: ProducerPool,
    cluster: Arc<dyn Cluster>,
    dead_letter_handler: Option<Arc<dyn ErasedHandler>>,
    middleware: Vec<Middleware>,
    requirements: Requirements,
    state: S,
}

impl ListenerBuilder {
    pub(crate) fn new(config: ListenerConfig, producers: ProducerPool, cluster: Arc<dyn Cluster>) -> Self {
        Self {
            config,
            producers,
            cluster,
            dead_letter_handler: None,
            middleware: Vec::new(),
            requirements: Requirements::default(),
            state: (),
        }
    }
}

/// The state of a builder that has been given none. This is a trait only for the sake of the compiler's message.
#[diagnostic::on_unimplemented(
    message = "this listener has a state already, of type `{Self}`",
    note = "a listener has one state: put both values in a struct, and implement `kafka_tx::extract::FromRef` for each \
            part that a handler takes as `State<T>`"
)]
#[allow(unreachable_pub, reason = "it is in a public bound, and cannot be named")]
pub trait NoState {}

#[diagnostic::do_not_recommend]
impl NoState for () {}

/// # Handlers
impl<S: Clone + Send + Sync + 'static> ListenerBuilder<S> {
    fn with(mut self, change: impl FnOnce(&mut ListenerConfig)) -> Self {
        change(&mut self.config);
        self
    }

    /// `erase` hides the handler's type without slowing its calls down. With middleware, each call is boxed anyway.
    fn build<H: Function<Args, S, Shape>, Args: 'static, Shape: 'static>(
        mut self,
        kind: HandlerKind,
        handler: H,
        erase: fn(H, S) -> Arc<dyn ErasedHandler>,
    ) -> Listener {
        handler.add_requirements(&mut self.requirements);
        self.config.handler_kind = kind;
        if kind != HandlerKind::Record {
            self.config.batching = Some(self.config.effective_batching());
        }
        let checked = self.check();
        let Self { config, producers, cluster, dead_letter_handler, middleware, state, .. } = self;
        let handler = if middleware.is_empty() {
            erase(handler, state)
        } else {
            let handler = BoxedHandler::new(handler).with_state(state);
            worker::layered_handler(kind, Layered { handler, middleware: middleware.into() })
        };
        let spec = ListenerSpec { config, producers, cluster, handler, dead_letter_handler };
        Listener(checked.map(|()| vec![spec]))
    }

    fn check(&self) -> Result<(), Error> {
        self.config.check_values()?;
        check_conflicts(&self.config, self.producers.settings())?;
        let given = Vec::from_iter(self.config.all_resources().iter().map(|it| (&**it as &dyn Any).type_id()));
        if let Some(missing) = self.requirements.resources.iter().find(|it| !given.contains(&it.id)) {
            let name = missing.name;
            let fix = "give one to the listener's `journal` or `resource`";
            return Err(Error::config(format!(
                "a handler takes the connection of a `{name}`, but there is none: {fix}"
            )));
        }
        self.requirements.error.clone().map_or(Ok(()), Err)
    }

    /// What handlers get as [`State`](crate::State). It is cloned for each call, so put anything large in an `Arc`.
    ///
    /// Call it once, before [`dead_letter_handler`](Self::dead_letter_handler) and [`recover_with`](Self::recover_with).
    pub fn state<T: Clone + Send + Sync + 'static>(self, state: T) -> ListenerBuilder<T>
    where
        S: NoState,
    {
        let Self { config, producers, cluster, dead_letter_handler, middleware, requirements, state: _ } = self;
        ListenerBuilder { config, producers, cluster, dead_letter_handler, middleware, requirements, state }
    }

    /// Calls `handler` for each record.
    pub fn run<Args: 'static>(self, handler: impl Handler<Args, S>) -> Listener {
        self.build(HandlerKind::Record, handler, worker::record_handler)
    }

    /// Calls `handler` for each [`Batch`](crate::Batch). A partition's next batch starts when its last has committed.
    ///
    /// A batch that fails is retried whole. When its attempts are used up, the bad records are found, by the index that
    /// the handler [names](crate::Failure::at) or else by splitting the batch, and only they are recovered.
    pub fn run_batch<Args: 'static>(self, handler: impl BatchHandler<Args, S>) -> Listener {
        self.build(HandlerKind::Batch, handler, worker::batch_handler)
    }

    /// Calls `handler` for each record of a batch, and commits the batch as one: Spring's batch-to-record adapter.
    ///
    /// A record that fails loses its sends and goes to the recoverer at once, and the rest go on. A
    /// [transient](Severity::Transient) error instead fails the whole batch, which is tried again.
    pub fn run_each_in_batch<Args: 'static>(self, handler: impl Handler<Args, S>) -> Listener {
        self.build(HandlerKind::EachInBatch, handler, worker::each_in_batch_handler)
    }

    /// Calls `handler` for each of this group's dead letters. [`retry_groups`](Self::retry_groups) says in which group.
    ///
    /// If it keeps failing on a letter, that partition stalls and the letter is tried again, until it succeeds or
    /// `kafka-tx skip` passes it over. [`Letter`](crate::Letter) reads why a record failed.
    pub fn dead_letter_handler<Args: 'static>(mut self, handler: impl Handler<Args, S>) -> Self {
        handler.add_requirements(&mut self.requirements);
        self.dead_letter_handler = Some(worker::record_handler(handler, self.state.clone()));
        self.with(|config| config.has_dead_letter_handler = true)
    }

    /// Runs `middleware` around each call of the handler. The first that is added is the outermost.
    ///
    /// It runs inside the attempt: in its transaction, and within the [`handler_deadline`](Self::handler_deadline). Its
    /// error counts as the handler's would. If it returns `Ok` without [running](Call::run) the call, the record is passed
    /// over. It cannot turn the handler's failure into a success, which would commit half of the handler's work.
    ///
    /// ```
    /// use kafka_tx::{Call, ListenerBuilder};
    /// use tracing::Instrument;
    ///
    /// fn with_topic_span(listener: ListenerBuilder) -> ListenerBuilder {
    ///     listener.around(|call: Call| {
    ///         let span = tracing::info_span!("record", topic = call.record().topic());
    ///         call.run().instrument(span)
    ///     })
    /// }
    /// ```
    pub fn around<F, E>(mut self, middleware: impl Fn(Call) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Into<BoxError> + 'static,
    {
        self.middleware.push(Middleware::from_fn(middleware));
        self
    }

    /// Like [`around`](Self::around), for a tower layer. It is applied once, so a limit covers the retry topics too.
    #[cfg(feature = "tower")]
    pub fn layer<L>(mut self, layer: L) -> Self
    where
        L: tower_layer::Layer<HandlerService>,
        L::Service: tower_service::Service<Call, Response = (), Error: Into<BoxError> + 'static, Future: Send>,
        L::Service: Send + 'static,
    {
        self.middleware.push(Middleware::from_service(layer.layer(HandlerService)));
        self
    }

    /// Passes over the records for which `keep` is false. Their offsets commit as usual.
    pub fn filter(self, keep: impl Fn(&Record) -> bool + Send + Sync + 'static) -> Self {
        self.interceptor(Filter(keep))
    }

    /// Adds an interceptor. They and the filters are asked in the order in which they were added.
    pub fn interceptor(self, interceptor: impl Interceptor) -> Self {
        self.with(|config| config.interceptors.push(Arc::new(interceptor)))
    }
}

/// # Order and commits
impl<S: Clone + Send + Sync + 'static> ListenerBuilder<S> {
    /// Which records are handled one after another. The default is [`Order::Partition`].
    pub fn order(self, order: Order) -> Self {
        self.with(|config| config.order = order)
    }

    /// The most handler calls at once. The default is 64. With [`CommitMode::Alone`] it is 4, or half of a `max_cache`
    /// that has been set.
    ///
    /// Each retry topic, and the dead-letter handler, has that many again. A listener with a database runs no more than
    /// that [has transactions for](Resource::max_transactions).
    pub fn concurrency(self, calls: usize) -> Self {
        self.with(|config| config.concurrency = Some(calls))
    }

    /// With [`Order::Key`], lets records without a key be handled at the same time. Off by default, when those of one
    /// partition are handled one after another. Their outputs keep their order either way.
    pub fn keyless_in_any_order(self, any_order: bool) -> Self {
        self.with(|config| config.keyless_in_any_order = any_order)
    }

    /// The most records that this instance starts in a second, evenly spaced. It can be a fraction. By default there is no limit.
    ///
    /// Every attempt counts, on the retry topics too, and so does a record that a filter passes over. A batch starts whole,
    /// and the next one waits accordingly. A waiting record holds no transaction and no database connection.
    pub fn rate_limit(self, records_per_second: impl Into<f64>) -> Self {
        self.with(|config| config.rate_limit = Some(records_per_second.into()))
    }

    /// Whether records share transactions. The default is [`CommitMode::Grouped`].
    pub fn commit_mode(self, mode: CommitMode) -> Self {
        self.with(|config| config.commit_mode = Some(mode))
    }

    /// How batches are made up for [`run_batch`](Self::run_batch) and [`run_each_in_batch`](Self::run_each_in_batch).
    pub fn batching(self, batching: Batching) -> Self {
        self.with(|config| config.batching = Some(batching))
    }
}

/// # Databases
impl<S: Clone + Send + Sync + 'static> ListenerBuilder<S> {
    /// Runs each handler and recoverer call in a transaction of `journal`, so that its work there takes effect
    /// **exactly once**, like its sends and the offset.
    ///
    /// That transaction also stores what was sent. If the record comes again, the handler is skipped and the stored
    /// sends are replayed. So once it has committed, an output that the broker refuses stalls its partition. Sends do
    /// not stream even with [`CommitMode::Alone`], and a batch is of one partition.
    pub fn journal(self, journal: impl Journal) -> Self {
        self.with(|config| config.journal = Some(Arc::new(journal)))
    }

    /// Lets many records of a [`run`](Self::run) handler share one transaction of the [`journal`](Self::journal), which is
    /// several times as fast. Each record is still all or nothing. Off by default, because `SET LOCAL`, `now()`, temporary
    /// tables and locks then span records.
    ///
    /// A transaction takes the records that are ready, up to 256 and for up to 50 ms, and never waits for more. If one
    /// fails, the transaction is rolled back with its sends and hooks, and its records run again without using up an
    /// attempt. So the handler can be called more than once for a record that never fails.
    pub fn shared_database_commits(self, share: bool) -> Self {
        self.with(|config| config.shares_database_commits = share)
    }

    /// How many records of a partition may have their rows in the [`journal`](Self::journal)'s database before the
    /// group's offset has passed them. The default is 1,000. A batch is ahead by one batch at most.
    ///
    /// A consumer without the journal that takes over would write those rows again. A lower limit slows the listener
    /// down, and under [`Order::Key`] lets fewer records go past one that is being retried.
    pub fn max_journal_lead(self, records: u32) -> Self {
        self.with(|config| config.max_journal_lead = records)
    }

    /// Runs each handler and recoverer call in a transaction of `resource`, which commits just before Kafka's, as in
    /// Spring. This makes [`CommitMode::Alone`] the default.
    ///
    /// **If Kafka's commit then fails, the work in the resource is done again.** A [`journal`](Self::journal) prevents
    /// that, and is faster.
    pub fn resource(self, resource: impl Resource) -> Self {
        self.with(|config| config.resources.push(Arc::new(resource)))
    }
}

/// # Failures
impl<S: Clone + Send + Sync + 'static> ListenerBuilder<S> {
    /// How often a record is tried in place, the first time included. The default is 4.
    ///
    /// With `retry_topics` it is 1, and applies on each topic.
    pub fn max_attempts(self, attempts: u32) -> Self {
        self.with(|config| config.max_attempts = Some(attempts))
    }

    /// The waits between attempts, and while a recoverer fails or a topic cannot be written.
    pub fn backoff(self, backoff: Backoff) -> Self {
        self.with(|config| config.backoff = backoff)
    }

    /// Decides about each failed attempt, in place of `max_attempts` and `backoff`.
    pub fn after_rollback(self, policy: impl AfterRollback) -> Self {
        self.with(|config| config.after_rollback = Some(Arc::new(policy)))
    }

    /// Treats an error with an `E` anywhere among its sources as [permanent](crate::Failure::permanent).
    pub fn permanent<E: std::error::Error + 'static>(self) -> Self {
        self.with(|config| config.declared_errors.push(DeclaredError::of::<E>(Severity::Permanent)))
    }

    /// Treats an error with an `E` anywhere among its sources as [transient](crate::Failure::transient).
    pub fn transient<E: std::error::Error + 'static>(self) -> Self {
        self.with(|config| config.declared_errors.push(DeclaredError::of::<E>(Severity::Transient)))
    }

    /// Cancels a call that takes this long, which is a failed attempt.
    ///
    /// The default is 60 s, or nine tenths of `transaction_timeout` with [`CommitMode::Alone`].
    pub fn handler_deadline(self, deadline: Duration) -> Self {
        self.with(|config| config.handler_deadline = Some(deadline))
    }

    /// Once more than this many different records in a row have failed with unmarked errors, takes it for an outage of
    /// something that the handler depends on. The default is 10, and `None` turns the guard off.
    ///
    /// Until a record succeeds, the listener then runs one at a time and gives up on them ever more slowly: on the next
    /// after 20 s, on 50 within five minutes, and on fewer than 200 in a day.
    pub fn outage_guard(self, records: impl Into<Option<u32>>) -> Self {
        self.with(|config| config.outage_limit = records.into())
    }

    /// Gives up on no record at all during an [outage](Self::outage_guard). Off by default, because a run of records that
    /// really are bad then holds the listener up for ever.
    pub fn stall_on_outage(self, stall: bool) -> Self {
        self.with(|config| config.stall_on_outage = stall)
    }

    /// Gives a record to the recoverer once the process has died this many times in a row while that record alone was
    /// running, as from an abort, a stack overflow or a lack of memory. The default is 3, and `None` turns the guard off.
    ///
    /// It takes up to three earlier crashes to single the record out. The guard keeps its count in the metadata of the
    /// group's offsets, which costs one transaction before a partition's first record, and nothing from then on.
    pub fn crash_guard(self, crashes: impl Into<Option<u32>>) -> Self {
        self.with(|config| config.crash_limit = crashes.into())
    }

    /// Passes over a letter that the [`dead_letter_handler`](Self::dead_letter_handler) has used up its attempts on. It is
    /// logged, and stays in its topic. Off by default, when its partition waits.
    pub fn skip_failed_dead_letters(self, skip: bool) -> Self {
        self.with(|config| config.skip_failed_dead_letters = skip)
    }

    /// What becomes of a record that is given up on. The default is [`DeadLetters`](crate::DeadLetters).
    pub fn recoverer(self, recoverer: impl Recoverer) -> Self {
        self.with(|config| config.recoverer = Arc::new(recoverer))
    }

    /// Like [`recoverer`](Self::recoverer), for a function that also takes the [`State`](crate::State) or the database's
    /// connection. Its work in a [`journal`](Self::journal) takes effect exactly once.
    pub fn recover_with<Args: 'static>(mut self, handler: impl RecoveryHandler<Args, S>) -> Self {
        handler.add_requirements(&mut self.requirements);
        let handler = BoxedHandler::new(handler).with_state(self.state.clone());
        self.recoverer(HandlerAsRecoverer(handler))
    }

    /// Retries a failed record through topics of its own before it goes to the recoverer. `None` undoes a loaded
    /// setting.
    pub fn retry_topics(self, chain: impl Into<Option<RetryTopics>>) -> Self {
        self.with(|config| config.retry_topics = chain.into())
    }

    /// Chooses the consumer groups for the retry topics and the dead-letter handler.
    ///
    /// Without this, the listener joins the group that has offsets or members in each topic, whether Spring or this
    /// library left them. If both kinds have, it does not start until this chooses. If neither has, it takes
    /// [`Main`](RetryGroups::Main) for the group in `spring.kafka.consumer.group-id`, and
    /// [`Suffixed`](RetryGroups::Suffixed) for any other.
    ///
    /// Records that the other kind of group has finished are passed over. The listener does not start while that group
    /// still has members that read the topic.
    pub fn retry_groups(self, groups: RetryGroups) -> Self {
        self.with(|config| config.retry_groups = Some(groups))
    }

    /// Takes over the retry records, dead letters and replays of a group that this one has replaced. It can be repeated.
    ///
    /// What that group has finished in the retry and dead-letter topics is passed over, and the listener does not start
    /// while it still reads them. Its offsets in the main topics are not used: copy those when you rename a group.
    pub fn former_group(self, group: impl Into<String>) -> Self {
        self.with(|config| config.former_groups.push(group.into()))
    }

    /// Creates missing dead-letter and retry topics at start-up, with their main topic's partition count and replication
    /// factor, or the broker's default factor if that is higher. Off by default, when a missing one is an error.
    pub fn create_topics(self, create: bool) -> Self {
        self.with(|config| config.create_topics = create)
    }

    /// Adds Spring's `kafka_deliveryAttempt` header to each record, and so to its dead letter. Off by default.
    pub fn delivery_attempt_header(self, add: bool) -> Self {
        self.with(|config| config.delivery_attempt_header = add)
    }
}

/// # The group, and the listener's life
impl<S: Clone + Send + Sync + 'static> ListenerBuilder<S> {
    /// How the group shares out partitions. The default is [`GroupProtocol::Eager`].
    pub fn group_protocol(self, protocol: GroupProtocol) -> Self {
        self.with(|config| config.consumer.protocol = protocol)
    }

    /// Where a new group starts. The default is [`OffsetReset::Earliest`].
    pub fn offset_reset(self, reset: OffsetReset) -> Self {
        self.with(|config| config.consumer.reset = reset)
    }

    /// Stalls a partition whose next records were deleted before they were read, until someone moves the group's offset.
    ///
    /// Off by default: the listener logs an error, gives [`ListenerEvent::RecordsDeleted`] and goes on from the oldest
    /// record that is left.
    pub fn stall_on_deleted_records(self, stall: bool) -> Self {
        self.with(|config| config.stall_on_deleted_records = stall)
    }

    /// How long the group waits for a silent member before it moves its partitions. The default is 45 s, or 20 s with a
    /// [`unique_prefix`](crate::KafkaBuilder::unique_prefix).
    pub fn session_timeout(self, timeout: Duration) -> Self {
        self.with(|config| config.consumer.session_timeout = Some(timeout))
    }

    /// Joins under a fixed id, which must be this instance's alone. A restart within the session time-out then gets
    /// its partitions back at once, with no rebalance. Under [`GroupProtocol::Consumer`] that takes a clean stop:
    /// after a kill, the successor waits for the broker's session time-out.
    pub fn static_member(self, instance_id: impl Into<String>) -> Self {
        self.with(|config| config.consumer.instance_id = Some(instance_id.into()))
    }

    /// Sets a librdkafka property on the consumer. See [`KafkaBuilder::property`](crate::KafkaBuilder::property).
    pub fn property(self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.with(|config| config.consumer.properties.set(name, value))
    }

    /// Calls `observer` for each [`ListenerEvent`]. The listener waits for it, so keep it short.
    pub fn on_event(self, observer: impl Fn(&ListenerEvent) + Send + Sync + 'static) -> Self {
        self.with(|config| config.observers.push(Arc::new(observer)))
    }

    /// Gives [`ListenerEvent::Idle`] whenever this long has passed with no record. Off by default.
    pub fn idle_after(self, period: impl Into<Option<Duration>>) -> Self {
        self.with(|it| it.idle_after = period.into())
    }

    /// Reports a record that has held its partition up for this long as a [stall](crate::StallKind::SlowRecord), with its
    /// offset. The default is 60 s, or the `handler_deadline` if that is longer.
    pub fn slow_record_after(self, period: Duration) -> Self {
        self.with(|config| config.slow_record_after = Some(period))
    }

    /// Stops with [`Fenced`](crate::ErrorKind::Fenced), rather than start again from the group's offsets.
    pub fn stop_when_fenced(self, stop: bool) -> Self {
        self.with(|config| config.stop_when_fenced = stop)
    }

    /// How long a stop waits for running handlers and their commit. The default is 10 s.
    pub fn stop_timeout(self, timeout: Duration) -> Self {
        self.with(|config| config.stop_timeout = timeout)
    }
}

impl<S> fmt::Debug for ListenerBuilder<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ListenerBuilder").field("config", &self.config).finish_non_exhaustive()
    }
}
