//! The dead letter for a record that an operator skips, for `kafka-tx skip`.

use std::sync::Arc;

use super::attempt::FailedAttempt;
use super::cause::FailureCause;
use super::ownership::ListenerIdentity;
use super::republish::{HeaderDetail, with_copy};
use super::severity::Severity;
use crate::clock;
use crate::record::{EncodedRecord, Record};

/// Stands where a handler's error would be in the dead letter's headers.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Skipped(String);

/// The dead letters that the listener would try in turn, if `topic` refused them as too large: with all headers, without
/// those for the error, and with no added headers.
pub(crate) fn letters_for_skipped(
    record: &Record,
    identity: ListenerIdentity,
    topic: &str,
    message: &str,
) -> [EncodedRecord; 3] {
    let failed = FailedAttempt {
        record: record.clone(),
        cause: Arc::new(FailureCause::handler(Skipped(message.to_owned()))),
        severity: Severity::Permanent,
        attempt: 1,
        failures: 1,
        refusals: 0,
        recovery_action: Arc::default(),
        identity: Arc::new(identity),
    };
    [HeaderDetail::Full, HeaderDetail::OriginOnly, HeaderDetail::Bare].map(|detail| {
        with_copy(&failed, topic, detail, clock::unix_millis(), Vec::new(), EncodedRecord::from_new_record)
    })
}
