//! Kafka transactions for Tokio: exactly-once listeners and producers, at the speed of a batch loop.
//!
//! ```no_run
//! use kafka_tx::{Kafka, Key, Tx};
//! use tokio::signal::ctrl_c;
//! use tokio::signal::unix::{SignalKind, signal};
//!
//! async fn shout(Key(key): Key<String>, text: String, tx: Tx) -> anyhow::Result<()> {
//!     tx.send("loud", key, text.to_uppercase())?;
//!     Ok(())
//! }
//!
//! #[tokio::main]
//! async fn main() -> anyhow::Result<()> {
//!     let kafka = Kafka::builder("localhost:9092").unique_prefix("shouter").connect().await?;
//!     let mut sigterm = signal(SignalKind::terminate())?;
//!     let stop = async move { tokio::select! { _ = sigterm.recv() => {}, _ = ctrl_c() => {} } };
//!     kafka.listener("shouter", ["quiet"]).run(shout).until(stop).await?;
//!     Ok(())
//! }
//! ```
//!
//! | To | Start at |
//! |---|---|
//! | connect | [`Kafka`], [`Tls`], [`Sasl`] |
//! | take settings from files | `SpringConfig`, or deserialise a [`KafkaBuilder`] |
//! | consume, handle and send exactly once | [`ListenerBuilder`], [`Handler`], [`Tx`] |
//! | choose what a failure leads to | [`Failure`], [`AfterRollback`], [`Recoverer`], [`RetryTopics`] |
//! | send in transactions of your own | [`Template`], [`TransactionManager`], [`macro@transactional`] |
//! | commit with a database | the `kafka-tx-sqlx` crate, or [`Resource`], [`Journal`] and [`OutboxPublisher`] |
//! | answer liveness and readiness probes | [`Health`] |
//! | read and write your own types | [`Json`], [`SpringJson`], [`Encode`], [`Decode`] |
//! | read and write Avro, Protobuf or JSON Schema | the `kafka-tx-schema-registry` crate |
//! | handle several event types, add arguments or wrap a handler | [`Router`], [`extract`], [`ListenerBuilder::around`] |
//!
//! # Features
//!
//! None is on by default.
//!
//! | Feature | Adds |
//! |---|---|
//! | `spring` | `SpringConfig`, which loads a Spring Boot service's files and environment |
//! | `opentelemetry` | W3C trace context in record headers |
//! | `tower` | tower's layers around a handler |
//! | `uuid` | `Uuid` as a key or a value, in Java's format |
//! | `kerberos` | SASL/GSSAPI. It needs Cyrus SASL's headers to build, and its GSSAPI module and `kinit` to run |
//!
//! `harness` and `operator` serve `kafka-tx-test` and the `kafka-tx` tool, and what they add is not public API.
//!
//! # Errors and cancellation
//!
//! Every call fails with [`Error`], whose [kind](ErrorKind) says what to do next. Every future may be dropped at any
//! moment: that aborts a transaction whose commit has not begun, and leaves a commit that has begun to run to its end.

mod backoff;
mod client;
mod clock;
mod codec;
mod config;
mod error;
pub mod extract;
mod group;
#[cfg(feature = "harness")]
#[doc(hidden)]
pub mod harness;
mod kafka;
mod keys;
mod listener;
mod load;
#[cfg(feature = "operator")]
#[doc(hidden)]
pub mod operator;
mod outcome;
mod producer;
mod record;
mod recovery;
mod security;
#[cfg(test)]
mod seeds;
mod telemetry;
mod template;
mod transaction;
mod wire;

pub use backoff::Backoff;
pub use bytes::Bytes;
pub use codec::{
    Codecs, Decode, DecodeContext, Encode, EncodeContext, Encoded, JavaClass, JavaClassName, Json, Null, Part,
    SpringJson, TypeMapping,
};
pub use config::{CommitMode, GroupProtocol, OffsetReset};
pub use error::{BoxError, Error, ErrorKind, Failure};
pub use kafka::{Kafka, KafkaBuilder};
/// ```
/// use std::time::Duration;
/// use kafka_tx::{Template, TransactionManager, transactional};
///
/// struct Bank {
///     manager: TransactionManager,
///     template: Template,
/// }
///
/// impl Bank {
///     #[transactional(manager = self.manager, timeout = Duration::from_secs(5))]
///     async fn transfer(&self, from: &str, to: &str, amount: &str) -> anyhow::Result<()> {
///         self.template.send("debits", from, amount).await?;
///         self.template.send("credits", to, amount).await?;
///         Ok(())
///     }
/// }
/// ```
///
pub use kafka_tx_macros::transactional;
#[cfg(feature = "tower")]
pub use listener::HandlerService;
pub use listener::{
    Attempt, Batch, BatchHandler, Batching, Call, Handler, Health, Interceptor, Key, Listener, ListenerBuilder,
    ListenerEvent, ListenerHandle, MovedOffset, Order, RecoveryHandler, ResetCause, RetryGroups, Router, SeekTo, Stall,
    StallKind, State, Status,
};
#[cfg(feature = "spring")]
pub use load::SpringConfig;
pub use outcome::{Outcome, Side};
pub use producer::{
    OutboxPublisher, ProducerEvent, ProducerFactory, ProducerPool, Publication, PublishError, SuffixStrategy,
};
pub use record::{ConsumerOffsets, Delivery, EncodedRecord, Header, OutgoingRecord, Receipt, Record, TopicPartition};
pub use recovery::{
    AfterRollback, DeadLetters, FailedAttempt, Letter, Recoverer, Retries, RetryTopics, Severity, Skip, Stop, Verdict,
};
pub use security::{KeyStore, Sasl, Tls, Token};
pub use template::Template;
pub use transaction::{
    Completion, Enlisted, Journal, JournalEntry, JournalKey, JournalPage, Propagation, Resource, ResourceFault,
    ResourceLimits, Transaction, TransactionManager, Tx,
};
