//! Sending a copy of a failed record to a dead-letter or retry topic, with the headers that Spring would add.
//!
//! This is a stored format: the order and encoding of the headers must not change.

use std::fmt::Write;

use super::attempt::FailedAttempt;
use super::cause::{FailureCause, TypedError};
use super::headers::*;
use crate::error::{Error, summary_text};
use crate::record::trace::TraceHeaders;
use crate::record::{Header, NewRecord, Partitioning, TimestampType};
use crate::transaction::Tx;

const MAX_MESSAGE_BYTES: usize = 1_024;
const MAX_TRACE_BYTES: usize = 4_096;

/// These stand where Spring writes the names of its own exception classes.
const HANDLER_FAILED: &str = "kafka_tx::HandlerFailed";
const DECODE_FAILED: &str = "kafka_tx::DecodeFailed";
const UNDECODABLE: &str = "failed to deserialize";

pub(super) type AddedHeaders = Vec<(String, Vec<u8>)>;

/// Which headers are added to a copy. A copy that its topic refuses as too large is sent again with fewer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum HeaderDetail {
    Full,
    /// The headers that say where the record came from, without those that describe the error.
    OriginOnly,
    /// No added headers, so the copy is no larger than the original.
    Bare,
}

impl HeaderDetail {
    /// Each refusal drops more headers. After `Bare` it starts again at `Full`, so that the whole dead letter is
    /// written once its topic's `max.message.bytes` has been raised.
    pub(super) fn after_refusals(refusals: u32) -> Self {
        [Self::Full, Self::OriginOnly, Self::Bare][refusals as usize % 3]
    }
}

/// Sends a copy of the failed record to `topic`. In a retry chain, the copy may be handled from `due_millis` on. The
/// `extra` headers come after Spring's.
pub(super) fn republish(
    failed: &FailedAttempt,
    tx: &Tx,
    topic: &str,
    detail: HeaderDetail,
    due_millis: i64,
    extra: AddedHeaders,
) -> Result<(), Error> {
    with_copy(failed, topic, detail, due_millis, extra, |copy| tx.send_new_record(copy).map(drop))
}

/// Lends `then` the copy that [`republish`] sends.
pub(super) fn with_copy<T>(
    failed: &FailedAttempt,
    topic: &str,
    detail: HeaderDetail,
    due_millis: i64,
    extra: AddedHeaders,
    then: impl FnOnce(NewRecord<'_>) -> T,
) -> T {
    let record = &failed.record;
    let prefix = failed.identity.header_prefix();
    let mut added = AddedHeaders::new();
    if detail == HeaderDetail::Full {
        let errors = error_headers(&failed.cause).into_iter();
        added.extend(errors.map(|(name, text)| (format!("{prefix}{name}"), text.into())));
    }
    if detail != HeaderDetail::Bare {
        // A record from a retry topic keeps the origin headers of its first failure. Only the group header is added
        // again, if the record has been taken over from another group.
        let on_retry_topic = failed.main_topic() != record.topic();
        let is_kept = |name: &str, ours: &[u8]| {
            on_retry_topic && record.header(name).is_some_and(|first| name != ORIGINAL_GROUP || first == ours)
        };
        added.extend(origin_headers(failed, prefix).filter(|(name, value)| !is_kept(name, value)));
        if failed.identity.chain_suffix.is_some() {
            let first = timestamp_header(record, ORIGINAL_TIMESTAMP).filter(|_| on_retry_topic);
            let attempt = if on_retry_topic { chain_attempt(record) } else { 1 };
            added.push((ORIGINAL_TIMESTAMP.into(), encode_timestamp(first.unwrap_or(record.timestamp_millis()))));
            added.push((RETRY_ATTEMPTS.into(), (attempt + 1).to_be_bytes().into()));
            added.push((BACKOFF_TIMESTAMP.into(), encode_timestamp(due_millis)));
        }
        added.extend(extra);
    }
    let stamp = if detail == HeaderDetail::Bare { None } else { TraceHeaders::for_republished(topic) };
    let is_replaced = |header: &Header<'_>| {
        stamp.as_ref().is_some_and(|stamp| stamp.replaces(header)) || is_error_header(header.name, prefix)
    };
    let added = added.iter().map(|(name, value)| Header { name: name.as_bytes(), value: Some(value) });
    let added = added.chain(stamp.iter().flat_map(TraceHeaders::headers));
    then(NewRecord {
        topic,
        partitioning: Partitioning::Preferably(record.partition()),
        timestamp: None,
        key: record.key(),
        value: record.value(),
        headers: &record.headers().filter(|header| !is_replaced(header)).chain(added).collect::<Vec<_>>(),
    })
}

