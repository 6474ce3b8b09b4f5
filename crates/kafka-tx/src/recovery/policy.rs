//! Classifies a failure, and decides whether its record is retried, recovered or left waiting.

use std::error::Error as StdError;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use super::attempt::FailedAttempt;
use super::cause::{FailureCause, TypedError};
use super::outage_guard::{FailureMark, OutageGuard};
use super::ownership::ListenerIdentity;
use super::severity::Severity;
use crate::backoff::Backoff;
use crate::config::MAX_DURATION;
use crate::error::ErrorKind;
use crate::record::Record;

/// What to do after a failed attempt.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Verdict {
    /// Try again after this long, at most 24 days.
    Retry(Duration),
    /// Give up, and hand the record to the [`Recoverer`](crate::Recoverer).
    Recover,
}

/// Decides what follows a failed attempt, whose sends have been dropped already. Closures implement it too.
///
/// It is not asked about [permanent](Severity::Permanent) failures, and it cannot give up on
/// [transient](Severity::Transient) ones. It runs on the listener's own task, so keep it short.
///
/// ```
/// use std::time::Duration;
/// use kafka_tx::{AfterRollback, Backoff, FailedAttempt, Retries};
///
/// let patient_with_io = |failed: &FailedAttempt| match failed.find::<std::io::Error>() {
///     Some(_) => Retries::new(20, Backoff::fixed(Duration::from_secs(5))).decide(failed),
///     None => Retries::default().decide(failed),
/// };
/// ```
pub trait AfterRollback: Send + Sync + 'static {
    /// The verdict on `failed`. A panic counts as [`Verdict::Retry`] after the listener's back-off.
    fn decide(&self, failed: &FailedAttempt) -> Verdict;
}

impl<F: Fn(&FailedAttempt) -> Verdict + Send + Sync + 'static> AfterRollback for F {
    fn decide(&self, failed: &FailedAttempt) -> Verdict {
        self(failed)
    }
}

/// The default [`AfterRollback`]: a number of attempts, with a back-off between them.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Retries {
    max_attempts: u32,
    backoff: Backoff,
}

impl Retries {
    pub(crate) const DEFAULT_ATTEMPTS: u32 = 4;

    /// `max_attempts` includes the first.
    pub const fn new(max_attempts: u32, backoff: Backoff) -> Self {
        Self { max_attempts, backoff }
    }
}

/// Four attempts, with the default [`Backoff`].
impl Default for Retries {
    fn default() -> Self {
        Self::new(Self::DEFAULT_ATTEMPTS, Backoff::default())
    }
}

impl AfterRollback for Retries {
    fn decide(&self, failed: &FailedAttempt) -> Verdict {
        if failed.severity != Severity::Transient && failed.attempt >= self.max_attempts {
            return Verdict::Recover;
        }
        Verdict::Retry(self.backoff.wait(failed.failures))
    }
}

/// An error type that the user has declared permanent or transient.
#[derive(Clone, Copy)]
pub(crate) struct DeclaredError {
    matches: fn(&(dyn StdError + 'static)) -> bool,
    severity: Severity,
}

impl DeclaredError {
    pub(crate) fn of<E: StdError + 'static>(severity: Severity) -> Self {
        Self { matches: |error| error.is::<E>(), severity }
    }
}

/// Classifies every failure of one consumer, and decides what follows it.
pub(crate) struct FailurePolicy {
    pub(crate) identity: Arc<ListenerIdentity>,
    pub(crate) after_rollback: Arc<dyn AfterRollback>,
    /// For every wait that `after_rollback` does not choose.
    pub(crate) backoff: Backoff,
    pub(crate) declared_errors: Vec<DeclaredError>,
    pub(crate) outage_guard: OutageGuard,
    /// False for a dead-letter handler, whose records have nowhere else to go. They stall instead of being recovered.
    pub(crate) may_give_up: bool,
}

/// Which of the user's code has failed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FailedCall {
    /// The handler, at a known record.
    Handler,
    /// A batch handler whose attempts have not all named the same record. The outage guard does not count it.
    WholeBatch,
    /// The handler of `run_each_in_batch`, whose records get no second attempt.
    RecordInsideBatch,
    Recoverer,
}

