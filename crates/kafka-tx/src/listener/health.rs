//! What to tell an orchestrator's probes.

use std::fmt;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::engine::Readiness;
use super::status::{StallKind, Status};

/// How long a driver's report may be overdue before the listener is not live. A driver reports at least once a second,
/// so this is far beyond what a busy machine could explain.
const LIVENESS_TIMEOUT: Duration = Duration::from_secs(60);

/// Whether listeners are live and ready, from [`ListenerHandle::health`](crate::ListenerHandle::health).
///
/// It displays as `ok`, or as a line for each reason why not. Those quote no error and no record, so a probe's answer
/// can carry them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Health {
    live: bool,
    reasons: Vec<String>,
}

impl Health {
    /// Live and ready. With [`unready`](Self::unready) and [`dead`](Self::dead), it lets other parts of a service, such
    /// as an outbox's relay, answer the same probe.
    pub fn ready() -> Self {
        Self { live: true, reasons: Vec::new() }
    }

    /// Live, but not ready. A probe's answer shows `reason`, so keep errors and records out of it.
    pub fn unready(reason: impl Into<String>) -> Self {
        Self { live: true, reasons: vec![reason.into()] }
    }

    /// Neither live nor ready, so that the service is restarted.
    pub fn dead(reason: impl Into<String>) -> Self {
        Self { live: false, reasons: vec![reason.into()] }
    }

    /// False only if a restart can help: a listener has stopped with an error, or its task has not run for a minute.
    ///
    /// A stalled listener is live. It is trying again already, and a restart would add a rebalance to its trouble.
    pub fn is_live(&self) -> bool {
        self.live
    }

    /// Whether every listener is a member of its group, is not stopping, and has no [`Stall`](crate::Stall) that holds
    /// all of its partitions up, nor one on each of them.
    ///
    /// One that is paused, has no partitions, or waits on only some of them is ready.
    pub fn is_ready(&self) -> bool {
        self.reasons.is_empty()
    }

    /// The health of both: live if both are, and ready if both are.
    #[must_use]
    pub fn and(mut self, other: Self) -> Self {
        self.reasons.extend(other.reasons);
        Self { live: self.live && other.live, ..self }
    }

    pub(super) fn combined<'a>(all: impl Iterator<Item = (&'a DriverHealth, &'a Status)>) -> Self {
        all.map(|(driver, status)| driver.health(status)).fold(Self::ready(), Self::and)
    }
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.reasons.is_empty() { f.write_str("ok") } else { f.write_str(&self.reasons.join("\n")) }
    }
}

/// What the probes need from a driver besides its status: whether it is in its group, and whether its task still runs.
#[derive(Debug)]
pub(super) struct DriverHealth {
    group: String,
    state: Mutex<LastReport>,
}

#[derive(Debug)]
struct LastReport {
    overdue_at: Instant,
    readiness: Readiness,
}

impl DriverHealth {
    pub(super) fn new(group: &str) -> Self {
        let state =
            Mutex::new(LastReport { overdue_at: Instant::now() + LIVENESS_TIMEOUT, readiness: Readiness::default() });
        Self { group: group.to_owned(), state }
    }

    /// Records that the driver is running now, and that it will call this again within `interval`.
    pub(super) fn expect_next_report_within(&self, interval: Duration) {
        self.state.lock().overdue_at = Instant::now() + interval + LIVENESS_TIMEOUT;
    }

    pub(super) fn set_readiness(&self, readiness: Readiness) {
        self.state.lock().readiness = readiness;
    }

    fn health(&self, status: &Status) -> Health {
        let LastReport { overdue_at, readiness } = *self.state.lock();
        let stalls = if let Status::Stalled(stalls) = status { &stalls[..] } else { &[] };
        // All instances may pause or run suspects at once, and their other endpoints must stay in service.
        let listener_stall = stalls
            .iter()
            .find(|stall| stall.partition.is_none() && !matches!(stall.kind, StallKind::Pause | StallKind::CrashGuard));
        let partition_stall = stalls.iter().find(|stall| stall.partition.is_some());
        let blocking_stall = listener_stall.or(partition_stall.filter(|_| readiness.is_every_partition_stalled));
        let reason = |problem: &str| format!("listener {:?} {problem}", self.group);
        match (status, blocking_stall) {
            (Status::Stopped(Some(error)), _) => Health::dead(reason(&format!("has failed ({:?})", error.kind()))),
            (Status::Stopped(None), _) => Health::unready(reason("has stopped")),
            _ if Instant::now() > overdue_at => Health::dead(reason("is stuck: something blocks its thread")),
            (Status::Stopping, _) => Health::unready(reason("is stopping")),
            (_, Some(stall)) => Health::unready(reason(&format!("is stalled ({:?})", stall.kind))),
            _ if !readiness.is_member => Health::unready(reason("has not joined its group")),
            _ => Health::ready(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_driver_that_no_longer_reports_is_not_live_unless_it_has_stopped() {
        let driver = DriverHealth::new("g");
        assert_eq!(driver.health(&Status::Running).to_string(), "listener \"g\" has not joined its group");
        driver.set_readiness(Readiness { is_member: true, is_every_partition_stalled: false });
        driver.expect_next_report_within(Duration::from_secs(10));
        tokio::time::advance(Duration::from_secs(70)).await;
        assert!(driver.health(&Status::Running).is_ready());
        tokio::time::advance(Duration::from_secs(1)).await;
        let live = [Status::Running, Status::Stopping, Status::Stopped(None)].map(|it| driver.health(&it).is_live());
        assert_eq!(live, [false, false, true]);
    }
}
