//! One partition's part in finding a record that kills the process.
//!
//! | The last owner died in this scope | The next one |
//! |---|---|
//! | `Unlimited`, with no record committed since its start | stays a few records ahead of the committed offset, for a while |
//! | `Limited` | runs each of those few records alone |
//! | `Isolated` | counts a crash against the first of them |
//!
//! Once a record has committed in the `Unlimited` scope there is no mark, so steady running costs nothing.

use std::time::{Duration, Instant};

use crate::listener::crash_mark::{CrashMark, ProcessId, Scope};
use crate::listener::engine::ids::Seq;
use crate::listener::engine::messages::CrashHistory;

/// How many records a listener's partitions together may run ahead of their offsets in the `Limited` scope. After
/// another crash each of them costs two transactions.
const LIMITED_RECORDS: usize = 64;
/// The `Limited` scope lasts until records have been committing for this long, and in this many commits. The last owner died
/// before its first commit, so the record that killed it is not far ahead, though further if commits are slow.
const LIMITED_FOR: Duration = Duration::from_secs(10);
const LIMITED_COMMITS: u32 = 200;

/// The default has nothing to watch for: it allows every record, and stores no mark.
#[derive(Clone, Copy, Default)]
pub(in crate::listener::engine) struct CrashGuard(Option<Watch>);

#[derive(Clone, Copy)]
struct Watch {
    process: ProcessId,
    /// The mark that should be stored now.
    wanted: CrashMark,
    /// The mark that is stored, as the next owner would act on it.
    stored: CrashMark,
    /// The offset that the mark was found with.
    start_offset: i64,
    /// The end of the log at that time. No later record can have caused an earlier crash.
    log_end: i64,
    /// The `records` for a `Limited` scope.
    limited_records: u32,
    first_commit_at: Option<Instant>,
    commits: u32,
    /// The first record is on its way to the recoverer because of its crashes.
    is_giving_up: bool,
}

impl CrashGuard {
    /// `offset` is where the partition starts, and `partition_count` is how many the listener has.
    pub(super) fn new(history: CrashHistory, process: ProcessId, offset: i64, partition_count: usize) -> Self {
        let limited_records = (LIMITED_RECORDS / partition_count.max(1)).max(1) as u32;
        let scope = match history.mark.scope {
            scope if !history.has_other_process_died(process) => scope,
            Scope::Unlimited => Scope::Limited { records: limited_records },
            Scope::Limited { records } => Scope::Isolated { records, crashes: 0 },
            Scope::Isolated { records, crashes } => Scope::Isolated { records, crashes: crashes.saturating_add(1) },
        };
        // After a rewind this process's own mark is still right, unless it says that a record runs alone.
        let is_still_right = |&id: &ProcessId| id == process && !matches!(scope, Scope::Isolated { .. });
        let wanted = CrashMark { scope, running_in: history.mark.running_in.filter(is_still_right), ..history.mark };
        Self(Some(Watch {
            process,
            wanted,
            stored: if history.has_other_process_died(process) { wanted } else { history.mark },
            start_offset: offset,
            log_end: history.log_end.unwrap_or(i64::MAX),
            limited_records,
            first_commit_at: None,
            commits: 0,
            is_giving_up: false,
        }))
    }

    #[inline]
    pub(super) fn is_watching(&self) -> bool {
        self.0.is_some()
    }

    /// How many records from the committed offset on may be dispatched.
    #[inline]
    pub(super) fn max_lead(&self) -> Seq {
        let Some(Watch { wanted, stored, .. }) = &self.0 else { return Seq::MAX };
        let is_marked = stored.running_in.is_some() && wanted.running_in.is_some() && stored.scope == wanted.scope;
        match wanted.scope {
            // The scheduler has the mark stored once it has chosen this record, and before it starts it.
            Scope::Isolated { .. } => 1,
            _ if !is_marked => 0,
            Scope::Limited { records } => records.into(),
            Scope::Unlimited => Seq::MAX,
        }
    }

    #[inline]
    pub(in crate::listener::engine) fn is_isolated(&self) -> bool {
        self.0.is_some_and(|watch| matches!(watch.wanted.scope, Scope::Isolated { .. }))
    }

    /// How often in a row the process has died while the partition's first record ran alone. `offset` is that record's,
    /// since compaction may have removed the one that was counted against.
    pub(super) fn crashes_at(&self, offset: i64) -> u32 {
        match self.0 {
            Some(Watch { wanted: CrashMark { scope: Scope::Isolated { crashes, .. }, .. }, start_offset, .. })
                if start_offset == offset =>
            {
                crashes
            }
            _ => 0,
        }
    }