/// The headers that describe the error. The names are returned without their prefix.
fn error_headers(cause: &FailureCause) -> Vec<(&'static str, String)> {
    let exception_headers = |class: &str, cause: &str, message: String, part| {
        vec![
            (EXCEPTION_CLASS, class.into()),
            (EXCEPTION_CAUSE_CLASS, cause.into()),
            (EXCEPTION_MESSAGE, message),
            (EXCEPTION_TRACE, stack_trace(part)),
        ]
    };
    match cause {
        FailureCause::Handler(part) => {
            let message = truncated(format!("Listener failed; {}", summary_text(&*part.error)), MAX_MESSAGE_BYTES);
            exception_headers(HANDLER_FAILED, part.type_name(), message, part)
        }
        FailureCause::Decode { key, value, .. } => {
            let mut headers = Vec::new();
            if let Some(part) = key {
                headers.push((KEY_EXCEPTION_CLASS, DECODE_FAILED.into()));
                // Spring has no `key-exception-cause-fqcn` header, and writes the value's `exception-cause-fqcn` in its
                // place.
                headers.extend(value.is_none().then(|| (EXCEPTION_CAUSE_CLASS, DECODE_FAILED.into())));
                headers.extend([(KEY_EXCEPTION_MESSAGE, UNDECODABLE.into()), (KEY_EXCEPTION_TRACE, stack_trace(part))]);
            }
            headers.extend(
                value.iter().flat_map(|part| exception_headers(DECODE_FAILED, DECODE_FAILED, UNDECODABLE.into(), part)),
            );
            headers
        }
    }
}

/// The headers that say where the record was read, and by which group.
fn origin_headers(failed: &FailedAttempt, prefix: &str) -> impl Iterator<Item = (String, Vec<u8>)> {
    let record = &failed.record;
    let timestamp_type = match record.timestamp_type() {
        TimestampType::CreateTime => "CreateTime",
        TimestampType::LogAppendTime => "LogAppendTime",
        TimestampType::None => "NoTimestampType",
    };
    let headers: [(&str, Vec<u8>); 5] = [
        ("topic", record.topic().into()),
        ("partition", record.partition().to_be_bytes().into()),
        ("offset", record.offset().to_be_bytes().into()),
        ("timestamp", record.timestamp_millis().to_be_bytes().into()),
        ("timestamp-type", timestamp_type.into()),
    ];
    let headers = headers.map(|(name, value)| (format!("{prefix}original-{name}"), value));
    headers.into_iter().chain([(ORIGINAL_GROUP.into(), failed.identity.group.group.clone().into())])
}

/// The error and its causes, laid out like a Java stack trace.
fn stack_trace(part: &TypedError) -> String {
    let mut trace = String::from(part.type_name());
    for (depth, cause) in part.causes().enumerate() {
        let _ = write!(trace, "{}: {cause}", if depth == 0 { "" } else { "\nCaused by" });
    }
    truncated(trace, MAX_TRACE_BYTES)
}

fn truncated(mut text: String, bytes: usize) -> String {
    text.truncate(text.floor_char_boundary(bytes));
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::{ErrorKind, Failure};

    fn header(cause: &FailureCause, name: &str) -> String {
        error_headers(cause).into_iter().find(|(known, _)| *known == name).unwrap().1
    }

    #[test]
    fn the_headers_and_the_text_of_a_failure_include_the_cause_of_our_error() {
        let error = Error::new(ErrorKind::Refused, "cannot encode").with_source(Failure::permanent("no currency"));
        let cause = FailureCause::handler(anyhow::Error::from(error));
        assert_eq!(cause.to_string(), "cannot encode: no currency");
        assert_eq!(header(&cause, EXCEPTION_MESSAGE), "Listener failed; cannot encode: no currency");
        assert_eq!(header(&cause, EXCEPTION_TRACE), "&str: cannot encode\nCaused by: no currency");
    }

    #[test]
    fn the_sources_of_a_handlers_own_error_are_in_the_trace_and_not_in_the_message() {
        let error = anyhow::Error::from(Failure::permanent(std::io::Error::other("reset"))).context("declined");
        let cause = FailureCause::handler(error);
        assert_eq!([format!("{cause}"), format!("{cause:#}")], ["declined", "declined: reset"]);
        assert_eq!(header(&cause, EXCEPTION_MESSAGE), "Listener failed; declined");
        assert!(header(&cause, EXCEPTION_TRACE).ends_with(": declined\nCaused by: reset"));
    }
}
