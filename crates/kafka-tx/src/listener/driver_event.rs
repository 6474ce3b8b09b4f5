//! The messages that reach a driver from the tasks and threads around it.

use tokio::sync::{mpsc, oneshot};

use super::engine::{AssignmentId, AttachmentId, CommitId, JobReport, StartPosition};
use super::seek::{MovedOffset, SeekTo};
use crate::error::Error;
use crate::group::ConsumerSnapshot;
use crate::producer::CommitError;
use crate::record::TopicPartition;
use crate::transaction::{DedicatedTransaction, UnitOutput};

/// A job's report as its worker sends it, with the hooks and the open transaction themselves and not their ids.
pub(super) type WorkerReport = JobReport<UnitOutput, DedicatedTransaction>;

pub(super) enum DriverEvent {
    /// Polling the consumer will return something.
    GroupEventReady,
    /// The partition's queue was empty at the last read, and has records now.
    Readable(AssignmentId),
    JobReport(WorkerReport),
    /// `hooks` are those of the records in the transaction.
    CommitFinished {
        id: CommitId,
        hooks: Vec<AttachmentId>,
        result: Result<(), CommitError>,
    },
    HooksFinished,
    RebalanceCompleted(Result<(), Error>),
    SeekFinished(Result<Vec<Result<StartPosition, Error>>, Error>),
    Snapshot(ConsumerSnapshot),
    /// The user wants to seek. Its destination is to be checked, with no effect on the partitions.
    CheckSeek(SeekRequest<()>),
    Seek(SeekRequest),
    /// The commit of a seek's offsets has ended. The list is empty if it has failed.
    MoveFinished(Vec<MovedOffset>),
}

pub(super) struct SeekRequest<Reply = Vec<MovedOffset>> {
    pub(super) partitions: Vec<TopicPartition>,
    pub(super) to: SeekTo,
    pub(super) reply: oneshot::Sender<Result<Reply, Error>>,
}

/// The channel needs no bound: every event answers one of the driver's own requests, is a seek whose caller waits, or is
/// a wake-up that is not repeated until the driver has acted on it.
#[derive(Debug, Clone)]
pub(super) struct DriverSender(mpsc::UnboundedSender<DriverEvent>);

impl DriverSender {
    pub(super) fn channel() -> (Self, mpsc::UnboundedReceiver<DriverEvent>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), receiver)
    }

    /// If the driver has stopped, the event is dropped.
    pub(super) fn send(&self, event: DriverEvent) {
        let _ = self.0.send(event);
    }
}
