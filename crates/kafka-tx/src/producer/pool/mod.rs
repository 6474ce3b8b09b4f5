//! The transactional producers under one prefix.

mod close;
mod lease;
mod slots;
mod state;
mod sweep;

use std::collections::HashSet;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, timeout, timeout_at};

pub(crate) use self::lease::Lease;
use self::lease::{Held, HeldSlot};
use self::state::{Idle, Opened, State};
pub(crate) use self::sweep::may_sweep;
use super::backend::{Health, SetAside};
use super::context::ProducerContext;
use super::meter::PoolMeter;
use crate::config::unique_prefix::{GROUPED_IDS, GROUPED_TIMEOUT};
use crate::config::{PoolSize, check_name};
use crate::error::{Error, ErrorKind};

/// The check of markers is hurried when a producer that is this many checkouts away still waits for it.
const HURRY_TURNS: usize = 3;
/// The wait before an id that is set aside is tried again, when the pool has no other.
const SET_ASIDE_BACKOFF: Duration = Duration::from_millis(250);

pub(crate) struct Pool {
    pub(crate) context: Arc<ProducerContext>,
    meter: PoolMeter,
    prefix: String,
    naming: Naming,
    limit: Option<usize>,
    transaction_timeout: Duration,
    /// Under a unique prefix, the ids for grouped transactions. Those run no user code, so their time-out can be short.
    grouped_ids: Option<Arc<Pool>>,
    are_grouped_commits_slow: AtomicBool,
    /// One for each transaction that may be open at once, handed out in order of asking.
    permits: Arc<Semaphore>,
    state: Mutex<State>,
    /// A producer has become idle, or a place free.
    changed: Notify,
    /// The sweeper has something to do.
    chores: Arc<Notify>,
    sweeper: OnceLock<AbortHandle>,
}

/// How producers get their transactional ids.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Naming {
    /// `inherits_ids` says that an earlier run may have used the ids, and that none can be another instance's.
    Suffixed {
        inherits_ids: bool,
    },
    /// The prefix is the whole id.
    Shared,
    None,
}

impl Pool {
    /// `given` is the user's prefix, to which a unique one adds the instance's id.
    pub(super) fn new(context: Arc<ProducerContext>, given: &str) -> Result<Arc<Self>, Error> {
        check_name("transaction_id_prefix", given)?;
        let (settings, prefix) = (&context.settings, context.id_prefix(given));
        let limit = settings.pool_limit(&prefix);
        let suffixes: Vec<_> =
            (0..limit.unwrap_or(PoolSize::SMALL)).map(|place| context.suffixes.suffix(&prefix, place)).collect();
        if suffixes.iter().collect::<HashSet<_>>().len() < suffixes.len() {
            return Err(Error::config("the `suffix_strategy` gives two places the same suffix: make them differ"));
        }
        let inherits_ids = !settings.has_unique_prefix && may_sweep(&prefix, &suffixes, limit.is_some());
        let naming = Naming::Suffixed { inherits_ids };
        // Metrics leave the instance's id out, or every start would make new series.
        let with_rest =
            |rest| Self::with_naming(&context, format!("{prefix}{rest}"), &format!("{given}{rest}"), limit, naming);
        let mut pool = with_rest("");
        if settings.has_unique_prefix && settings.transaction_timeout > GROUPED_TIMEOUT {
            let mut grouped_ids = with_rest(GROUPED_IDS);
            grouped_ids.transaction_timeout = GROUPED_TIMEOUT;
            pool.grouped_ids = Some(Arc::new(grouped_ids));
        }
        Ok(Arc::new(pool))
    }

    /// A pool of one, whose id is shared between instances on purpose. So it is never swept, which would fence them, and
    /// never made unique.
    pub(crate) fn with_one_id(context: Arc<ProducerContext>, id: &str) -> Arc<Self> {
        Arc::new(Self::with_naming(&context, id.to_owned(), id, Some(1), Naming::Shared))
    }

    /// Idempotent producers with no transactions, for listeners that are at least once.
    pub(super) fn without_ids(context: Arc<ProducerContext>) -> Arc<Self> {
        Arc::new(Self::with_naming(&context, String::new(), "", context.settings.pool_limit(""), Naming::None))
    }

