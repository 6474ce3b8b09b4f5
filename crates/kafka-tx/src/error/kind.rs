//! What went wrong, and who is at fault.

/// What went wrong, in terms of what the caller can do next.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting is missing, invalid, or clashes with another.
    Config,
    /// Kafka could not be reached, or did not answer in time.
    Unavailable,
    /// A topic does not exist.
    MissingTopic,
    /// The credentials were rejected, or a permission is missing.
    Unauthorized,
    /// Every producer of the pool is in use.
    NoProducerAvailable,
    /// Another producer took over the transactional id, or the broker has forgotten it.
    Fenced,
    /// The transaction outlasted its time-out.
    TimedOut,
    /// The consumer group changed, and rejected the transaction's offsets.
    Rebalanced,
    /// A record cannot be encoded, or is too large or invalid for its topic.
    Refused,
    /// A transaction holds more unsent bytes than its limit allows.
    LimitExceeded,
    /// The transaction was marked rollback-only, a before-commit hook failed, or a resource refused to commit.
    RolledBack,
    /// A transaction is needed and there is none, or it has ended.
    NoTransaction,
    /// The call does not fit the transaction that is under way.
    Conflict,
    /// Of Kafka and the [resources](crate::Resource) in a transaction, one committed, or may have, and another did not.
    /// [`Error::sides`](crate::Error::sides) says which. Also a [seek](crate::ListenerHandle::seek) that has moved only
    /// some of several listeners.
    PartlyCommitted,
    /// A listener stopped at a record that it could not handle, as its [`Stop`](crate::Stop) recoverer asks.
    RecordFailed,
    /// [`Kafka::close`](crate::Kafka::close) has been called, so nothing new can begin.
    Closed,
    /// The commit was sent, but no clear answer came back. **The records may be visible.**
    ///
    /// After any other kind but [`PartlyCommitted`](Self::PartlyCommitted), nothing has committed or ever will.
    OutcomeUnknown,
}

/// Who has caused an error. A listener gives up on a record only if that record is at fault.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum AtFault {
    Record,
    /// The program misuses the library, so every record would fail alike until the program is corrected.
    Program,
    /// Kafka, the producer pool, a resource or the configuration.
    Environment,
    /// The error only passes on a failure of the user's code, so the marks in its sources decide.
    Source,
}

impl ErrorKind {
    pub(super) fn usually_at_fault(self) -> AtFault {
        use ErrorKind::*;
        match self {
            Refused | LimitExceeded => AtFault::Record,
            NoTransaction | Conflict => AtFault::Program,
            RolledBack | RecordFailed | PartlyCommitted => AtFault::Source,
            Config | Unavailable | MissingTopic | Unauthorized | NoProducerAvailable | Fenced | TimedOut
            | Rebalanced | Closed | OutcomeUnknown => AtFault::Environment,
        }
    }
}
