//! Why an attempt at a record failed: the error of its handler, or of decoding its key or value.

use std::any::{Any, type_name};
use std::fmt;
use std::time::Duration;

use super::severity::Severity;
use crate::config::MAX_DURATION;
use crate::error::{
    BoxError, Error, ErrorKind, Failure, Link, MarkKind, boxed, causes, chain, full_text, kind_of, mark_of,
    marked_type_name, panic_text, summary_text,
};
use crate::transaction::ResourceFault;

/// One error of a failed attempt, with the name of its Rust type for the dead letter's headers.
#[derive(Debug)]
pub(crate) struct TypedError {
    type_name: &'static str,
    pub(super) error: BoxError,
    /// The failed send that had already made the transaction abort, unless `error` has it among its sources.
    failed_send: Option<Error>,
}

impl TypedError {
    fn new(type_name: &'static str, error: BoxError) -> Self {
        Self { type_name, error, failed_send: None }
    }

    pub(crate) fn undecodable(error: BoxError) -> Self {
        Self::new("kafka_tx::DecodeFailed", error)
    }

    pub(super) fn chain(&self) -> impl Iterator<Item = Link<'_>> {
        chain(&*self.error).chain(self.failed_send.iter().flat_map(|error| chain(error)))
    }

    /// The chain without this library's own markers, for people to read.
    pub(super) fn causes(&self) -> impl Iterator<Item = Link<'_>> {
        causes(&*self.error).chain(self.failed_send.iter().flat_map(|error| causes(error)))
    }

    pub(super) fn type_name(&self) -> &'static str {
        chain(&*self.error).find_map(marked_type_name).unwrap_or(self.type_name)
    }

    /// The outermost mark that says anything about the severity. Any wait that an inner one asks for does not count.
    fn deciding_mark(&self) -> Option<MarkKind> {
        self.chain().find(|&link| Severity::of_link(link).is_some()).and_then(mark_of)
    }
}

/// An SQL statement of the user's that is not allowed in a listener's database transaction.
#[derive(Debug, thiserror::Error)]
enum TransactionMisuse {
    #[error(
        "a handler may not end its database transaction, change its isolation or go on after a deadlock, and nothing \
         has committed. Remove any COMMIT, ROLLBACK, SET TRANSACTION, or TRUNCATE on MySQL, and return an error to \
         roll back: {0}"
    )]
    Refused(#[source] BoxError),
    #[error(
        "the handler has ended its database transaction itself, so the record is not tried again until a restart. Remove \
         the COMMIT or ROLLBACK, and return an error to roll back. If the handler ran statements after it, those have \
         committed by themselves: undo them before you restart. The error: {0}"
    )]
    Ended(#[source] BoxError),
}

