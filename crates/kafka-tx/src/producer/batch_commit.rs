//! Commits the records of many units in one transaction.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tracing::Instrument;

use super::backend::CommitError;
use super::offset_source::Offsets;
use super::pool::Pool;
use crate::error::{Error, ErrorKind};
use crate::record::SendRange;
use crate::telemetry::warn_bounded;

/// Sends `ranges` and `offsets` in one transaction, waiting up to `wait` for a producer. Once it has one, the transaction
/// runs to its end even if this future is dropped.
pub(crate) async fn commit_batch(
    pool: &Arc<Pool>,
    ranges: Vec<SendRange>,
    offsets: Option<Offsets>,
    wait: Duration,
) -> Result<(), CommitError> {
    let grouped_ids = pool.grouped_ids();
    let has_short_timeout = grouped_ids.is_some();
    let mut lease = grouped_ids.unwrap_or(pool).lease(wait).await?;
    let (pool, in_flight) = (Arc::clone(pool), pool.context.shutdown.track());
    let commit = async move {
        let (_in_flight, began) = (in_flight, Instant::now());
        let result = lease.begin().commit_with(&ranges, offsets.as_ref()).await;
        drop(lease);
        pool.note_grouped_commit(began.elapsed());
        match result {
            // It has certainly aborted. The short time-out is meant for a dead instance, and must not fail a slow one.
            Err(failure) if has_short_timeout && failure.error.kind() == ErrorKind::TimedOut => {
                warn_bounded!(
                    took = ?began.elapsed(),
                    "a grouped commit was too slow for its short time-out, so it is made again with `transaction_timeout`"
                );
                pool.lease(wait).await?.begin().commit_with(&ranges, offsets.as_ref()).await
            }
            result => result,
        }
    };
    tokio::spawn(commit.in_current_span()).await.unwrap_or_else(|cause| Err(Error::outcome_unknown(cause).into()))
}
