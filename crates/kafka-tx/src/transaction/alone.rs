//! A transaction with a producer of its own.
//!
//! A task holds the producer and ends the transaction, so that the end does not depend on the caller: it comes when
//! asked for, when the caller is gone, or at the deadline.

use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::time::timeout_at;

use super::options::Deadline;
use super::{Completion, Stage};
use crate::producer::{Lease, Offsets};
use crate::{Error, ProducerPool};

pub(super) type Reply = oneshot::Receiver<Result<(), Error>>;

pub(super) enum Ending {
    Commit(Option<Offsets>),
    Abort,
}

struct Request {
    ending: Ending,
    reply: oneshot::Sender<Result<(), Error>>,
}

/// Dropping it aborts the transaction.
pub(crate) struct Alone {
    requests: oneshot::Sender<Request>,
    deadline: Deadline,
}

impl Alone {
    /// The future must be spawned, and completes when the transaction has ended.
    pub(crate) fn begin(
        pool: &ProducerPool,
        lease: Lease,
        deadline: Deadline,
    ) -> (Self, Arc<Stage>, impl Future<Output = ()> + use<>) {
        lease.mailbox().post(|session| session.begin());
        let stage = Stage::new(pool, Some(lease.mailbox().clone()));
        let (requests, request) = oneshot::channel();
        (Self { requests, deadline }, Arc::clone(&stage), supervise(lease, stage, request, deadline))
    }

    /// Commits with a listener's offsets.
    pub(crate) async fn commit_with(self, offsets: Offsets) -> Result<(), Error> {
        let deadline = self.deadline;
        let reply = self.end(Ending::Commit(Some(offsets))).ok_or_else(|| deadline.error())?;
        reply.await.unwrap_or_else(|lost| Err(Error::outcome_unknown(lost)))
    }

    /// `None` if it is too late, because the deadline has aborted the transaction.
    pub(super) fn end(self, ending: Ending) -> Option<Reply> {
        let (reply, result) = oneshot::channel();
        self.requests.send(Request { ending, reply }).ok().map(|()| result)
    }
}

async fn supervise(lease: Lease, stage: Arc<Stage>, mut requests: oneshot::Receiver<Request>, deadline: Deadline) {
    let request = match timeout_at(deadline.at, &mut requests).await {
        Ok(request) => request.ok(),
        Err(_) => {
            // A request that got in at the last moment must still be answered.
            requests.close();
            requests.try_recv().ok()
        }
    };
    // Unless it was asked to end, the unit may still be open.
    let hooks = stage.discard(0, Some(deadline.error()).filter(|_| deadline.has_passed()));
    let (ending, reply) = request.map_or((Ending::Abort, None), |request| (request.ending, Some(request.reply)));
    let ended = lease.finish(move |session| match ending {
        Ending::Commit(offsets) => session.commit(offsets.as_ref()).map_err(|rejection| rejection.error),
        Ending::Abort => session.abort(),
    });
    let result = ended.await.flatten();
    if let Some(mut hooks) = hooks {
        hooks.complete(Completion::of_abort(&result)).await;
    }
    if let Some(reply) = reply {
        let _ = reply.send(result);
    }
}
