//! What `kafka-tx seek` prints.

use std::fmt;

use serde::Serialize;

use super::journal::{JournalEffect, JournalState};
use super::seek_plan::{PartitionPlan, SeekPlan, WaitingRetries};
use crate::counting::cell;
use crate::output::{BAD, BOLD, Table, count, number, safe};

#[derive(Serialize)]
pub(super) struct SeekReport {
    group: String,
    pub(super) dry_run: bool,
    pub(super) moved: bool,
    repeated: i64,
    pub(super) passed_over: i64,
    /// If this is false, `repeated` and `passed_over` are upper bounds.
    exact: bool,
    journal: JournalState,
    /// The flags without which a real run would refuse.
    pub(super) needs: Vec<&'static str>,
    partitions: Vec<SeekRow>,
    retries: Vec<WaitingRetries>,
}

#[derive(Serialize)]
struct SeekRow {
    group: String,
    topic: String,
    partition: i32,
    committed_offset: Option<i64>,
    new_offset: i64,
    past_the_end: bool,
    repeated: i64,
    passed_over: i64,
    exact: bool,
    #[serde(flatten)]
    journal: JournalEffect,
    #[serde(skip)]
    is_change: bool,
}

impl SeekRow {
    fn new((plan, journal): (&PartitionPlan, &JournalEffect)) -> Self {
        let PartitionPlan { to_move, is_past_the_end, is_backwards, between } = plan;
        let (repeated, passed_over) = if *is_backwards { (between.records, 0) } else { (0, between.records) };
        Self {
            group: to_move.from.group.clone(),
            topic: to_move.from.partition.topic().to_owned(),
            partition: to_move.from.partition.partition(),
            committed_offset: to_move.from.offset,
            new_offset: to_move.to,
            past_the_end: *is_past_the_end,
            repeated,
            passed_over,
            exact: !between.is_upper_bound,
            journal: journal.clone(),
            is_change: to_move.is_change() || journal.resets_journal,
        }
    }

    fn cells(&self) -> [String; 7] {
        [
            self.group.clone(),
            self.topic.clone(),
            self.partition.to_string(),
            self.committed_offset.map_or("-".into(), |offset| offset.to_string()),
            self.new_offset.to_string(),
            cell(self.repeated, self.exact),
            cell(self.passed_over, self.exact),
        ]
    }
}

impl SeekReport {
    pub(super) fn new(group: &str, plan: &SeekPlan, effects: &[JournalEffect], journal: JournalState) -> Self {
        let partitions = Vec::from_iter(plan.partitions.iter().zip(effects).map(SeekRow::new));
        Self {
            group: group.to_owned(),
            dry_run: false,
            moved: false,
            repeated: partitions.iter().map(|row| row.repeated).sum(),
            passed_over: partitions.iter().map(|row| row.passed_over).sum(),
            exact: partitions.iter().all(|row| row.exact),
            journal,
            needs: Vec::new(),
            partitions,
            retries: plan.retries.clone(),
        }
    }

    pub(super) fn has_changes(&self) -> bool {
        self.partitions.iter().any(|row| row.is_change)
    }

    pub(super) fn resets_journal(&self) -> bool {
        self.partitions.iter().any(|row| row.journal.resets_journal)
    }

    pub(super) fn lost_sends(&self) -> usize {
        self.partitions.iter().map(|row| row.journal.lost_sends).sum()
    }

    /// The table, and all that the operator has to know before agreeing.
    pub(super) fn plan(&self) -> impl fmt::Display {
        fmt::from_fn(|f| {
            let headings = ["GROUP", "TOPIC", ">PARTITION", ">COMMITTED", ">NEW", ">REPEATED", ">PASSED-OVER"];
            writeln!(f, "{}", Table::new(headings, self.partitions.iter().map(SeekRow::cells)))?;
            writeln!(f, "{BOLD}That {}{BOLD:#}", self.totals())?;
            if !self.exact {
                writeln!(
                    f,
                    "Counting stopped early at <=, and took each further offset for a record. --exact counts all."
                )?;
            }
            if self.partitions.iter().any(|row| row.committed_offset.is_none()) {
                writeln!(f, "A partition in which the group has no offset counts from its oldest record.")?;
            }
            if self.partitions.iter().any(|row| row.past_the_end) {
                writeln!(
                    f,
                    "An offset is past the end of a log that was cut short, so repeated records may be new ones."
                )?;
            }
            self.retries.iter().try_for_each(|retries| write_retries(f, retries))?;
            self.write_journal(f)
        })
    }

    fn totals(&self) -> String {
        let records = |total: i64| {
            format!("{}{}", if self.exact || total == 0 { "" } else { "at most " }, count(total, "record"))
        };
        format!("repeats {} and passes over {}.", records(self.repeated), records(self.passed_over))
    }

    fn write_journal(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.resets_journal() {
            let partitions =
                count(self.partitions.iter().filter(|row| row.journal.resets_journal).count(), "partition");
            writeln!(
                f,
                "{BAD}The journal is reset in {partitions}: from the new offset on, records write their rows again.{BAD:#}"
            )?;
        }
        if self.lost_sends() > 0 {
            writeln!(
                f,
                "{BAD}The journal has the rows of {} whose sends would never go out.{BAD:#} To have them sent, first run \
                 the listener until `kafka-tx journal status` shows none ahead.",
                count(self.lost_sends(), "record")
            )?;
        }
        match self.journal {
            JournalState::Unused => {
                writeln!(f, "The database has no journal of these partitions for this group and cluster.")?
            }
            JournalState::Unknown if self.passed_over > 0 => writeln!(
                f,
                "No database was given. If the group has a journal, it can hold sends for the records that are passed \
                 over, which would be lost."
            )?,
            _ => {}
        }
        if self.journal == JournalState::Unknown && self.repeated > 0 {
            writeln!(
                f,
                "If the group has a journal, its listener will stall until you run this with --database-url and \
                 --reset-journal."
            )?;
        }
        Ok(())
    }
}

fn write_retries(f: &mut fmt::Formatter<'_>, retries: &WaitingRetries) -> fmt::Result {
    let (topic, group) = (safe(&retries.topic), safe(&retries.group));
    let (at_most, at_least) = if retries.exact { ("", "") } else { ("at most ", "at least ") };
    let waiting = count(retries.waiting, "record");
    write!(f, "{topic} keeps {at_most}{waiting} for the group {group} to retry, which --drop-retries passes over.")?;
    if retries.also_repeated > 0 {
        write!(f, " {BAD}The main topic repeats {at_least}{} of them too.{BAD:#}", number(retries.also_repeated))?;
    }
    writeln!(f)
}

impl fmt::Display for SeekReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let group = safe(&self.group);
        if self.moved {
            return writeln!(f, "Moved {group}. It {}", self.totals());
        }
        write!(f, "{}", self.plan())?;
        match &self.needs[..] {
            _ if !self.has_changes() => writeln!(f, "{group} is there already."),
            [] => writeln!(f, "This was a dry run, and nothing was changed."),
            flags => writeln!(f, "This was a dry run. A real one takes {}.", flags.join(" and ")),
        }
    }
}