    fn with_naming(
        context: &Arc<ProducerContext>,
        prefix: String,
        label: &str,
        limit: Option<usize>,
        naming: Naming,
    ) -> Self {
        Self {
            context: Arc::clone(context),
            meter: PoolMeter::new(label, limit),
            prefix,
            naming,
            limit,
            transaction_timeout: context.settings.transaction_timeout,
            grouped_ids: None,
            are_grouped_commits_slow: AtomicBool::new(false),
            permits: Arc::new(Semaphore::new(limit.unwrap_or(Semaphore::MAX_PERMITS))),
            state: Mutex::new(State::new(limit)),
            changed: Notify::new(),
            chores: Arc::default(),
            sweeper: OnceLock::new(),
        }
    }

    /// The pool with the short time-out, if there is one and the last grouped commit would have fitted into that.
    pub(super) fn grouped_ids(&self) -> Option<&Arc<Self>> {
        self.grouped_ids.as_ref().filter(|_| !self.are_grouped_commits_slow.load(Ordering::Relaxed))
    }

    pub(super) fn note_grouped_commit(&self, took: Duration) {
        self.are_grouped_commits_slow.store(took >= GROUPED_TIMEOUT, Ordering::Relaxed);
    }

    fn with_grouped_ids(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(self.grouped_ids.as_deref())
    }

    /// Initialises the first producer, and keeps it idle. An id that is set aside does not keep a service from starting.
    pub(super) async fn warm_up(self: &Arc<Self>, timeout: Duration) -> Result<(), Error> {
        self.acquire(timeout).await.map(drop).or_else(|error| if SetAside::is(&error) { Ok(()) } else { Err(error) })
    }

    pub(super) fn sweep_now(self: &Arc<Self>) {
        self.start_sweeping();
        self.chores.notify_one();
    }

    fn start_sweeping(self: &Arc<Self>) {
        if let Naming::Suffixed { .. } = self.naming {
            let sweep = || tokio::spawn(sweep::run(Arc::downgrade(self), Arc::clone(&self.chores))).abort_handle();
            self.sweeper.get_or_init(sweep);
        }
    }

    /// Borrows a producer, waiting up to `wait` if all are in use. Cancelling this loses nothing.
    pub(crate) async fn lease(self: &Arc<Self>, wait: Duration) -> Result<Lease, Error> {
        let began = Instant::now();
        let result = async {
            let permit = self.permit(wait).await?;
            Ok(Lease::new(Arc::clone(self), self.acquire(self.context.settings.operation_timeout).await?, permit))
        };
        let result = result.await;
        self.meter.waited(began.elapsed(), result.as_ref().err());
        result
    }

    async fn permit(&self, wait: Duration) -> Result<OwnedSemaphorePermit, Error> {
        let permit = match Arc::clone(&self.permits).try_acquire_owned() {
            Ok(permit) => Some(permit),
            Err(_) if wait.is_zero() => None,
            Err(_) => timeout(wait, Arc::clone(&self.permits).acquire_owned()).await.ok().and_then(Result::ok),
        };
        permit.ok_or_else(|| {
            let message = format!(
                "no producer available under the prefix {:?}: all {} are in use, so this is worth retrying. \
                 If it keeps happening, raise `max_cache` (each level of nested transactions needs a producer of its \
                 own), set `producer_wait`, or group the scopes",
                self.prefix,
                self.limit.unwrap_or_default()
            );
            Error::new(ErrorKind::NoProducerAvailable, message)
        })
    }

    /// A producer that is ready for a transaction.
    async fn acquire(self: &Arc<Self>, timeout: Duration) -> Result<Held, Error> {
        let deadline = Instant::now() + timeout;
        let mut set_aside = None;
        // With a permit, a place can be missing only while it is being swept.
        while let Ok(mut held) = timeout_at(deadline, self.next_slot()).await {
            // Only now, so that the first transaction gets the first id.
            self.start_sweeping();
            if let Some(opened_at) = held.slot.opened.as_ref().map(|opened| opened.at) {
                let _ = timeout_at(deadline, held.producer.settle()).await;
                let is_too_old = self.context.settings.max_age.is_some_and(|age| opened_at.elapsed() >= age);
                if held.producer.health() == Health::Ready && !is_too_old {
                    return Ok(held);
                }
                held.slot.is_set_aside = held.producer.health().needs_recovery();
                held.slot.opened = None;
            } else {
                let was_set_aside = held.slot.is_set_aside;
                match self.open(&mut held, deadline.saturating_duration_since(Instant::now())).await {
                    Err(error) if SetAside::is(&error) => set_aside = Some(error),
                    Err(error) => return Err(set_aside.filter(|_| Instant::now() >= deadline).unwrap_or(error)),
                    Ok(()) => return Ok(held),
                }
                if was_set_aside {
                    drop(held);
                    sleep(SET_ASIDE_BACKOFF).await;
                }
            }
            if Instant::now() >= deadline {
                break;
            }
        }
        Err(set_aside.unwrap_or_else(|| {
            let message = format!("no producer under {:?} became ready within {timeout:?}", self.prefix);
            Error::new(ErrorKind::Unavailable, message)
        }))
    }

