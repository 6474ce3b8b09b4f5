//! The channels between a listener's handle and its drivers: requests go one way, and statuses and assignments the other.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;

use super::event::ListenerEvent;
use super::paused_partitions::PausedPartitions;
use super::status::Status;
use crate::error::{Error, ErrorKind};
use crate::record::TopicPartition;

/// What the user has asked of all the drivers behind one handle.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum DesiredState {
    Running,
    Paused,
    Stopped,
}

/// Once a stop has been requested, later requests change nothing.
pub(super) fn request_state(sender: &watch::Sender<DesiredState>, state: DesiredState) {
    sender.send_if_modified(|current| {
        let is_change = *current != DesiredState::Stopped && *current != state;
        if is_change {
            *current = state;
        }
        is_change
    });
}

/// What a handle shares with all its drivers. The lists have an entry for each driver.
#[derive(Debug, Clone)]
pub(super) struct Channels {
    /// A driver that stops by itself sets this too, to make the others stop.
    pub(super) desired_state: watch::Sender<DesiredState>,
    pub(super) paused_partitions: watch::Sender<PausedPartitions>,
    pub(super) statuses: watch::Sender<Vec<Status>>,
    pub(super) assignments: Arc<Mutex<Vec<BTreeSet<TopicPartition>>>>,
}

impl Channels {
    pub(super) fn new(drivers: usize) -> Self {
        Self {
            desired_state: watch::Sender::new(DesiredState::Running),
            paused_partitions: watch::Sender::default(),
            statuses: watch::Sender::new(vec![Status::Running; drivers]),
            assignments: Arc::new(Mutex::new(vec![BTreeSet::new(); drivers])),
        }
    }
}

/// One driver's end of the channels.
pub(super) struct ControlChannel {
    channels: Channels,
    /// The driver's entry in their lists.
    index: usize,
    desired_state: watch::Receiver<DesiredState>,
    paused_partitions: watch::Receiver<PausedPartitions>,
    last_status: Option<Status>,
}

impl ControlChannel {
    pub(super) fn new(index: usize, channels: &Channels) -> Self {
        Self {
            channels: channels.clone(),
            index,
            desired_state: channels.desired_state.subscribe(),
            paused_partitions: channels.paused_partitions.subscribe(),
            last_status: None,
        }
    }

    /// `None` if they have not changed since the last call.
    pub(super) fn changed_paused_partitions(&mut self) -> Option<PausedPartitions> {
        let paused = self.paused_partitions.borrow_and_update();
        paused.has_changed().then(|| paused.clone())
    }

    pub(super) fn update_assignment(&self, event: &ListenerEvent) {
        match event {
            ListenerEvent::Assigned(added) => {
                self.channels.assignments.lock()[self.index].extend(added.iter().cloned())
            }
            ListenerEvent::Revoked(removed) | ListenerEvent::Lost(removed) => {
                let assignment = &mut self.channels.assignments.lock()[self.index];
                removed.iter().for_each(|partition| _ = assignment.remove(partition));
            }
            _ => {}
        }
    }

    pub(super) fn desired_state(&mut self) -> DesiredState {
        *self.desired_state.borrow_and_update()
    }

    /// Waits until the user asks for another state, or pauses or resumes partitions.
    pub(super) async fn changed(&mut self) {
        // Neither can fail, because `self` holds their senders.
        tokio::select! {
            _ = self.desired_state.changed() => {}
            // Waiting has marked the change as seen, which would hide it from `changed_paused_partitions`.
            _ = self.paused_partitions.changed() => self.paused_partitions.mark_changed(),
        }
    }

    /// If the status has changed, calls `on_change` and then makes it visible to the handle.
    pub(super) fn set_status(&mut self, status: Status, on_change: impl FnOnce(Status)) {
        if self.last_status.as_ref().is_some_and(|last| last.is_equivalent_to(&status)) {
            return;
        }
        if matches!(status, Status::Stopping | Status::Stopped(_)) {
            request_state(&self.channels.desired_state, DesiredState::Stopped);
        }
        if matches!(status, Status::Stopped(_)) {
            self.channels.assignments.lock()[self.index].clear();
        }
        on_change(status.clone());
        self.last_status = Some(status.clone());
        self.channels.statuses.send_modify(|statuses| statuses[self.index] = status);
    }
}

/// Without this, `ListenerHandle::stopped` would wait for ever for a driver whose task has been dropped.
impl Drop for ControlChannel {
    fn drop(&mut self) {
        if !matches!(self.last_status, Some(Status::Stopped(_))) {
            let message = "the listener's task panicked, or its runtime shut down. Start the listener again";
            self.set_status(Status::Stopped(Some(Error::new(ErrorKind::Unavailable, message))), |_| {});
        }
    }
}
