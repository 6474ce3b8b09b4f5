//! A transaction that its owner ends.

use std::fmt;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::time::timeout_at;

use super::alone::{Alone, Ending, Reply};
use super::options::Deadline;
use super::{Completion, Hooks, Options, Stage, Tx};
use crate::producer::Group;
use crate::record::Span;
use crate::{CommitMode, Error};

/// An open transaction, from [`TransactionManager::begin`](crate::TransactionManager::begin). It derefs to [`Tx`].
///
/// Dropping it aborts, without blocking. So does its time-out.
#[must_use = "a transaction aborts unless it is committed"]
pub struct Transaction {
    owner: Owner,
    way: Way,
    deadline: Deadline,
}

/// Voids the handles when the transaction is dropped.
struct Owner(Tx);

enum Way {
    Alone(Alone),
    Grouped(Arc<Group>),
}

impl Transaction {
    pub(crate) async fn begin(options: &Options) -> Result<Self, Error> {
        let pool = options.factory.pool()?;
        let limit = options.limit(&pool)?;
        let lane = pool.lane(options.prefix.as_deref())?;
        let lease = match options.mode {
            CommitMode::Alone => Some(lane.pool.lease(pool.settings().producer_wait()).await?),
            CommitMode::Grouped => None,
        };
        let deadline = Deadline::after(limit);
        let (way, stage) = match lease.map(|lease| Alone::begin(&pool, lease, deadline)) {
            Some((alone, stage, supervisor)) => {
                tokio::spawn(supervisor);
                (Way::Alone(alone), stage)
            }
            None => (Way::Grouped(lane.group), Stage::new(&pool, None)),
        };
        Ok(Self { owner: Owner(stage.handle(0)), way, deadline })
    }

    /// Commits, and then runs the hooks.
    ///
    /// # Errors
    ///
    /// After [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown) the records may be visible. After any other error they
    /// never will be; [`Error::is_retryable`] says whether another try is worthwhile.
    ///
    /// # Cancellation
    ///
    /// The commit begins once the before-commit hooks have run. If this future is dropped before that, the transaction
    /// aborts. After that it runs to its end, hooks included.
    pub async fn commit(self) -> Result<(), Error> {
        let concluded = timeout_at(self.deadline.at, self.conclude()).await;
        let mut unit = match concluded.unwrap_or_else(|_| Err(self.deadline.error())) {
            Ok(unit) => unit,
            Err(error) => return self.fail(error).await,
        };
        let Self { owner, way, deadline } = self;
        let reply = match way {
            _ if deadline.has_passed() => Err(deadline.error()),
            Way::Alone(alone) => alone.end(Ending::Commit(None)).ok_or_else(|| deadline.error()),
            Way::Grouped(group) => {
                let span = Span { sends: owner.0.stage.take_ended(), range: unit.range.clone() };
                group.submit(span, unit.bytes).await
            }
        };
        let result = async { outcome(reply?).await.unwrap_or_else(|lost| Err(Error::outcome_unknown(lost))) };
        complete(result, unit.hooks.take(), Completion::of_commit).await
    }

    /// Aborts, and then runs the hooks. Dropping this future changes nothing.
    ///
    /// # Errors
    ///
    /// Why the broker could not be told, such as [`Fenced`](crate::ErrorKind::Fenced). The transaction never commits
    /// all the same.
    pub async fn abort(self) -> Result<(), Error> {
        self.end_without_commit(None).await
    }

    async fn fail<T>(self, error: Error) -> Result<T, Error> {
        let _ = self.end_without_commit(Some(error.clone())).await;
        Err(error)
    }

    async fn end_without_commit(self, reason: Option<Error>) -> Result<(), Error> {
        let hooks = self.stage.discard(self.attempt, None);
        let reply = match self.way {
            Way::Alone(alone) => alone.end(Ending::Abort),
            Way::Grouped(_) => None,
        };
        let result = async {
            match reply {
                Some(reply) => outcome(reply).await.flatten(),
                None => Ok(()),
            }
        };
        let describe = move |result: &Result<(), Error>| Completion::of_abort(&reason.map_or(result.clone(), Err));
        complete(result, hooks, describe).await
    }

    /// Runs `scope` in this transaction, and commits if it returns `Ok`.
    pub(crate) async fn run<T, E, F>(self, scope: impl FnOnce(Tx) -> F) -> Result<T, E>
    where
        F: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        let tx = Tx::clone(&self);
        let running = AssertUnwindSafe(self.scope(async { scope(tx).await })).catch_unwind();
        let Ok(ended) = timeout_at(self.deadline.at, running).await else {
            let error = self.deadline.error();
            return Ok(self.fail(error).await?);
        };
        if matches!(ended, Ok(Ok(_))) && !self.is_rollback_expected() {
            self.commit().await?;
        } else if let Err(error) = self.abort().await {
            // The caller needs its own error more than this one, which the hooks have been given.
            tracing::warn!(%error, "a transaction will not commit, but the broker could not be told to abort it");
        }
        ended.unwrap_or_else(|panic| resume_unwind(panic))
    }
}

/// Fails if the task that ends the transaction is gone, which takes its runtime shutting down.
async fn outcome(reply: Reply) -> Result<Result<(), Error>, Error> {
    reply.await.map_err(|_| crate::producer::gone())
}

/// Waits for the end of a transaction and runs its hooks, in a task that outlives a caller who stops waiting.
async fn complete(
    result: impl Future<Output = Result<(), Error>> + Send + 'static,
    hooks: Option<Box<Hooks>>,
    describe: impl FnOnce(&Result<(), Error>) -> Completion + Send + 'static,
) -> Result<(), Error> {
    let Some(mut hooks) = hooks else { return result.await };
    let task = tokio::spawn(async move {
        let result = result.await;
        hooks.complete(describe(&result)).await;
        result
    });
    task.await.unwrap_or_else(|lost| Err(Error::outcome_unknown(lost)))
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.discard();
    }
}

impl Deref for Transaction {
    type Target = Tx;

    fn deref(&self) -> &Tx {
        &self.owner.0
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Transaction").field(&self.owner.0).finish()
    }
}
