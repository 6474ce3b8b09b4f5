//! The time of day, for retry records' due times.

use std::time::{SystemTime, UNIX_EPOCH};

/// Milliseconds since the Unix epoch. When a test pauses Tokio's clock and moves it on, this moves with it.
pub(crate) fn unix_millis() -> i64 {
    let millis = |time: SystemTime| time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64);
    // Read in this order, the runtime's clock is ahead of the real one only if a test has moved it.
    let runtime = tokio::time::Instant::now().into_std();
    millis(SystemTime::now() + runtime.saturating_duration_since(std::time::Instant::now()))
}
