//! Calls the user's handler and recoverer, one task for each piece of work.

mod attempt;
mod records;
mod whole;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::mpsc;

use super::Interceptor;
use super::driver::Event;
use super::engine::{End, JobId, Report, Work};
use super::handler::{Function, Input, Many, One};
use crate::producer::Pool;
use crate::record::Sends;
use crate::recovery::{AnyRecoverer, Origin, OutageGuard, Policy, chain_attempt};
use crate::transaction::Unit;
use crate::{CommitMode, ProducerPool, Record, Tx};

/// What one listener's tasks share.
pub(super) struct Context {
    pub(super) producers: ProducerPool,
    pub(super) mode: CommitMode,
    /// Where transactions that are committed alone get their producers.
    pub(super) streams: Option<Arc<Pool>>,
    pub(super) deadline: Duration,
    pub(super) interceptors: Vec<Arc<dyn Interceptor>>,
    pub(super) delivery_attempt_header: bool,
    pub(super) on_retry_topic: bool,
    pub(super) recoverer: Arc<dyn AnyRecoverer>,
    pub(super) policy: Policy,
    pub(super) origin: Arc<Origin>,
    pub(super) guard: OutageGuard,
}

/// A piece of work, and the way back to the driver.
pub(super) struct Errand {
    pub(super) context: Arc<Context>,
    pub(super) work: Work,
    pub(super) events: mpsc::UnboundedSender<Event>,
}

impl Errand {
    fn send(&self, report: Report) {
        let _ = self.events.send(Event::Ran(report));
    }
}

impl Report {
    fn new(id: JobId, mut units: Vec<Unit>, sends: Arc<Sends>, end: End) -> Self {
        // Spare room, and what failed attempts left, stay in memory for as long as these units do.
        let spare = sends.footprint().saturating_sub(units.iter().map(|unit| unit.bytes).sum());
        if let Some(last) = units.last_mut() {
            last.bytes += spare;
        }
        Self { id, units, sends, open: None, recovered: Vec::new(), end }
    }
}

/// A handler with its types forgotten. Only the task is boxed, not each call.
pub(super) type Runner = Arc<dyn Fn(Errand) -> BoxFuture<'static, ()> + Send + Sync>;

struct Bound<H, S> {
    handler: H,
    state: S,
}

impl<H, S> Bound<H, S> {
    #[inline]
    fn input<'a>(&'a self, errand: &Errand, records: &'a [Record], tx: &'a Tx) -> Input<'a, S> {
        let earlier = if errand.context.on_retry_topic { chain_attempt(&records[0]) - 1 } else { 0 };
        Input { records, tx, state: &self.state, attempt: errand.work.attempt.saturating_add(earlier) }
    }
}

fn erase<H, S, F>(handler: H, state: S, run: impl Fn(Arc<Bound<H, S>>, Errand) -> F + Send + Sync + 'static) -> Runner
where
    H: Send + Sync + 'static,
    S: Send + Sync + 'static,
    F: Future<Output = ()> + Send + 'static,
{
    let bound = Arc::new(Bound { handler, state });
    Arc::new(move |mut errand| match errand.work.recover.take() {
        Some(failed) => Box::pin(whole::recover(errand, failed)),
        None => Box::pin(run(Arc::clone(&bound), errand)),
    })
}

pub(super) fn for_records<Args: 'static, S: Send + Sync + 'static>(
    handler: impl Function<Args, S, One>,
    state: S,
) -> Runner {
    erase(handler, state, async |bound, errand| match errand.context.mode {
        CommitMode::Grouped => records::run(&bound, errand).await,
        // Boxed, so that the tasks of grouped listeners stay small.
        CommitMode::Alone => Box::pin(whole::handle(&bound, errand)).await,
    })
}

pub(super) fn for_batches<Args: 'static, S: Send + Sync + 'static>(
    handler: impl Function<Args, S, Many>,
    state: S,
) -> Runner {
    erase(handler, state, async |bound, errand| whole::handle(&bound, errand).await)
}

pub(super) fn for_records_in_batches<Args: 'static, S: Send + Sync + 'static>(
    handler: impl Function<Args, S, One>,
    state: S,
) -> Runner {
    erase(handler, state, async |bound, errand| records::run_as_batch(&bound, errand).await)
}
