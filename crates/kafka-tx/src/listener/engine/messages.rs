//! What passes between the engine and the driver, which does its I/O.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use super::ids::{AssignmentId, AttachmentId, CommitId, JobId, MoveId};
use crate::listener::crash_mark::{CrashMark, ProcessId};
use crate::listener::event::ListenerEvent;
use crate::record::{Position, Record, SendRange, Sends, TopicPartition};
use crate::recovery::{FailedAttempt, FailureCause};
use crate::transaction::Completion;

/// A vector that holds one item without allocating. A slow handler gets jobs of one record, so this saves several
/// allocations for each.
pub(crate) type InlineVec<T> = smallvec::SmallVec<[T; 1]>;

/// The current time, which the driver passes in so that a simulation can choose it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Now {
    pub(crate) instant: Instant,
    pub(crate) unix_millis: i64,
}

/// Something that the engine tells the driver to do.
pub(crate) enum Action {
    /// Complete the pending rebalances, then call `on_rebalance_completed`.
    CompleteRebalance,
    /// Seek these partitions to the group's committed offsets, then call `on_seek_result`.
    SeekToCommitted(Vec<TopicPartition>),
    /// Commit the offsets that this seek leads to, then call `on_move_finished`.
    MoveOffsets(MoveId),
    /// Tell the caller of this seek that the listener does not have all its partitions.
    CancelMove(MoveId),
    /// Read this partition whenever the engine lists it as `fetchable`, and pass its records to `on_fetched`.
    StartReading(AssignmentId, TopicPartition),
    StopReading(AssignmentId),
    /// Give this to a worker, and pass the worker's reports to `on_job_report`.
    RunJob(JobRequest),
    CancelJob(JobId),
    /// Tell this job's handler that its partition is being drained.
    SignalStop(JobId),
    /// Commit this transaction, then call `on_commit_result`.
    Commit(CommitRequest),
    /// Tell these hooks how their transaction ended, then call `on_hooks_finished`.
    RunHooks(Vec<AttachmentId>, Completion),
    /// These hooks and open transactions belong to work that will never commit.
    Discard(Vec<AttachmentId>),
    /// Pass this to the log, the metrics and the user's observers.
    Publish(ListenerEvent),
}

/// Records for the handler, or one record for the recoverer.
#[derive(Default)]
pub(crate) struct JobRequest {
    pub(crate) id: JobId,
    pub(crate) records: InlineVec<Record>,
    pub(crate) attempt: u32,
    /// Whether the handler has failed with these records before.
    pub(crate) is_retry: bool,
    /// If this is set, the job is for the recoverer, and this is the handler's last failure.
    pub(crate) recover: Option<Box<FailedAttempt>>,
}

/// A worker's result for a job. Workers fill in the hooks and the open transaction themselves, and the driver replaces
/// them with ids before the engine sees the report.
pub(crate) struct JobReport<Output = RecordOutput, Transaction = AttachmentId> {
    pub(crate) id: JobId,
    /// One for each record that has succeeded, from the job's first record on. A batch has all of them or none.
    pub(crate) outputs: InlineVec<Output>,
    pub(crate) sends: Arc<Sends>,
    /// With `CommitMode::Alone`, the open transaction to which the sends have gone already. `sends` is then empty.
    pub(crate) transaction: Option<Transaction>,
    /// The records that `run_each_in_batch` has recovered along the way.
    pub(crate) recovered: Vec<FailedAttempt>,
    /// The job was for the recoverer, but the journal had a result for the record, so the recoverer was not called.
    pub(crate) is_from_journal: bool,
    /// How many records the handler has succeeded with since the job's last report, for the outage guard.
    pub(crate) successes: u32,
    pub(crate) status: JobStatus,
}

/// What the handler's call for one record has left to be committed.
#[derive(Default)]
pub(crate) struct RecordOutput {
    /// The indices of its sends among the report's.
    pub(crate) range: Range<u32>,
    pub(crate) bytes: usize,
    pub(crate) hooks: Option<AttachmentId>,
}

