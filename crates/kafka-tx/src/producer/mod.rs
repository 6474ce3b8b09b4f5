//! Producers: how they are made, pooled and driven. Nothing here knows of handlers or scopes.

mod backend;
mod batch_commit;
mod context;
mod factory;
mod group;
mod meter;
mod offset_source;
mod partitioner;
mod pool;
mod protocol;
mod publisher;
mod session;
mod shutdown;
mod suffix;

#[cfg(any(feature = "harness", feature = "operator"))]
pub(crate) use backend::Backend;
pub(crate) use backend::{CommitError, Producer};
#[cfg(feature = "harness")]
pub(crate) use backend::{Deliveries, Health, PlainProducer, Reply};
pub(crate) use batch_commit::commit_batch;
pub use context::ProducerEvent;
pub(crate) use context::{OnEvent, ProducerContext};
pub use factory::{ProducerFactory, ProducerPool};
pub(crate) use group::GroupCommitter;
pub(crate) use offset_source::{OffsetSource, Offsets};
#[cfg(feature = "harness")]
pub(crate) use partitioner::partition_for_key;
#[cfg(feature = "operator")]
pub(crate) use pool::may_sweep;
pub(crate) use pool::{Lease, Pool};
pub(crate) use protocol::ProtocolBackend;
#[cfg(feature = "operator")]
pub(crate) use protocol::{Goal, noted_outcome};
pub use publisher::{OutboxPublisher, Publication, PublishError};
pub(crate) use session::Session;
pub(crate) use shutdown::InFlight;
pub(crate) use suffix::NumberedSuffixes;
pub use suffix::SuffixStrategy;