    pub(in crate::listener::engine) fn given_up(&self) -> u32 {
        self.0.map_or(0, |watch| watch.wanted.given_up)
    }

    /// Whether, by the stored mark, a crash would now count against the first record.
    pub(in crate::listener::engine) fn is_marked_as_running_alone(&self) -> bool {
        self.0.is_some_and(|Watch { stored, .. }| {
            stored.running_in.is_some() && matches!(stored.scope, Scope::Isolated { .. })
        })
    }

    /// Whether the offset has to be committed even if it has not moved.
    #[inline]
    pub(in crate::listener::engine) fn has_mark_to_store(&self) -> bool {
        self.0.is_some_and(|watch| watch.wanted != watch.stored)
    }

    pub(in crate::listener::engine) fn set_running(&mut self, is_running: bool) {
        if let Some(watch) = &mut self.0 {
            watch.wanted.running_in = is_running.then_some(watch.process);
        }
    }

    /// The handler has returned from the first record, with any result, so that record's crashes are no longer in a row.
    pub(in crate::listener::engine) fn on_survived(&mut self) {
        if let Some(Watch { wanted: CrashMark { scope: Scope::Isolated { crashes, .. }, .. }, .. }) = &mut self.0 {
            *crashes = 0;
        }
    }

    pub(in crate::listener::engine) fn on_giving_up(&mut self) {
        if let Some(watch) = &mut self.0 {
            watch.is_giving_up = true;
        }
    }

    /// Another record explains the crashes, so there is no need to run this one's records alone.
    pub(in crate::listener::engine) fn on_cause_found_elsewhere(&mut self) {
        if let Some(watch) = &mut self.0
            && matches!(watch.wanted.scope, Scope::Isolated { crashes: 0, .. })
            && watch.wanted.running_in.is_none()
        {
            watch.wanted.scope = Scope::Limited { records: watch.limited_records };
        }
    }

    pub(in crate::listener::engine) fn on_handler_succeeded(&mut self) {
        if let Some(watch) = &mut self.0 {
            watch.wanted.given_up = 0;
        }
    }

    /// The mark to store with a commit of so many `records`, which moves the partition to `offset`.
    pub(in crate::listener::engine) fn mark_for_commit(&self, records: usize, offset: i64, now: Instant) -> CrashMark {
        self.0.and_then(|watch| watch.after_commit(records, offset, now)).map(|watch| watch.wanted).unwrap_or_default()
    }

    /// `mark` is the result of [`mark_for_commit`](Self::mark_for_commit) for the same arguments.
    pub(super) fn on_committed(&mut self, records: usize, offset: i64, started_at: Instant, mark: CrashMark) {
        let Some(watch) = self.0 else { return };
        self.0 = watch.after_commit(records, offset, started_at).map(|watch| Watch { stored: mark, ..watch });
    }

    /// Leaves the stored mark as it is. That can make the next owner count a crash that has not happened.
    pub(super) fn abandon_mark(&mut self) {
        if let Some(watch) = &mut self.0 {
            watch.stored = watch.wanted;
        }
    }
}

impl Watch {
    /// `None` if that commit ends the watch.
    fn after_commit(mut self, records: usize, offset: i64, now: Instant) -> Option<Self> {
        if records == 0 {
            if let Scope::Isolated { crashes, .. } = &mut self.wanted.scope
                && offset != self.start_offset
            {
                *crashes = 0;
            }
            // The log can end in transaction markers, which are passed by a commit of their own.
            return (self.first_commit_at.is_none() || offset < self.log_end).then_some(self);
        }
        if std::mem::take(&mut self.is_giving_up) {
            // Records that kill the process tend to come together, and the next is found sooner in this scope.
            let scope = Scope::Limited { records: self.limited_records };
            self.wanted = CrashMark { scope, running_in: None, given_up: self.wanted.given_up.saturating_add(1) };
            return Some(self);
        }
        match self.wanted.scope {
            _ if offset >= self.log_end => None,
            Scope::Unlimited | Scope::Isolated { records: 1, .. } => None,
            Scope::Limited { .. } => {
                self.commits = self.commits.saturating_add(1);
                let is_time_up = now >= *self.first_commit_at.get_or_insert(now) + LIMITED_FOR;
                (!is_time_up || self.commits < LIMITED_COMMITS).then_some(self)
            }
            Scope::Isolated { records, .. } => {
                self.wanted.scope = Scope::Isolated { records: records - 1, crashes: 0 };
                Some(self)
            }
        }
    }
}
