//! The numbers by which the engine and the driver refer to things.
//!
//! No number is used twice, so a late result for something that has been dropped is never taken for its successor's.

/// One partition, read from one starting offset. A rewind or a new assignment gives the partition a new id.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct AssignmentId(pub(super) u64);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct JobId(pub(super) u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct CommitId(pub(super) u64);

/// A seek that the user has asked for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct MoveId(pub(super) u64);

/// A record's hooks or an open transaction. Dropping either has side effects, so the driver holds them, and the engine
/// hands each id back exactly once: to have the hooks run, the transaction committed, or either discarded.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct AttachmentId(u64);

impl AttachmentId {
    pub(crate) fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// A record's sequence number within its assignment, from 0. Unlike offsets, these have no gaps.
pub(super) type Seq = u64;

/// A record that has been fetched and whose offset has not been committed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct RecordRef {
    pub(super) assignment: AssignmentId,
    pub(super) seq: Seq,
}
