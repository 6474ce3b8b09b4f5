//! The arguments that are parts of one record, and so can also be the elements of a batch.

use std::fmt;
use std::ops::Deref;

use super::input::{ExtractFailure, permanent_unless_marked};
use crate::codec::deref;
use crate::codec::{Codecs, Decode, Part};
use crate::error::{BoxError, Error};
use crate::record::Record;
use crate::recovery::TypedError;

/// A handler's argument: the record's key, decoded. Take `Key<Option<T>>` if it can be null.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Key<T>(pub T);

/// A handler's argument: the value of the record's last header with `H`'s name.
///
/// A record whose header is missing or cannot be decoded goes to the recoverer at once.
///
/// ```
/// use kafka_tx::extract::{Header, HeaderName};
///
/// struct Tenant;
///
/// impl HeaderName for Tenant {
///     const NAME: &str = "tenant";
///     type Value = String;
/// }
///
/// async fn greet(Header(tenant): Header<Tenant>) -> anyhow::Result<()> {
///     println!("a record of {tenant}");
///     Ok(())
/// }
/// ```
pub struct Header<H: HeaderName>(pub H::Value);

/// Names a header and its type, for a [`Header`] argument.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not name a header",
    note = "`Header<H>` takes a type of your own that implements `kafka_tx::extract::HeaderName`, with the header's \
            `NAME` and the type of its `Value`"
)]
pub trait HeaderName: 'static {
    /// The header's name. Case matters.
    const NAME: &'static str;
    /// What its bytes are read as, by [`Decode::decode`]. An `Option` accepts a record without the header.
    type Value: Decode + Send;
}

deref!(Key to T);

impl<H: HeaderName> Deref for Header<H> {
    type Target = H::Value;

    fn deref(&self) -> &H::Value {
        &self.0
    }
}

/// Leaves out the value, which may be secret.
impl<H: HeaderName> fmt::Debug for Header<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Header").field(&H::NAME).finish_non_exhaustive()
    }
}

/// An argument, or an element of a [`Batch`](crate::Batch), that is made from one record. On `None`, `failure` says why.
pub trait RecordPart: Sized + Send {
    fn read(
        record: &Record,
        codecs: &Codecs,
        failure: &mut ExtractFailure,
    ) -> impl Future<Output = Option<Self>> + Send;
}

impl<T: Decode + Send> RecordPart for T {
    #[inline]
    async fn read(record: &Record, codecs: &Codecs, failure: &mut ExtractFailure) -> Option<Self> {
        let result = record.decode(Part::Value, codecs).await;
        result.map_err(|error| failure.errors().value = Some(TypedError::undecodable(error))).ok()
    }
}

impl<T: Decode + Send> RecordPart for Key<T> {
    #[inline]
    async fn read(record: &Record, codecs: &Codecs, failure: &mut ExtractFailure) -> Option<Self> {
        let result = record.decode(Part::Key, codecs).await;
        result.map(Key).map_err(|error| failure.errors().key = Some(TypedError::undecodable(error))).ok()
    }
}

impl<H: HeaderName> RecordPart for Header<H> {
    async fn read(record: &Record, _: &Codecs, failure: &mut ExtractFailure) -> Option<Self> {
        let result = match record.header(H::NAME) {
            Some(bytes) => H::Value::decode(bytes),
            None => {
                H::Value::decode_null().map_err(|_| "it is missing; make its `Value` an `Option` to accept that".into())
            }
        };
        let explain = |cause: BoxError| {
            let message = format!("cannot decode the header {:?}", H::NAME);
            Error::of_codec(message, permanent_unless_marked(cause)).into()
        };
        failure.keep(result.map(Header).map_err(explain))
    }
}

impl RecordPart for Record {
    #[inline]
    async fn read(record: &Record, _: &Codecs, _: &mut ExtractFailure) -> Option<Self> {
        Some(record.clone())
    }
}

impl<A: RecordPart, B: RecordPart> RecordPart for (A, B) {
    async fn read(record: &Record, codecs: &Codecs, failure: &mut ExtractFailure) -> Option<Self> {
        let first = A::read(record, codecs, failure).await;
        first.zip(B::read(record, codecs, failure).await)
    }
}

impl<A: RecordPart, B: RecordPart, C: RecordPart> RecordPart for (A, B, C) {
    async fn read(record: &Record, codecs: &Codecs, failure: &mut ExtractFailure) -> Option<Self> {
        let ((first, second), third) = <((A, B), C)>::read(record, codecs, failure).await?;
        Some((first, second, third))
    }
}
