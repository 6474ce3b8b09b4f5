//! A file to which all processes of a run append what the checker cannot learn from Kafka or from the database.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{Mode, UnitId};
use crate::faults::FaultKind;

const FILE: &str = "events.jsonl";

/// What the library told a caller about its transaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum ReportedOutcome {
    Committed,
    Aborted,
    Unknown,
}

/// An input partition just before its topic was deleted.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct DeletedPartition {
    pub(crate) written: u32,
    /// The group's committed offset was at least this.
    pub(crate) consumed: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Event {
    /// A caller is about to start a transaction.
    Began(Mode, UnitId),
    /// A caller's call has returned this outcome.
    Returned(Mode, UnitId, ReportedOutcome),
    /// A caller's after-completion hook was given this outcome. The hook runs even if the call was dropped.
    HookCalled(Mode, UnitId, ReportedOutcome),
    /// The mode's input topic is about to be deleted and created again.
    Deleted(Mode, Vec<DeletedPartition>),
    /// This input aborts the worker that handles it, so it must be dead-lettered.
    Deadly(Mode, UnitId),
    /// A fault in the user's code has fired.
    FaultFired(Mode, FaultKind, SystemTime),
    /// A worker has panicked or exited unexpectedly, or a listener or relay has stopped with an error.
    Crashed(String),
}

#[derive(Debug)]
pub(crate) struct EventLog(File);

impl EventLog {
    /// Creates the file, or empties that of an earlier run.
    pub(crate) fn create(directory: &Path) -> Result<()> {
        File::create(directory.join(FILE)).map(drop).context("cannot create the event log")
    }

    pub(crate) fn open(directory: &Path) -> Result<Self> {
        File::options().append(true).open(directory.join(FILE)).map(Self).context("cannot open the event log")
    }

    /// Writes the event in one unbuffered append, so that processes cannot mix their lines and a kill loses none.
    pub(crate) fn append(&self, event: &Event) {
        let line = serde_json::to_string(event).expect("every event can be written as JSON") + "\n";
        (&self.0).write_all(line.as_bytes()).expect("cannot write the event log");
    }

    pub(crate) fn read(directory: &Path, mut each: impl FnMut(Event)) -> Result<()> {
        for line in BufReader::new(File::open(directory.join(FILE))?).lines() {
            each(serde_json::from_str(&line?).context("the event log is damaged")?);
        }
        Ok(())
    }
}
