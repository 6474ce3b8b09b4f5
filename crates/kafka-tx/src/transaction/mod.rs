//! Units of work, the handle that sends in them, and the ways in which they begin and end.

mod alone;
mod ambient;
mod explicit;
mod hooks;
mod manager;
mod options;
mod stage;
mod tx;

pub(crate) use alone::Alone;
pub(crate) use ambient::within;
pub use explicit::Transaction;
pub(crate) use hooks::Hooks;
pub use hooks::{Completion, Outcome};
pub use manager::{Propagation, TransactionManager};
pub(crate) use options::{Deadline, Options};
pub(crate) use stage::{Stage, Unit};
pub use tx::Tx;
