//! Lets concurrent callers share transactions.
//!
//! There is no linger: a caller that finds the group idle is committed at once, and under load a transaction carries
//! whoever arrived while the one before it was committing.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::backend::CommitError;
use super::batch_commit::commit_batch;
use super::pool::Pool;
use super::shutdown::InFlight;
use crate::error::{Error, ErrorKind};
use crate::record::SendRange;

/// The most that may wait, be it for callers that have since gone. More callers wait for room.
const QUEUED_BYTES: usize = 32 << 20;
const TRANSACTION_BYTES: usize = 8 << 20;
/// What a waiting caller costs beyond its records.
const CALLER_BYTES: usize = 512;

/// Time for the callers that have just been answered to run. It is far below a commit's, and a timer's least.
const RETURN: Duration = Duration::from_micros(200);

pub(crate) struct GroupCommitter {
    pool: Arc<Pool>,
    room: Arc<Semaphore>,
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    callers: VecDeque<Caller>,
    committing: bool,
}

struct Caller {
    span: SendRange,
    room: OwnedSemaphorePermit,
    reply: oneshot::Sender<Result<(), Error>>,
}

impl Caller {
    fn answer(self, result: Result<(), Error>) {
        if let Err(error) = &result {
            self.span.fail(error);
        }
        let _ = self.reply.send(result);
    }
}

impl GroupCommitter {
    pub(super) fn new(pool: Arc<Pool>) -> Arc<Self> {
        Arc::new(Self { pool, room: Arc::new(Semaphore::new(QUEUED_BYTES)), queue: Mutex::default() })
    }

    /// Joins the next transaction. Cancelling this sends nothing; once it has returned, the commit runs to its end and
    /// the receiver gets the outcome.
    pub(crate) async fn submit(
        self: &Arc<Self>,
        span: SendRange,
        bytes: usize,
    ) -> Result<oneshot::Receiver<Result<(), Error>>, Error> {
        let wait = self.pool.context.settings.operation_timeout;
        let room = Arc::clone(&self.room).acquire_many_owned((bytes + CALLER_BYTES).min(QUEUED_BYTES) as u32);
        let Ok(Ok(room)) = tokio::time::timeout(wait, room).await else {
            let message = format!("earlier scopes have filled the queue, and Kafka has not made room within {wait:?}");
            return Err(Error::new(ErrorKind::Unavailable, message));
        };
        let (reply, outcome) = oneshot::channel();
        let mut queue = self.queue.lock();
        queue.callers.push_back(Caller { span, room, reply });
        if !std::mem::replace(&mut queue.committing, true) {
            drop(queue);
            let _in_flight = self.pool.context.shutdown.track();
            tokio::spawn(Committer { group: Arc::clone(self), finished: false, _in_flight }.run());
        }
        Ok(outcome)
    }
}

/// Commits until nobody waits. There is one at a time.
struct Committer {
    group: Arc<GroupCommitter>,
    finished: bool,
    _in_flight: InFlight,
}

impl Committer {
    async fn run(mut self) {
        while let Some(mut callers) = self.next_callers() {
            let served = callers.len();
            let result = self.commit(&mut callers).await;
            let waiting = self.waiting();
            callers.into_iter().for_each(|caller| caller.answer(result.clone()));
            self.let_return(waiting + served).await;
        }
    }

    /// Answers and removes the callers that are to blame. Nobody new joins meanwhile, or a stream of bad callers could
    /// keep the rest from ever committing.
    async fn commit(&self, callers: &mut Vec<Caller>) -> Result<(), Error> {
        let pool = &self.group.pool;
        while !callers.is_empty() {
            let mut ranges = Vec::new();
            callers.iter().for_each(|caller| caller.span.append_to(&mut ranges));
            let (error, number) = match commit_batch(pool, ranges, None, pool.context.settings.producer_wait()).await {
                Err(CommitError { error, failed_send_index: Some(number) }) => (error, number),
                result => return result.map_err(|failure| failure.error),
            };
            let mut end = 0;
            let owns_it = |caller: &Caller| {
                end += caller.span.len();
                number < end
            };
            let at = callers.iter().position(owns_it).unwrap_or_default();
            callers.remove(at).answer(Err(error));
        }
        Ok(())
    }

    fn waiting(&self) -> usize {
        self.group.queue.lock().callers.len()
    }

    /// Callers that come straight back should make the next transaction, or they split into two camps that take turns.
    async fn let_return(&self, all: usize) {
        let began = Instant::now();
        tokio::task::yield_now().await;
        while all > 1 && self.waiting() < all && began.elapsed() < RETURN {
            tokio::task::yield_now().await;
        }
    }

    fn next_callers(&mut self) -> Option<Vec<Caller>> {
        let mut queue = self.group.queue.lock();
        let mut bytes = 0;
        let fits = |caller: &&Caller| {
            let before = bytes;
            bytes += caller.room.num_permits();
            before < TRANSACTION_BYTES
        };
        let count = queue.callers.iter().take_while(fits).count();
        self.finished = count == 0;
        queue.committing = !self.finished;
        (count > 0).then(|| queue.callers.drain(..count).collect())
    }
}

/// If its runtime shuts down, callers from another must not wait for it for ever.
impl Drop for Committer {
    fn drop(&mut self) {
        if !self.finished {
            let Queue { callers, .. } = std::mem::take(&mut *self.group.queue.lock());
            let error = Error::new(ErrorKind::Unavailable, "the runtime that was committing has shut down");
            callers.into_iter().for_each(|caller| caller.answer(Err(error.clone())));
        }
    }
}