/// What follows a failure.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Decision {
    /// The [`Stop`](crate::Stop) recoverer has asked for the listener to stop.
    StopListener,
    /// Some of the attempt's database work may have committed, and another attempt would repeat it.
    HaltPartition,
    /// The user's code has asked to be called again after this long. That does not use up an attempt.
    RetryAfter(Duration),
    /// Uses up an attempt, and tries again after this long.
    Retry(Duration),
    /// The record is not at fault. Tries again after this long, with no limit, and reports a stall meanwhile.
    Stall(Duration),
    /// Hands the record to the recoverer. If it is the recoverer that has failed, calls it again.
    Recover,
    /// The record has used up its attempts, but so many have failed in a row that this looks like an outage.
    HoldForOutage,
}

impl FailurePolicy {
    /// `attempt` counts the attempts that the record has used, and `failures` includes transient ones too.
    pub(crate) fn failed_attempt(
        &self,
        record: Record,
        cause: Arc<FailureCause>,
        attempt: u32,
        failures: u32,
    ) -> FailedAttempt {
        FailedAttempt {
            record,
            severity: self.severity(&cause),
            cause,
            attempt,
            failures,
            refusals: 0,
            recovery_action: Arc::default(),
            identity: Arc::clone(&self.identity),
        }
    }

    /// `mark` is what the outage guard knows of the record from its earlier failures, and is brought up to date.
    pub(crate) fn decide(&self, failed: &FailedAttempt, call: FailedCall, mark: &mut Option<FailureMark>) -> Decision {
        if failed.cause.kind() == Some(ErrorKind::RecordFailed) {
            return Decision::StopListener;
        }
        if failed.cause.forbids_retry() {
            return Decision::HaltPartition;
        }
        if let Some(wait) = failed.cause.pause() {
            return Decision::RetryAfter(wait);
        }
        let stall = || Decision::Stall(self.backoff.wait(failed.failures));
        if call == FailedCall::Recoverer {
            return Decision::Recover;
        }
        if failed.severity == Severity::Permanent {
            return if self.may_give_up { Decision::Recover } else { stall() };
        }
        if failed.severity == Severity::Unmarked && call != FailedCall::WholeBatch {
            *mark = Some(self.outage_guard.count_failure(*mark));
        }
        let verdict = match call {
            FailedCall::RecordInsideBatch => Some(Verdict::Recover),
            _ => catch_unwind(AssertUnwindSafe(|| self.after_rollback.decide(failed))).ok(),
        };
        match (failed.severity, verdict) {
            (Severity::Unmarked, Some(Verdict::Recover)) if self.may_give_up => {
                let is_allowed = mark.is_none_or(|mark| self.outage_guard.try_allow_recovery(mark));
                if is_allowed { Decision::Recover } else { Decision::HoldForOutage }
            }
            (Severity::Unmarked, Some(Verdict::Retry(wait))) => Decision::Retry(wait.min(MAX_DURATION)),
            (_, Some(Verdict::Retry(wait))) => Decision::Stall(wait.min(MAX_DURATION)),
            // A transient failure is never recovered, and neither is one about which `after_rollback` has panicked.
            _ => stall(),
        }
    }

    /// A [`Failure`](crate::Failure) anywhere among the error's sources takes precedence over a declared type.
    pub(crate) fn severity(&self, cause: &FailureCause) -> Severity {
        let known = |part: &TypedError| {
            let declared = |error| self.declared_errors.iter().find(|it| (it.matches)(error)).map(|it| it.severity);
            part.chain().find_map(Severity::of_link).or_else(|| part.chain().find_map(declared))
        };
        match cause {
            FailureCause::Handler(part) => known(part).unwrap_or(Severity::Unmarked),
            FailureCause::Decode { .. } if cause.parts().all(|part| known(part) == Some(Severity::Transient)) => {
                Severity::Transient
            }
            FailureCause::Decode { .. } => Severity::Permanent,
        }
    }
}

