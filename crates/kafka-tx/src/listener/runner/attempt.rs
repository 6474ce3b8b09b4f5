//! One call of the user's code: in its transaction, under its deadline, with panics caught.

use std::borrow::Cow;
use std::panic::AssertUnwindSafe;
use std::pin::pin;

use futures_util::FutureExt;
use futures_util::future::poll_immediate;
use tokio::time::timeout;

use super::Context;
use crate::listener::handler::Failed;
use crate::recovery::{Cause, DELIVERY_ATTEMPT};
use crate::transaction::Unit;
use crate::{FailedAttempt, Record, Tx};

impl Context {
    /// Runs `body` and the before-commit hooks, and ends `tx`'s unit. `on_wait` is called if they have to wait.
    #[inline]
    pub(super) async fn attempt(
        &self,
        tx: &Tx,
        body: impl Future<Output = Result<(), Failed>>,
        on_wait: impl FnOnce(),
    ) -> Result<Unit, Failed> {
        let guarded = async {
            let mut running = pin!(tx.scope(async {
                body.await?;
                tx.conclude().await.map_err(|error| Failed::new(Cause::handler(error)))
            }));
            // Most calls never wait, and need no timer.
            if let Some(result) = poll_immediate(&mut running).await {
                return result;
            }
            on_wait();
            timeout(self.deadline, running).await.unwrap_or_else(|_| Err(Failed::new(Cause::overdue(self.deadline))))
        };
        let result = AssertUnwindSafe(guarded).catch_unwind().await;
        result.unwrap_or_else(|panic| Err(Failed::new(Cause::panicked(&*panic)))).inspect_err(|_| tx.discard())
    }

    /// The record as the handler is to see it, unless it is filtered out.
    #[inline]
    pub(super) fn before<'a>(&self, record: &'a Record, attempt: u32) -> Option<Cow<'a, Record>> {
        let record = match self.delivery_attempt_header {
            true => Cow::Owned(record.with_header(DELIVERY_ATTEMPT, &attempt.to_be_bytes())),
            false => Cow::Borrowed(record),
        };
        self.interceptors.iter().all(|interceptor| interceptor.before(&record)).then_some(record)
    }

    #[inline]
    pub(super) fn after(&self, records: &[Record], succeeded: bool) {
        if succeeded {
            self.guard.succeeded();
        }
        for interceptor in &self.interceptors {
            records.iter().for_each(|record| interceptor.after(record, succeeded));
        }
    }

    pub(super) async fn recover(&self, mut failed: FailedAttempt, tx: &Tx) -> Result<Unit, Failed> {
        if self.delivery_attempt_header && failed.refusals == 0 {
            failed.record = failed.record.with_header(DELIVERY_ATTEMPT, &failed.attempt.to_be_bytes());
        }
        let body = async { self.recoverer.recover_boxed(failed, tx.clone()).await };
        self.attempt(tx, async { body.await.map_err(|error| Failed::new(Cause::handler(error))) }, || {}).await
    }
}
