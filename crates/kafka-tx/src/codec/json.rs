//! JSON, with nothing about its type on the wire.

use std::borrow::Cow;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::decode::Decode;
use super::deref::deref;
use super::encode::Encode;
use crate::error::BoxError;

/// A key or value that is JSON on the wire. For Spring's JSON deserializer, send a [`SpringJson`](crate::SpringJson).
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Json<T>(pub T);

deref!(Json to T);

impl<T: Serialize> Encode for Json<T> {
    fn encode(&self) -> Result<Option<Cow<'_, [u8]>>, BoxError> {
        Ok(Some(serde_json::to_vec(&self.0)?.into()))
    }
}

impl<T: DeserializeOwned> Decode for Json<T> {
    fn decode(bytes: &[u8]) -> Result<Self, BoxError> {
        Ok(Json(serde_json::from_slice(bytes)?))
    }
}