#[derive(Debug, thiserror::Error)]
#[error("a codec, an extractor or a tower layer was still waiting, as for a schema registry or a limit: {0}")]
struct StillWaiting(#[source] BoxError);

#[derive(Debug)]
pub(crate) enum FailureCause {
    /// The handler failed, panicked or ran out of time, or what it sent was refused.
    Handler(TypedError),
    /// At least one of the two could not be decoded, so the handler was not called. `index` is the record's in its batch.
    Decode { index: usize, key: Option<TypedError>, value: Option<TypedError> },
}

impl FailureCause {
    pub(crate) fn handler<E: Into<BoxError> + 'static>(error: E) -> Self {
        Self::Handler(TypedError::new(type_name::<E>(), boxed(error)))
    }

    /// Records a failed send, so that it is classified and reported even if the handler has returned another error in
    /// its place, or has panicked on it.
    pub(crate) fn add_failed_send(&mut self, error: Error) {
        if let Self::Handler(part) = self
            && !error.is_in_chain_of(&*part.error)
        {
            part.failed_send = Some(error);
        }
    }

    /// What the handler returned, or what went wrong around its call.
    pub(crate) fn handler_error(&self) -> Option<Link<'_>> {
        match self {
            Self::Handler(part) => Some(&*part.error),
            Self::Decode { .. } => None,
        }
    }

    /// The handler's error, or else that of the first part that could not be decoded.
    pub(crate) fn first_error(&self) -> Option<Link<'_>> {
        Some(&*self.parts().next()?.error)
    }

    /// Marks the handler's error as transient, because it came while a codec was waiting for something else.
    pub(crate) fn blame_codec(&mut self) {
        if let Self::Handler(part) = self {
            let error = std::mem::replace(&mut part.error, "".into());
            part.error = Failure::transient(StillWaiting(error)).into();
        }
    }

    /// Marks the handler's error as transient, because `fault` shows that the database or the program has caused it and
    /// the record has not.
    pub(crate) fn mark_transient(&mut self, fault: ResourceFault) {
        if let Self::Handler(part) = self {
            let error = std::mem::replace(&mut part.error, "".into());
            part.error = match fault {
                ResourceFault::Disconnected | ResourceFault::Contended => Failure::transient(error).into(),
                ResourceFault::Misused => Failure::transient(TransactionMisuse::Refused(error)).into(),
                ResourceFault::Ended => Failure::transient(TransactionMisuse::Ended(error)).into(),
            };
        }
    }

    /// Whether some of the attempt's work may have committed by itself, so that another attempt would repeat it.
    pub(crate) fn forbids_retry(&self) -> bool {
        self.chain().any(|error| matches!(error.downcast_ref(), Some(TransactionMisuse::Ended(_))))
    }

    pub(crate) fn panicked(payload: &(dyn Any + Send)) -> Self {
        let error = format!("the handler panicked: {}", panic_text(payload)).into();
        Self::Handler(TypedError::new("kafka_tx::HandlerPanicked", error))
    }

    /// The handler has run past its `handler_deadline`.
    pub(crate) fn timed_out(deadline: Duration) -> Self {
        let error = format!("the handler timed out: it ran past its `handler_deadline` of {deadline:?}").into();
        Self::Handler(TypedError::new("kafka_tx::HandlerTimedOut", error))
    }

    /// The process has died this many times in a row while the record alone was running.
    pub(crate) fn crashed(times: u32) -> Self {
        let error = format!("the process died {times} times in a row while it handled only this record").into();
        Self::Handler(TypedError::new("kafka_tx::ProcessCrashed", error))
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = &TypedError> {
        let parts = match self {
            Self::Handler(part) => [Some(part), None],
            Self::Decode { key, value, .. } => [key.as_ref(), value.as_ref()],
        };
        parts.into_iter().flatten()
    }

    fn chain(&self) -> impl Iterator<Item = Link<'_>> {
        self.parts().flat_map(TypedError::chain)
    }

    pub(crate) fn type_name(&self) -> &'static str {
        self.parts().next().map_or("", TypedError::type_name)
    }

    /// The kind of the outermost of this library's errors in the chain. `Refused` is returned only if a smaller or
    /// different record might be accepted.
    pub(crate) fn kind(&self) -> Option<ErrorKind> {
        self.chain().find_map(kind_of)
    }

    /// The index in its batch of the record that has failed, if that is known.
    pub(crate) fn index(&self) -> Option<usize> {
        match self {
            Self::Handler(part) => part.chain().find_map(|link| match mark_of(link)? {
                MarkKind::BatchIndex(index) => Some(index),
                _ => None,
            }),
            Self::Decode { index, .. } => Some(*index),
        }
    }

    /// The wait that the handler has asked for with [`Failure::retry_after`] or [`Failure::pause_listener`].
    pub(crate) fn pause(&self) -> Option<Duration> {
        self.parts().find_map(|part| match part.deciding_mark()? {
            MarkKind::RetryAfter(pause) | MarkKind::PauseListener(pause) => Some(pause.min(MAX_DURATION)),
            _ => None,
        })
    }

    /// The same, if it is for all the listener's records.
    pub(crate) fn listener_pause(&self) -> Option<Duration> {
        self.parts().find_map(|part| match part.deciding_mark()? {
            MarkKind::PauseListener(pause) => Some(pause.min(MAX_DURATION)),
            _ => None,
        })
    }
}

/// `{:#}` shows every source of the error too.
impl fmt::Display for FailureCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text: fn(Link<'_>) -> String = if f.alternate() { full_text } else { summary_text };
        match self {
            Self::Handler(TypedError { error, failed_send: Some(send), .. }) => {
                write!(f, "{}; a send had failed: {}", text(&**error), text(send))
            }
            Self::Handler(part) => f.write_str(&text(&*part.error)),
            Self::Decode { key: Some(part), .. } => write!(f, "cannot decode the key: {}", text(&*part.error)),
            Self::Decode { value: Some(part), .. } => write!(f, "cannot decode the value: {}", text(&*part.error)),
            Self::Decode { .. } => Ok(()),
        }
    }
}