#[cfg(test)]
impl FailurePolicy {
    /// The default retries for a group named `group`, with no outage guard.
    pub(crate) fn sample() -> Self {
        Self {
            identity: Arc::new(ListenerIdentity { group: "group".into(), chain_suffix: None, attempts_per_topic: 1 }),
            after_rollback: Arc::new(Retries::default()),
            backoff: Backoff::default(),
            declared_errors: Vec::new(),
            outage_guard: OutageGuard::default(),
            may_give_up: true,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;
    use crate::error::{BoxError, Error, Failure};

    #[derive(Debug, thiserror::Error)]
    enum Own {
        #[error(transparent)]
        Kafka(Error),
        #[error(transparent)]
        Marked(Failure),
        #[error("while billing")]
        Wrapped(#[source] Failure),
    }

    fn severity<E: Into<BoxError> + 'static>(error: E) -> Severity {
        let declared_errors = vec![DeclaredError::of::<io::Error>(Severity::Permanent)];
        FailurePolicy { declared_errors, ..FailurePolicy::sample() }.severity(&FailureCause::handler(error))
    }

    #[test]
    fn marks_are_found_through_any_wrapper() {
        assert_eq!(severity(Failure::permanent("no")), Severity::Permanent);
        assert_eq!(severity(anyhow::Error::from(Failure::transient("no")).context("outer")), Severity::Transient);
        assert_eq!(severity(Own::Marked(Failure::transient("no"))), Severity::Transient);
        assert_eq!(severity(Own::Wrapped(Failure::permanent("no"))), Severity::Permanent);
        assert_eq!(severity("no"), Severity::Unmarked);
    }

    #[test]
    fn failures_of_kafka_or_the_pool_are_transient() {
        for kind in [ErrorKind::NoProducerAvailable, ErrorKind::Unavailable, ErrorKind::Fenced] {
            assert_eq!(severity(Own::Kafka(Error::new(kind, "no"))), Severity::Transient);
            assert_eq!(severity(anyhow::Error::from(Error::new(kind, "no"))), Severity::Transient);
        }
    }

    #[test]
    fn a_declared_type_is_found_inside_anyhow_but_yields_to_a_mark() {
        assert_eq!(severity(anyhow::Error::from(io::Error::other("no"))), Severity::Permanent);
        assert_eq!(severity(Failure::transient(io::Error::other("no"))), Severity::Transient);
    }

    #[test]
    fn records_that_fail_inside_a_batch_and_outside_one_count_towards_the_same_outage() {
        let after_rollback = Arc::new(Retries::new(1, Backoff::default()));
        let policy =
            FailurePolicy { after_rollback, outage_guard: OutageGuard::new(Some(2)), ..FailurePolicy::sample() };
        let fail = |call| {
            let cause = Arc::new(FailureCause::handler("down"));
            policy.decide(&policy.failed_attempt(Record::sample(0, 0, None), cause, 1, 1), call, &mut None)
        };
        let calls = [FailedCall::RecordInsideBatch, FailedCall::Handler, FailedCall::RecordInsideBatch];
        assert_eq!(calls.map(fail), [Decision::Recover, Decision::Recover, Decision::HoldForOutage]);
        policy.outage_guard.end_streak();
        assert_eq!(fail(FailedCall::Handler), Decision::Recover);
    }

    #[test]
    fn an_index_hides_no_mark() {
        assert_eq!(severity(Failure::at(3, Failure::transient("no"))), Severity::Transient);
        assert_eq!(severity(Failure::at(3, "no")), Severity::Unmarked);
    }
}