/// What became of the first record in a job that has no output. The worker has not started the records after that one,
/// and the engine dispatches them again.
pub(crate) enum JobStatus {
    /// There is no such record, or the worker has not started it either.
    Returned {
        /// The worker stopped early, or would have, because a handler had to wait or the job ran out of time or memory.
        was_slow: bool,
    },
    /// Its handler is waiting for something. The job stays running with this one record, and another report follows.
    Waiting,
    /// The database transaction that the job's records shared met a deadlock or was held open for too long.
    Contended,
    /// It has failed. In a batch or a shared database transaction, `index` names the record at fault if that is known.
    Failed { cause: Arc<FailureCause>, index: Option<usize> },
    /// The record at `index` has failed inside `run_each_in_batch`, and the outage guard has forbidden recovering it.
    HeldForOutage { cause: Arc<FailureCause>, index: usize },
}

/// The contents of one Kafka transaction.
pub(crate) struct CommitRequest {
    pub(crate) id: CommitId,
    pub(crate) sends: Vec<SendRange>,
    /// An open transaction that holds the sends already, and only needs the offsets added.
    pub(crate) transaction: Option<AttachmentId>,
    pub(crate) hooks: Vec<AttachmentId>,
    /// How many input records the offsets cover.
    pub(crate) inputs: usize,
    pub(crate) offsets: Vec<(TopicPartition, Position)>,
    /// To be stored with the offsets of these partitions. The others get no mark.
    pub(crate) crash_marks: BTreeMap<TopicPartition, CrashMark>,
}

/// Where a seek has put the consumer in one partition.
#[derive(Debug, Clone)]
pub(crate) struct StartPosition {
    pub(crate) position: Position,
    pub(crate) commit: StartCommit,
    /// Tells the user why the position is not the group's committed offset, unless that has been told before.
    pub(crate) event: Option<ListenerEvent>,
    /// `None` if the cluster's offsets do not outlast the process, so that there can be no crash to notice.
    pub(crate) crash_history: Option<CrashHistory>,
}

impl StartPosition {
    pub(crate) fn new(position: Position, commit: StartCommit) -> Self {
        Self { position, commit, event: None, crash_history: None }
    }
}

/// What the crash guard starts from in one partition.
#[derive(Debug, Clone, Copy)]
pub(crate) struct CrashHistory {
    /// The mark that is stored with the offset.
    pub(crate) mark: CrashMark,
    /// The last stable offset, if the partition's leader has answered.
    pub(crate) log_end: Option<i64>,
}

impl CrashHistory {
    pub(super) fn has_other_process_died(&self, this: ProcessId) -> bool {
        self.mark.running_in.is_some_and(|process| process != this)
    }
}

/// When a start position has to become the group's committed offset.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum StartCommit {
    /// It is the committed offset already.
    NotNeeded,
    /// Before anything is read, because after a rewind the same position could not be found again.
    BeforeReading,
    /// With the first read's offsets. Only a read confirms that the topic has not been recreated since the seek.
    AfterReading,
}

/// What a readiness probe needs to know beside the status.
#[derive(Debug, Default, Clone, Copy)]
pub(crate) struct Readiness {
    pub(crate) is_member: bool,
    pub(crate) is_every_partition_stalled: bool,
}

/// How far a listener has come with one partition, for its gauges.
pub(crate) struct PartitionProgress {
    pub(crate) name: TopicPartition,
    /// How many records have been read and not committed.
    pub(crate) uncommitted_records: u64,
    /// The offset of the first of those, or `next_offset` if there are none.
    pub(crate) first_uncommitted_offset: Option<i64>,
    /// The offset that is read next. It is unknown until the seek has finished.
    pub(crate) next_offset: Option<i64>,
    pub(crate) input_bytes: usize,
    pub(crate) output_bytes: usize,
}
