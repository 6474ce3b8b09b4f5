//! The transaction that the current task is in.

use crate::Tx;

tokio::task_local! {
    static CURRENT: Option<Tx>;
}

pub(super) fn current() -> Option<Tx> {
    CURRENT.try_with(Clone::clone).ok().flatten()
}

/// Runs `future` in `tx`, or in no transaction at all.
#[inline]
pub(crate) fn within<F: Future>(tx: Option<Tx>, future: F) -> impl Future<Output = F::Output> {
    CURRENT.scope(tx, future)
}
