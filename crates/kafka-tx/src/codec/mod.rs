//! How keys and values become bytes, and back.

mod context;
mod decode;
mod deref;
mod encode;
mod java;
mod json;
mod plain;
mod spring_json;

pub(crate) use context::Envelope;
pub use context::{Codecs, DecodeContext, EncodeContext, Part};
pub use decode::Decode;
pub(crate) use deref::deref;
pub use encode::{Encode, Encoded};
pub(crate) use encode::{LaterEncoding, ReadyEncoding};
pub use json::Json;
pub use plain::Null;
pub use spring_json::{JavaClass, JavaClassName, SpringJson, TypeMapping};
