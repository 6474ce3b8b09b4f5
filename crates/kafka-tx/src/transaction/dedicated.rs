//! A transaction with a producer of its own.
//!
//! A task holds the producer and ends the transaction: on request, when the caller has gone, or at the deadline. So a
//! caller that is cancelled or stuck cannot leave a transaction open, which would hold up `read_committed` consumers.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout_at;

use super::command::{Command, Commands, runtime_has_shut_down};
use super::hooks::Completion;
use super::options::Deadline;
use super::send_buffer::{FIRST_UNIT_ID, SendBuffer};
use crate::error::{Error, ErrorKind};
use crate::producer::{Lease, Offsets, ProducerPool, Session};

pub(crate) enum TransactionEnd {
    /// A listener gives the offsets that are to be committed in the same transaction.
    Commit(Option<Offsets>),
    Abort,
}

/// The means to end a dedicated transaction. Dropping this aborts it.
pub(crate) struct DedicatedTransaction {
    request: oneshot::Sender<TransactionEnd>,
    reply: oneshot::Receiver<Result<(), Error>>,
    deadline: Deadline,
}

impl DedicatedTransaction {
    /// Also returns the buffer to send into, and the task that holds the producer. The caller must spawn that task,
    /// which completes when the transaction has ended.
    pub(crate) fn begin(
        pool: &ProducerPool,
        lease: Lease,
        deadline: Deadline,
    ) -> (Self, Arc<SendBuffer>, impl Future<Output = ()> + use<>) {
        let (commands, received) = mpsc::unbounded_channel();
        let buffer = SendBuffer::new(pool, Some(commands.clone()));
        let (request, requested) = oneshot::channel();
        let (reply_sender, reply) = oneshot::channel();
        let supervisor = supervise(lease, Arc::clone(&buffer), (commands, received), requested, deadline);
        let in_flight = pool.context().shutdown.track();
        let task = async {
            let _in_flight = in_flight;
            let _ = reply_sender.send(supervisor.await);
        };
        (Self { request, reply, deadline }, buffer, task)
    }

    /// Requests the commit or abort without waiting to be polled. The future completes when the producer is back in its
    /// pool.
    pub(crate) fn end(self, ending: TransactionEnd) -> impl Future<Output = Result<(), Error>> {
        let is_commit = matches!(ending, TransactionEnd::Commit(_));
        let has_timed_out = self.request.send(ending).is_err();
        async move {
            match self.reply.await {
                _ if is_commit && has_timed_out => Err(self.deadline.error()),
                Ok(result) => result,
                // The task's runtime has shut down.
                Err(cause) if is_commit => Err(Error::outcome_unknown(cause)),
                Err(_) => Err(runtime_has_shut_down()),
            }
        }
    }
}

/// Carries out the unit's commands, and then the request to commit or abort. It aborts if none comes by the deadline.
async fn supervise(
    mut lease: Lease,
    buffer: Arc<SendBuffer>,
    (commands, received): (Commands, mpsc::UnboundedReceiver<Command>),
    requested: oneshot::Receiver<TransactionEnd>,
    deadline: Deadline,
) -> Result<(), Error> {
    let mut session = lease.begin();
    let end_unit = async {
        let ending = wait_for_request(requested, deadline).await;
        // After a time-out, or if the caller has gone, the unit is still open and its hooks are still in the buffer.
        let hooks = buffer.discard(FIRST_UNIT_ID, deadline.has_passed().then(|| deadline.error()));
        let _ = commands.send(Command::Stop);
        (ending, hooks, deadline.has_passed().then_some(ErrorKind::TimedOut))
    };
    let ((ending, hooks, cause), ()) = tokio::join!(end_unit, serve(&mut session, &buffer, received));
    let result = match ending {
        Some(TransactionEnd::Commit(offsets)) => session.commit(offsets.as_ref()).await,
        Some(TransactionEnd::Abort) | None => session.abort(cause).await,
    };
    drop(lease);
    if let Some(mut hooks) = hooks {
        hooks.complete(Completion::of_abort(&result)).await;
    }
    result
}

async fn wait_for_request(
    mut requested: oneshot::Receiver<TransactionEnd>,
    deadline: Deadline,
) -> Option<TransactionEnd> {
    match timeout_at(deadline.at, &mut requested).await {
        Ok(ending) => ending.ok(),
        Err(_) => {
            // If a request was sent just before the channel closed, its caller expects it to be carried out.
            requested.close();
            requested.try_recv().ok()
        }
    }
}

async fn serve(session: &mut Session<'_>, buffer: &SendBuffer, mut commands: mpsc::UnboundedReceiver<Command>) {
    while let Some(command) = commands.recv().await {
        match command {
            Command::Send => {
                let unsent = buffer.take_unsent();
                if let Err(error) = session.send(&unsent).await {
                    // The buffer is told first, so that a handler which a receipt wakes finds the cause there.
                    buffer.set_producer_error(error.clone());
                    unsent.fail(&error);
                }
            }
            Command::Flush(reply) => _ = reply.send(session.check()),
            Command::SendOffsets(offsets, reply) => _ = reply.send(session.send_offsets(&offsets).await),
            Command::Stop => return,
        }
    }
}