    /// The longest idle producer, or else a place to open one in.
    async fn next_slot(self: &Arc<Self>) -> Held {
        loop {
            let mut changed = pin!(self.changed.notified());
            changed.as_mut().enable();
            match self.try_next_slot() {
                Some(held) => return held,
                None => changed.await,
            }
        }
    }

    fn try_next_slot(self: &Arc<Self>) -> Option<Held> {
        let (mut state, now) = (self.state.lock(), Instant::now());
        let spare = state.wants_rotation(now).then(|| state.slots.take_spare(now)).flatten();
        let spare = spare.and_then(|place| self.hold(&mut state, place, None));
        let is_short = state.is_settling(HURRY_TURNS.min(state.idle.len().saturating_sub(1)));
        let held = match state.idle.pop_front() {
            Some(Idle { place, opened, .. }) => self.hold(&mut state, place, Some(opened)),
            None => state.slots.take(now).and_then(|place| self.hold(&mut state, place, None)),
        };
        drop(state);
        if is_short {
            self.context.backend.hurry();
        }
        if let Some(mut spare) = spare {
            let pool = Arc::clone(self);
            tokio::spawn(async move { pool.open(&mut spare, pool.context.settings.operation_timeout).await });
        }
        held
    }

    /// For a place that has just been taken, whose producer is therefore not locked.
    fn hold(self: &Arc<Self>, state: &mut State, place: usize, opened: Option<Opened>) -> Option<Held> {
        let producer = state.producers.entry(place).or_insert_with(|| {
            let (id, chores) = (self.id(place), Arc::clone(&self.chores));
            let producer = self.context.backend.producer(id.as_deref(), self.transaction_timeout, chores);
            Arc::new(producer.into())
        });
        let producer = Arc::clone(producer).try_lock_owned().ok()?;
        let is_set_aside = state.slots.is_set_aside(place);
        Some(Held { producer, slot: HeldSlot { pool: Arc::downgrade(self), place, opened, is_set_aside } })
    }

    fn id(&self, place: usize) -> Option<String> {
        match self.naming {
            Naming::Suffixed { .. } => Some(self.prefix.clone() + &self.context.suffixes.suffix(&self.prefix, place)),
            Naming::Shared => Some(self.prefix.clone()),
            Naming::None => None,
        }
    }

    async fn open(&self, held: &mut Held, timeout: Duration) -> Result<(), Error> {
        let (client_id, resets) = (self.context.next_client_id(), self.state.lock().resets);
        let result = held.producer.init(&client_id, timeout).await;
        held.slot.is_set_aside = result.as_ref().is_err_and(|error| held.slot.is_set_aside || SetAside::is(error));
        result?;
        let _announced = self.context.announce(client_id, self.id(held.slot.place));
        held.slot.opened = Some(Opened { at: Instant::now(), resets, _announced });
        Ok(())
    }

    /// Makes the producer idle if it is fit for that, and otherwise closes it and frees its place.
    fn release(&self, place: usize, opened: Option<Opened>, is_set_aside: bool) {
        let mut state = self.state.lock();
        let health = state.health(place).unwrap_or(Health::NeedsRecovery);
        match opened {
            Some(opened) if health.is_usable() && opened.resets == state.resets => {
                state.idle.push_back(Idle { place, opened, since: Instant::now() });
            }
            opened => {
                parking_lot::MutexGuard::unlocked(&mut state, || drop(opened));
                state.slots.free(place, health, Instant::now());
                self.chores.notify_one();
            }
        }
        if state.slots.set_aside(place, is_set_aside && health.needs_recovery()) {
            self.meter.set_aside(state.slots.set_aside_count());
        }
        drop(state);
        self.changed.notify_waiters();
    }

    /// Closes the idle producers now, and the busy ones when they come back.
    pub(super) fn reset(&self) {
        for pool in self.with_grouped_ids() {
            pool.state.lock().resets += 1;
            pool.close_idle(|_, _| true);
        }
    }

    fn close_idle(&self, is_closed: impl Fn(&Idle, Option<Health>) -> bool) {
        let closed = self.state.lock().take_idle(is_closed);
        for Idle { place, opened, .. } in closed {
            drop(opened);
            self.release(place, None, true);
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.sweeper.get().inspect(|sweeper| sweeper.abort());
    }
}
