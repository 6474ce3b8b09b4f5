//! Ways to watch a listener.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crate::{Error, FailedAttempt, Record, Status, TopicPartition};

/// Something that happened in a listener. See [`ListenerBuilder::on_event`](crate::ListenerBuilder::on_event).
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum ListenerEvent {
    /// The group has given it these partitions. None of their records has been handled yet.
    Assigned(Vec<TopicPartition>),
    /// It has made its last commit for these partitions, and hands them over next.
    Revoked(Vec<TopicPartition>),
    /// It was put out of the group, and these partitions may have a new owner already.
    Lost(Vec<TopicPartition>),
    /// An attempt has failed, and its sends have been dropped.
    Failed(FailedAttempt),
    /// The recoverer's work has committed with the record's offset.
    Recovered(FailedAttempt),
    /// After a fence or an unknown outcome, it starts again from the group's offsets.
    Rewound(Error),
    /// It has had no record for another [`idle_after`](crate::ListenerBuilder::idle_after).
    Idle,
    /// Its status has changed to this.
    Status(Status),
}

/// Sees each attempt at each record, in the handler's task. A panic in it fails the attempt.
pub trait Interceptor: Send + Sync + 'static {
    /// Whether to handle the record. If not, it is passed over and its offset commits as usual.
    fn before(&self, record: &Record) -> bool {
        let _ = record;
        true
    }

    /// The handler has returned. If it succeeded, its sends have yet to commit.
    fn after(&self, record: &Record, succeeded: bool) {
        let _ = (record, succeeded);
    }
}

pub(super) struct Filter<F>(pub(super) F);

impl<F: Fn(&Record) -> bool + Send + Sync + 'static> Interceptor for Filter<F> {
    fn before(&self, record: &Record) -> bool {
        self.0(record)
    }
}

pub(super) type Observer = Arc<dyn Fn(&ListenerEvent) + Send + Sync>;

/// Tells the log and the user's observers.
pub(super) struct Announcer {
    pub(super) group: String,
    pub(super) observers: Vec<Observer>,
}

impl Announcer {
    pub(super) fn announce(&self, event: &ListenerEvent) {
        self.log(event);
        for observer in &self.observers {
            // The panic has been printed, and must not end the listener.
            let _ = catch_unwind(AssertUnwindSafe(|| observer(event)));
        }
    }

    /// Errors can quote a record, so their text goes into fields, which subscribers escape.
    fn log(&self, event: &ListenerEvent) {
        let group = self.group.as_str();
        let names = |all: &[TopicPartition]| all.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ");
        match event {
            ListenerEvent::Assigned(partitions) => tracing::info!(group, partitions = names(partitions), "assigned"),
            ListenerEvent::Revoked(partitions) => tracing::info!(group, partitions = names(partitions), "revoked"),
            ListenerEvent::Lost(partitions) => {
                tracing::warn!(
                    group,
                    partitions = names(partitions),
                    "put out of the group; unfinished work is dropped"
                );
            }
            ListenerEvent::Failed(failed) => {
                let (partition, offset, attempt) = (failed.record.source(), failed.record.offset(), failed.attempt);
                tracing::info!(group, %partition, offset, attempt, error = failed.to_string(), "an attempt failed");
            }
            ListenerEvent::Recovered(failed) => {
                let (partition, offset) = (failed.record.source(), failed.record.offset());
                tracing::warn!(group, %partition, offset, error = failed.to_string(), "a record went to the recoverer");
            }
            ListenerEvent::Rewound(error) => {
                tracing::warn!(group, error = error.to_string(), "starting again from the group's offsets");
            }
            ListenerEvent::Status(Status::Stalled(stalls)) => {
                for stall in stalls {
                    tracing::warn!(group, kind = ?stall.kind, reason = stall.to_string(), "stalled; will try again");
                }
            }
            ListenerEvent::Status(Status::Stopped(Some(error))) => {
                tracing::error!(group, error = error.to_string(), "stopped");
            }
            ListenerEvent::Status(status) => tracing::info!(group, ?status),
            ListenerEvent::Idle => {}
        }
    }
}
