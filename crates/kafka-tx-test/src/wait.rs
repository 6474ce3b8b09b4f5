//! Waiting for a condition rather than for a length of time.

use std::time::Duration;

use tokio::time::{Instant, sleep};

/// The limit on every wait. Only a failing test waits this long, so it can be generous to a busy machine.
pub(crate) const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

/// Polls `probe` until it gives a value.
///
/// ```no_run
/// # async fn example(cluster: kafka_tx_test::Cluster) {
/// kafka_tx_test::eventually("both workers to join", async || {
///     (cluster.group_members("billing").await.len() == 2).then_some(())
/// })
/// .await;
/// # }
/// ```
///
/// # Panics
///
/// After a minute without one, naming `what`.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Deadline::start();
    loop {
        if let Some(value) = probe().await {
            return value;
        }
        assert!(deadline.pause().await, "waited {WAIT_TIMEOUT:?} for {what}");
    }
}

/// Paces a polling loop and bounds it.
pub(crate) struct Deadline {
    started_at: Instant,
}

impl Deadline {
    pub(crate) fn start() -> Self {
        Self { started_at: Instant::now() }
    }

    pub(crate) fn passed(&self) -> bool {
        self.started_at.elapsed() >= WAIT_TIMEOUT
    }

    /// Sleeps briefly, and tells whether there is time for another try.
    #[must_use]
    pub(crate) async fn pause(&self) -> bool {
        // A try costs several connections, so quick polls in a long wait would take the processors from the broker.
        sleep((self.started_at.elapsed() / 8).clamp(Duration::from_millis(20), Duration::from_millis(200))).await;
        !self.passed()
    }
}

/// Runs blocking work off Tokio's workers, passing on its panic.
pub(crate) async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

#[cfg(test)]
mod tests {
    #[tokio::test(start_paused = true)]
    #[should_panic(expected = "waited 60s for pigs to fly")]
    async fn a_condition_that_never_holds_is_named() {
        super::eventually("pigs to fly", async || None::<()>).await;
    }
}
