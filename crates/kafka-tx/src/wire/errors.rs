//! What the protocol's error codes mean for a caller.

use kafka_protocol::ResponseError as Code;

use crate::error::{Error, ErrorKind};

/// The most of a broker's own text that an error quotes.
const MAX_QUOTED_CHARS: usize = 400;

/// The kind of error that `code` amounts to, and advice to append to its message. The advice is empty or starts with a
/// semicolon.
pub(crate) fn classify(code: Code) -> (ErrorKind, &'static str) {
    match code {
        Code::ProducerFenced | Code::InvalidProducerEpoch | Code::InvalidTxnState => (
            ErrorKind::Fenced,
            "; most likely another instance runs with the same `transaction_id_prefix`, and each needs its own, which \
             `unique_prefix` makes",
        ),
        // `UnknownProducerId` does not belong here, since it comes from a partition's leader and leaves the transaction
        // open (KIP-360).
        Code::InvalidProducerIdMapping => (
            ErrorKind::Fenced,
            "; the broker has forgotten the producer: set `max_age` below its `transactional.id.expiration.ms`",
        ),
        Code::IllegalGeneration
        | Code::UnknownMemberId
        | Code::GroupIdNotFound
        | Code::RebalanceInProgress
        | Code::StaleMemberEpoch
        | Code::FencedMemberEpoch => (ErrorKind::Rebalanced, ""),
        Code::FencedInstanceId => {
            (ErrorKind::Fenced, "; another instance has the same `static_member` id, and each needs its own")
        }
        // Under KIP-848 the joining member is refused, even if the `group.instance.id` is held by its own dead
        // predecessor.
        Code::UnreleasedInstanceId => (
            ErrorKind::Unavailable,
            "; this passes once the broker has timed a dead holder of the `static_member` id out, and if it lasts, \
             another instance has the same id, and each needs its own",
        ),
        Code::MessageTooLarge | Code::RecordListTooLarge => {
            (ErrorKind::Refused, "; send less, or raise the topic's `max.message.bytes`")
        }
        Code::InvalidRecord => (ErrorKind::Refused, "; a compacted topic, for one, needs a key on every record"),
        Code::InvalidTimestamp => (ErrorKind::Refused, "; see the topic's `message.timestamp.*.max.ms`"),
        Code::UnknownTopicOrPartition => (ErrorKind::MissingTopic, "; create the topic, or correct its name"),
        Code::TopicAuthorizationFailed
        | Code::GroupAuthorizationFailed
        | Code::ClusterAuthorizationFailed
        | Code::TransactionalIdAuthorizationFailed => (ErrorKind::Unauthorized, "; grant this client the missing ACL"),
        Code::SaslAuthenticationFailed | Code::UnsupportedSaslMechanism | Code::IllegalSaslState => {
            (ErrorKind::Unauthorized, "; check the credentials and the SASL mechanism")
        }
        Code::InvalidTransactionTimeout => {
            (ErrorKind::Config, "; lower `transaction_timeout`, or raise the broker's `transaction.max.timeout.ms`")
        }
        Code::InvalidSessionTimeout => (
            ErrorKind::Config,
            "; keep `session_timeout` within the broker's `group.min.session.timeout.ms` and its maximum",
        ),
        Code::OffsetMetadataTooLarge => {
            (ErrorKind::Config, "; raise the broker's `offset.metadata.max.bytes` to 1024 or more")
        }
        Code::InconsistentGroupProtocol => (ErrorKind::Config, "; use the `group_protocol` of the other members"),
        Code::UnsupportedCompressionType => (ErrorKind::Config, "; choose another `compression.type`"),
        Code::UnsupportedVersion
        | Code::UnsupportedAssignor
        | Code::InvalidRegularExpression
        | Code::InvalidGroupId => (ErrorKind::Config, ""),
        _ => (ErrorKind::Unavailable, ""),
    }
}

/// Turns a response's error code into an error, if it is one. `detail` is the broker's own text, if it gave any.
pub(super) fn check(code: i16, detail: Option<&str>) -> Result<(), Error> {
    Code::try_from_code(code).map_or(Ok(()), |code| Err(refusal(code, detail)))
}

pub(crate) fn refusal(code: Code, detail: Option<&str>) -> Error {
    let (kind, advice) = classify(code);
    let detail = detail.filter(|text| !text.is_empty()).map(|text| format!(" ({})", quoted(text)));
    let message = format!("the broker answered {}{}{advice}", name(code), detail.unwrap_or_default());
    Error::new(kind, message).with_kafka_error_code(Some(code.code()))
}

/// A broker's text, made safe for a terminal or a log.
pub(super) fn quoted(text: &str) -> String {
    text.chars().take(MAX_QUOTED_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// The code's name in Kafka's documentation and logs, such as `NOT_COORDINATOR`.
fn name(code: Code) -> String {
    let words = format!("{code:?}");
    let starts_word = |at: usize, c: char| at > 0 && c.is_ascii_uppercase();
    let letters = words.char_indices().flat_map(|(at, c)| starts_word(at, c).then_some('_').into_iter().chain([c]));
    letters.collect::<String>().to_ascii_uppercase()
}

pub(crate) fn has_code(error: &Error, code: Code) -> bool {
    error.kafka_error_code() == Some(code.code())
}

/// Whether the error is about one topic, so that a request without that topic may succeed.
pub(crate) fn is_about_topic(error: &Error) -> bool {
    error.kind() == ErrorKind::MissingTopic || has_code(error, Code::TopicAuthorizationFailed)
}

/// Whether the same request can succeed if it is sent again.
pub(crate) fn is_transient(error: &Error) -> bool {
    error.kind() == ErrorKind::Unavailable
        && error.kafka_error_code().and_then(Code::try_from_code).is_none_or(|code| {
            code.is_retriable() || matches!(code, Code::ConcurrentTransactions | Code::OperationNotAttempted)
        })
}

pub(super) fn unavailable(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unavailable, message)
}
