//! What the rest of the library needs from a producer. `protocol` has the one for Kafka, and the test harness one in memory.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::Notify;

use super::shutdown::InFlight;
use crate::error::Error;
use crate::record::{ConsumerOffsets, Delivery, SendRange};
use crate::wire::TopicId;

pub(crate) type Reply<'a, T, E = Error> = BoxFuture<'a, Result<T, E>>;

/// Where the records that have a receipt were stored, each with its index among all that were sent in one call.
pub(crate) type Deliveries = Vec<(usize, Delivery)>;

/// Makes the producers of one `Kafka`.
pub(crate) trait Backend: Send + Sync {
    /// Waits until the cluster answers.
    fn connect(&self, timeout: Duration) -> Reply<'_, ()>;

    /// Closes the connections that are not in use.
    fn disconnect(&self);

    /// A producer that has not contacted the cluster yet. `needs_recovery` is notified if its health turns to
    /// [`Health::NeedsRecovery`] between calls.
    fn producer(
        &self,
        transactional_id: Option<&str>,
        transaction_timeout: Duration,
        needs_recovery: Arc<Notify>,
    ) -> Box<dyn Producer>;

    fn plain_producer(&self, client_id: &str) -> Box<dyn PlainProducer>;

    /// The transactional ids that start with `prefix` and that the cluster knows. `None` if it cannot list them.
    fn used_ids<'a>(&'a self, prefix: &'a str) -> Reply<'a, Option<HashSet<String>>>;

    /// False while some coordinator is down, whose ids [`used_ids`](Self::used_ids) then leaves out without an error.
    fn has_all_coordinators<'a>(&'a self, prefix: &'a str) -> BoxFuture<'a, bool>;

    /// Says that transactions will commit offsets of `group`, as an earlier run's may have.
    fn expect_group(&self, group: &str);

    /// Says that the producers that are [`Health::Settling`] will be needed soon.
    fn hurry(&self);
}

/// One transactional id, or an idempotent producer without one. It has one transaction at a time, which begins with its
/// first send or offsets. Without an id, `commit` and `abort` only end a series of sends.
///
/// After any error, the transaction can only be aborted. If a call is cancelled, the producer needs recovery.
pub(crate) trait Producer: Send {
    fn health(&self) -> Health;

    /// Recovers, and takes a new epoch, which fences any other producer with this id.
    fn init<'a>(&'a mut self, client_id: &'a str, timeout: Duration) -> Reply<'a, ()>;

    /// Ends a transaction that has been left open on this id, and sees to it that the last one has all its markers.
    fn recover(&mut self) -> Reply<'_, ()>;

    /// Waits until it is no longer [`Health::Settling`].
    fn settle(&mut self) -> BoxFuture<'_, ()>;

    /// Sends the records, and waits until all are acknowledged.
    fn send<'a>(&'a mut self, ranges: &'a [SendRange]) -> Reply<'a, Deliveries, CommitError>;

    fn send_offsets<'a>(&'a mut self, offsets: &'a ConsumerOffsets) -> Reply<'a, ()>;

    /// The ids of those of `topics` that the coordinator of `group` knows.
    fn topic_ids<'a>(&'a mut self, group: &'a str, topics: &'a [Arc<str>]) -> Reply<'a, Vec<(Arc<str>, TopicId)>>;

    /// After any error but `OutcomeUnknown`, the transaction has not committed and never will.
    fn commit(&mut self) -> Reply<'_, ()>;

    /// The transaction never commits after this. An error says why the broker could not be told.
    fn abort(&mut self) -> Reply<'_, ()>;
}

/// Sends records outside transactions, for many callers at once. Once dropped, it still sends those that it has taken.
pub(crate) trait PlainProducer: Send + Sync {
    /// Sends one record, and waits for its acknowledgement. `in_flight` is kept until then, even if this is cancelled.
    fn send(&self, record: SendRange, in_flight: InFlight) -> Reply<'_, Delivery>;
}

/// What has to happen before a producer's next transaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Health {
    Ready,
    /// It becomes ready by itself, once the markers of its last transaction are known to have been written.
    Settling,
    /// It has to be initialised. Nothing is open on its id.
    NeedsEpoch,
    /// The same, because another producer has taken its id.
    Fenced,
    /// Its id may have a transaction open, a marker missing or a request under way, so readers may be waiting.
    NeedsRecovery,
    /// The same, and the request is for a group's offsets, so the id should not be used for a while.
    LateOffsets,
}

impl Health {
    pub(crate) fn is_usable(self) -> bool {
        matches!(self, Self::Ready | Self::Settling)
    }

    pub(crate) fn needs_recovery(self) -> bool {
        matches!(self, Self::NeedsRecovery | Self::LateOffsets)
    }
}

/// Marks the error of an id that cannot be used yet, because that could decide an earlier transaction's records wrongly.
/// Other ids can be used.
pub(super) struct SetAside;

impl SetAside {
    pub(super) fn is(error: &Error) -> bool {
        error.payload::<Self>().is_some()
    }
}

/// Why a transaction did not commit, or may not have.
#[derive(Debug, Clone)]
pub(crate) struct CommitError {
    pub(crate) error: Error,
    /// The record, counted from 0, that was refused or whose topic cannot be written. Without it the rest may pass.
    pub(crate) failed_send_index: Option<usize>,
}

impl From<Error> for CommitError {
    fn from(error: Error) -> Self {
        Self { error, failed_send_index: None }
    }
}
