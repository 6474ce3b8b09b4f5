//! The work that the workers are given, and the records and events that it leaves behind. The workers and the checker
//! share only this module.
//!
//! A *unit* is the work for one input record, or one transaction of a *caller*: a task that starts transactions itself
//! and consumes nothing. Each unit sends two output records, to partitions 0 and 1 of its mode's output topic, and in
//! the database modes it also inserts a row. An *incarnation* is one process of a worker, from its start until it is
//! stopped or killed.

mod event_log;
mod planned_fault;
mod record;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

pub(crate) use self::event_log::{DeletedPartition, Event, EventLog, ReportedOutcome};
pub(crate) use self::planned_fault::PlannedFault;
pub(crate) use self::record::{AttemptId, DEADLY_HEADER, KEYS_PER_PARTITION, Output, PROBE_KEY, UnitId};

/// How many partitions an input topic is created with.
pub(crate) const INPUT_PARTITIONS: i32 = 6;
/// The fault that adds partitions to an input topic stops at this many.
pub(crate) const MAX_PARTITIONS: usize = 16;
/// Each start of a worker adds this to its incarnation number, so that number modulo this is the worker's index.
pub(crate) const MAX_WORKERS: u32 = 10;
/// The table for the units' rows. Its `writer` column shows which rows shared a database transaction.
pub(crate) const ROWS_TABLE: &str =
    "CREATE TABLE work (mode TEXT, source BIGINT, seq BIGINT, attempt_id BIGINT, writer BIGINT DEFAULT txid_current())";

/// A way of using the library. Each has topics of its own, and every worker runs them all.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, ValueEnum, Serialize, Deserialize)]
pub(crate) enum Mode {
    /// A listener with the default settings
    Grouped,
    /// A listener that commits each record alone
    Alone,
    /// A listener in key order
    Keys,
    /// A batch listener
    Batches,
    /// A listener with a retry topic
    Retries,
    /// A listener that writes rows, with the journal
    Journal,
    /// The same with shared database commits, in key order on every other worker
    SharedJournal,
    /// Callers whose transactions each have a producer
    Scopes,
    /// Callers that share transactions
    GroupedScopes,
    /// Callers that write rows, and send through the outbox
    Outbox,
}

/// The [`UnitId::source`] for a partition of an input topic that has been recreated `generation` times.
pub(crate) fn source_of(generation: u32, partition: usize) -> u32 {
    generation * MAX_PARTITIONS as u32 + partition as u32
}

/// The name that a value has on the command line.
pub(crate) fn name_of(value: &impl ValueEnum) -> String {
    value.to_possible_value().expect("no value is hidden").get_name().to_owned()
}

impl Mode {
    pub(crate) fn is_listener(self) -> bool {
        !matches!(self, Self::Scopes | Self::GroupedScopes | Self::Outbox)
    }

    /// Whether each unit also inserts a row into the database.
    pub(crate) fn has_rows(self) -> bool {
        self.has_journal() || self == Self::Outbox
    }

    pub(crate) fn has_journal(self) -> bool {
        matches!(self, Self::Journal | Self::SharedJournal)
    }

    /// Whether the mode's listener has `OffsetReset::Latest`, which must not apply to partitions that are added later.
    /// The mode is one whose topic is never recreated, since that would delete the committed offsets which show that
    /// the group is not new.
    pub(crate) fn starts_at_latest(self) -> bool {
        self == Self::Journal
    }

    /// How many units the mode handles each second. The figure is exact for a listener at the full load, and rough for
    /// callers.
    pub(crate) fn per_second(self) -> u32 {
        match self {
            Self::Grouped => 4_800,
            Self::Keys | Self::Batches | Self::Retries => 1_500,
            Self::SharedJournal => 400,
            Self::Journal => 60,
            Self::Alone | Self::Scopes | Self::Outbox => 4,
            Self::GroupedScopes => 10,
        }
    }

    /// The name of the mode's input topic, which is also the name of the group that reads it.
    pub(crate) fn input_topic(self) -> String {
        name_of(&self)
    }

    /// The topics that the mode's listeners read. Each is read in a group that has the topic's name.
    pub(crate) fn consumed_topics(self) -> Vec<String> {
        let retry = (self == Self::Retries).then(|| format!("{}-retry", self.input_topic()));
        self.is_listener().then(|| self.input_topic()).into_iter().chain(retry).collect()
    }

    pub(crate) fn output_topic(self) -> String {
        format!("{}-out", self.input_topic())
    }

    pub(crate) fn dead_letter_topic(self) -> Option<String> {
        self.is_listener().then(|| format!("{}-dlt", self.input_topic()))
    }

    /// What one worker's client ids and transactional ids for this mode start with.
    pub(crate) fn prefix(self, worker: usize) -> String {
        format!("worker{worker}.{}.", name_of(&self))
    }
}
