//! The partitions that the listener owns, each with the records that it has read and not committed.

mod assigned;
mod crash_guard;
mod dispatch_order;
mod offsets;
mod set;
mod stalls;
mod window;

pub(super) use assigned::AssignedPartition;
pub(super) use set::Partitions;
pub(super) use window::{Attached, BufferedOutput};
