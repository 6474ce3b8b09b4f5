//! The trait of a handler's arguments, and the arguments that are not parts of a record.

use std::any::{TypeId, type_name};

use super::input::{ExtractFailure, Input, Many, One, Recovering};
use super::record_parts::RecordPart;
use super::stop_signal::StopSignal;
use crate::codec::deref;
use crate::error::Failure;
use crate::recovery::FailedAttempt;
use crate::transaction::{Enlisted, Resource, Tx};

/// A handler's argument: a clone of the listener's [`state`](crate::ListenerBuilder::state), or a [part](FromRef) of it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct State<S>(pub S);

/// Makes a part of a listener's state `S`, so that a handler can take `State<Self>`.
///
/// ```
/// use std::sync::Arc;
/// use kafka_tx::extract::FromRef;
///
/// #[derive(Clone)]
/// struct App {
///     currency: Arc<str>,
/// }
///
/// impl FromRef<App> for Arc<str> {
///     fn from_ref(app: &App) -> Self {
///         app.currency.clone()
///     }
/// }
/// ```
pub trait FromRef<S> {
    /// The part. It is made for each call of the handler.
    fn from_ref(state: &S) -> Self;
}

impl<S: Clone> FromRef<S> for S {
    #[inline]
    fn from_ref(state: &S) -> Self {
        state.clone()
    }
}

/// A handler's argument: the attempt's number, from 1.
///
/// Transient failures do not raise it. It is counted in memory, so it starts again after a restart, a rewind, or a
/// rebalance that takes the partition away. On a [retry topic](crate::RetryTopics), each earlier try at a
/// topic counts as `max_attempts`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Attempt(pub u32);

/// A batch handler's argument: the records, in order within each partition. It is never empty.
///
/// `T` is a value, a [`Key`](crate::Key), a [`Header`](crate::extract::Header), a [`Record`](crate::Record), or a tuple of
/// two or three of those. A record that cannot be decoded is recovered by itself.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Batch<T>(pub Vec<T>);

deref!(State to T, Batch to Vec<T>);

impl<T> IntoIterator for Batch<T> {
    type Item = T;
    type IntoIter = std::vec::IntoIter<T>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a, T> IntoIterator for &'a Batch<T> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}

/// A resource that a handler takes as an argument.
#[derive(Debug, Clone, Copy)]
pub struct RequiredResource {
    pub(in crate::listener) id: TypeId,
    pub(in crate::listener) name: &'static str,
}

/// The `Via` of this library's own arguments.
#[derive(Debug)]
pub enum BuiltIn {}

/// A type that a handler can take. `S` is the listener's state, and `Shape` is the kind of handler. `Via` only keeps the
/// implementation for every `Decode` apart from the one for every `FromRecord`, which would otherwise overlap.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be an argument of this handler",
    label = "this takes a `{Self}`",
    note = "a value is text, bytes, a signed number, `Json<T>` or another `Decode`, and a key is the same in `Key<T>`",
    note = "the `T` in a codec needs that codec's traits: `Deserialize`, and for `Avro<T>` also `AvroSchema`",
    note = "`State<T>` needs the listener's state, which is `{S}`, to be a `T`, or `T` to implement `FromRef` for it",
    note = "a `Batch` is for `run_batch` alone, and a `FailedAttempt` for `recover_with`; neither takes a value or a key",
    note = "for an argument of your own, implement `kafka_tx::extract::FromRecord`"
)]
pub trait Argument<S, Shape, Via>: Sized + Send {
    fn required_resource() -> Option<RequiredResource> {
        None
    }

    fn extract(input: &Input<'_, S>, failure: &mut ExtractFailure) -> impl Future<Output = Option<Self>> + Send;
}

#[diagnostic::do_not_recommend]
impl<S, T: RecordPart> Argument<S, One, BuiltIn> for T {
    #[inline]
    fn extract(input: &Input<'_, S>, failure: &mut ExtractFailure) -> impl Future<Output = Option<Self>> + Send {
        T::read(input.record(), input.tx.codecs(), failure)
    }
}

#[diagnostic::do_not_recommend]
impl<S: Sync, T: RecordPart> Argument<S, Many, BuiltIn> for Batch<T> {
    async fn extract(input: &Input<'_, S>, failure: &mut ExtractFailure) -> Option<Self> {
        // An earlier argument has failed, and its record's index and errors must not be overwritten.
        if failure.has_errors() {
            return None;
        }
        let mut items = Vec::with_capacity(input.records.len());
        for record in input.records {
            let Some(item) = T::read(record, input.tx.codecs(), failure).await else {
                let errors = failure.errors();
                errors.index = items.len();
                errors.other = errors.other.take().map(|error| Failure::at(items.len(), error).into());
                return None;
            };
            items.push(item);
        }
        Some(Batch(items))
    }
}

/// Implements an argument that is there at once.
macro_rules! ready_argument {
    ([$($generics:tt)*] $type:ty, $shape:ty, |$input:ident| $value:expr) => {
        #[diagnostic::do_not_recommend]
        impl<S, $($generics)*> Argument<S, $shape, BuiltIn> for $type {
            #[inline]
            fn extract($input: &Input<'_, S>, _: &mut ExtractFailure) -> impl Future<Output = Option<Self>> + Send {
                std::future::ready($value)
            }
        }
    };
}
ready_argument!([Shape] Tx, Shape, |input| Some(input.tx.clone()));
ready_argument!([Shape, T: FromRef<S> + Send] State<T>, Shape, |input| Some(State(T::from_ref(input.state))));
ready_argument!([Shape] Attempt, Shape, |input| Some(Attempt(input.attempt)));
ready_argument!([] StopSignal, One, |input| Some(input.stop_signal.clone()));
ready_argument!([] StopSignal, Many, |input| Some(input.stop_signal.clone()));
ready_argument!([] FailedAttempt, Recovering, |input| input.failed.cloned());

#[diagnostic::do_not_recommend]
impl<S, Shape, R: Resource> Argument<S, Shape, BuiltIn> for Enlisted<R> {
    fn required_resource() -> Option<RequiredResource> {
        Some(RequiredResource { id: TypeId::of::<R>(), name: type_name::<R>() })
    }

    fn extract(input: &Input<'_, S>, failure: &mut ExtractFailure) -> impl Future<Output = Option<Self>> + Send {
        std::future::ready(failure.keep(input.tx.enlisted(None).map_err(Into::into)))
    }
}
