//! Listeners: consume, run a handler, and commit its sends in one transaction with the input's offset.
//!
//! Each consumer of a listener has one [`driver`] task. The driver asks the [`engine`] what to do, gives records to the
//! [`worker`] tasks that call the user's code, and reaches Kafka through the traits of [`cluster`].

mod builder;
pub(crate) mod cluster;
mod commands;
mod config;
mod consumer_spec;
mod control;
pub(crate) mod crash_mark;
mod driver;
mod driver_event;
mod engine;
mod event;
mod foreign_records;
mod handle;
mod handler;
mod health;
mod journal;
mod paused_partitions;
pub(crate) mod retry_groups;
pub(crate) mod seek;
mod status;
mod telemetry;
mod worker;

pub use builder::ListenerBuilder;
pub(crate) use config::ListenerConfig;
#[cfg(feature = "spring")]
pub(crate) use config::checked_retry_topics;
pub use config::{Batching, Order, RetryGroups};
#[cfg(feature = "harness")]
pub(crate) use engine::{StartCommit, StartPosition};
pub use event::{Interceptor, ListenerEvent, ResetCause};
pub use handle::{Listener, ListenerHandle};
#[cfg(feature = "tower")]
pub use handler::HandlerService;
pub use handler::{
    Attempt, Batch, BatchHandler, Call, FromRecord, FromRef, Handler, Header, HeaderName, Input, Key, RecoveryHandler,
    Router, State, StopSignal,
};
pub use health::Health;
pub use seek::{MovedOffset, SeekTo};
pub use status::{Stall, StallKind, Status};
