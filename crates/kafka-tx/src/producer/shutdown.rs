//! Counts what is running on one `Kafka`, so that closing can wait for it and refuse more.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::error::{Error, ErrorKind};

/// Closing waits until this has been dropped.
pub(crate) type InFlight = TaskTrackerToken;

#[derive(Default)]
pub(crate) struct Shutdown {
    /// Transactions and plain sends.
    work: TaskTracker,
    listeners: TaskTracker,
    stops: Arc<Mutex<Stops>>,
}

#[derive(Default)]
struct Stops {
    next_key: u64,
    by_key: HashMap<u64, Stop>,
}

struct Stop {
    request: Box<dyn Fn() + Send>,
    stop_timeout: Duration,
}

/// Held for as long as one of a listener's consumers runs.
pub(crate) struct RunningListener {
    stops: Arc<Mutex<Stops>>,
    key: u64,
    _in_flight: InFlight,
}

impl Shutdown {
    /// Lets new work begin, unless the `Kafka` is closed.
    pub(crate) fn admit(&self) -> Result<InFlight, Error> {
        admit(&self.work)
    }

    /// For a part of work that has been admitted, which can outlive the rest.
    pub(crate) fn track(&self) -> InFlight {
        self.work.token()
    }

    /// Lets a listener start, unless closing has begun. Closing calls `request_stop`, which must not block.
    pub(crate) fn admit_listener(
        &self,
        stop_timeout: Duration,
        request_stop: impl Fn() + Send + 'static,
    ) -> Result<RunningListener, Error> {
        // The lock is taken first, so that a close which comes just after the admission finds the stop.
        let mut stops = self.stops.lock();
        let _in_flight = admit(&self.listeners)?;
        let key = stops.next_key;
        stops.next_key += 1;
        stops.by_key.insert(key, Stop { request: Box::new(request_stop), stop_timeout });
        Ok(RunningListener { stops: Arc::clone(&self.stops), key, _in_flight })
    }

    /// Tells the listeners to stop, and returns the longest of their `stop_timeout`s.
    pub(super) fn begin(&self) -> Duration {
        let stops = self.stops.lock();
        self.listeners.close();
        if stops.by_key.is_empty() {
            self.work.close();
        }
        stops.by_key.values().for_each(|stop| (stop.request)());
        stops.by_key.values().map(|stop| stop.stop_timeout).max().unwrap_or_default()
    }

    /// Waits for the listeners, and then for all other work. That is admitted until the listeners have stopped or their time
    /// is up, since a handler may need a template to finish its record.
    pub(super) async fn drain(&self, stop_timeout: Duration) {
        let _ = timeout(stop_timeout, self.listeners.wait()).await;
        self.work.close();
        self.listeners.wait().await;
        self.work.wait().await;
    }

    /// What [`drain`](Self::drain) is still waiting for, with advice.
    pub(super) fn unfinished(&self) -> Option<&'static str> {
        if !self.listeners.is_empty() {
            return Some("a listener has not stopped: see whether a handler blocks its thread");
        }
        let advice =
            "a transaction, its hooks or a send has not ended: end every transaction first, and check that Kafka is up";
        (!self.work.is_empty()).then_some(advice)
    }
}

/// The token is taken before the check, so that either this sees the close or the close sees the token.
fn admit(tracker: &TaskTracker) -> Result<InFlight, Error> {
    let in_flight = tracker.token();
    if tracker.is_closed() {
        let message = "`Kafka::close` has been called, so nothing new can begin: close it last, or connect again";
        return Err(Error::new(ErrorKind::Closed, message));
    }
    Ok(in_flight)
}

impl Drop for RunningListener {
    fn drop(&mut self) {
        self.stops.lock().by_key.remove(&self.key);
    }
}
