//! What follows a failed attempt at a record: another attempt, a retry topic, a dead letter or the user's own
//! recoverer.

mod attempt;
mod cause;
mod dead_letter;
mod headers;
mod journalled_copy;
mod letter;
mod outage_guard;
mod ownership;
mod policy;
mod recoverer;
#[cfg(feature = "operator")]
mod replay;
mod republish;
mod retry_topics;
mod route;
mod severity;
#[cfg(feature = "operator")]
mod skipped;

pub use attempt::FailedAttempt;
pub(crate) use attempt::RecoveryAction;
pub(crate) use cause::{FailureCause, TypedError};
pub use dead_letter::DeadLetters;
pub(crate) use headers::{DELIVERY_ATTEMPT, due_millis};
pub(crate) use journalled_copy::resend;
pub use letter::Letter;
pub(crate) use outage_guard::{FailureMark, OutageGuard};
pub(crate) use ownership::{FinishedOffsets, GroupIdentity, ListenerIdentity, Ownership, is_replay_for_another};
pub use policy::{AfterRollback, Retries, Verdict};
pub(crate) use policy::{Decision, DeclaredError, FailedCall, FailurePolicy};
pub(crate) use recoverer::AnyRecoverer;
pub use recoverer::{Recoverer, Skip, Stop};
pub(crate) use retry_topics::RetryForwarder;
pub use retry_topics::RetryTopics;
pub(crate) use route::{DEAD_LETTER_SUFFIX, RETRY_SUFFIX, RetryRoute, is_retry_suffix};
pub use severity::Severity;
#[cfg(feature = "operator")]
pub(crate) use skipped::letters_for_skipped;
