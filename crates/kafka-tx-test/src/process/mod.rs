//! What every server that a test starts needs.

mod ports;
mod sandbox;

pub(crate) use ports::Ports;
pub(crate) use sandbox::Sandbox;
