//! The one producer that sends outside transactions.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, Semaphore};

use super::Context;
use super::session::Health;
use super::worker::{Worker, gone};
use crate::record::{Promise, Sends};
use crate::{Error, ErrorKind, Receipt};

/// The most records that wait for the producer's thread. More senders wait their turn.
const QUEUED: usize = 1024;

/// Made at the first send, and again after a fatal error or a reset.
pub(super) struct Plain {
    context: Arc<Context>,
    worker: Mutex<Option<Arc<Worker>>>,
    room: Arc<Semaphore>,
}

impl Plain {
    pub(super) fn new(context: Arc<Context>) -> Self {
        Self { context, worker: Mutex::default(), room: Arc::new(Semaphore::new(QUEUED)) }
    }

    pub(super) async fn worker(&self, timeout: Duration) -> Result<Arc<Worker>, Error> {
        self.context.check_online()?;
        // Those who queue behind a failing connect must not each wait for one of their own.
        let mut current = tokio::time::timeout(timeout, self.worker.lock())
            .await
            .map_err(|_| Error::new(ErrorKind::Unavailable, format!("cannot connect to Kafka within {timeout:?}")))?;
        let worker = match current.take() {
            Some(worker) => worker,
            None => Arc::new(Worker::start(Arc::clone(&self.context), None, timeout, |_| {}).await?),
        };
        Ok(Arc::clone(current.insert(worker)))
    }

    /// Sends the one record in `sends`. With no commit to report a failure, this waits for the acknowledgement.
    pub(super) async fn send(&self, mut sends: Sends) -> Result<Receipt, Error> {
        let promise = Promise::default();
        let (receipt, acknowledged) = (promise.receipt(true), promise.receipt(true));
        sends.promise_last(promise);
        let worker = self.worker(self.context.settings.operation_timeout).await?;
        let room = Arc::clone(&self.room).acquire_owned().await;
        worker.mailbox.post(move |session| {
            session.send(&[sends.into_span()]);
            drop(room);
        });
        let Err(error) = acknowledged.await else { return Ok(receipt) };
        if worker.mailbox.call(|session| session.health()).await != Some(Health::Ready) {
            self.worker.lock().await.take_if(|current| Arc::ptr_eq(current, &worker));
        }
        Err(match error.kind() {
            ErrorKind::Refused | ErrorKind::MissingTopic | ErrorKind::Unauthorized => error,
            // There is no abort to take it back.
            kind => {
                let cause = if kind == ErrorKind::NoTransaction { gone() } else { error };
                Error::caused_by(ErrorKind::OutcomeUnknown, "the record may or may not have been stored", cause)
            }
        })
    }

    pub(super) async fn reset(&self) {
        let worker = self.worker.lock().await.take();
        if let Some(worker) = worker.and_then(Arc::into_inner) {
            worker.close().await;
        }
    }
}
