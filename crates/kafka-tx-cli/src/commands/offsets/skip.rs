//! `kafka-tx skip`.

use std::{fmt, slice};

use anyhow::{Result, anyhow};
use kafka_tx::operator::{CommittedOffset, OffsetMove, SkippedLetter};
use kafka_tx::{ErrorKind, Record};
use serde::Serialize;

use super::journal::{JournalEffect, JournalFlags, JournalState};
use super::stopped_group::{GroupFlags, StoppedGroup};
use crate::exit::{Exit, full_message, usage};
use crate::globals::Globals;
use crate::output::{self, BAD, Bytes, count, safe};
use crate::partitions;
use crate::time;

const BRIEF_KEY_BYTES: usize = 100;

const EXAMPLES: &str = "\
Examples:
  kafka-tx skip orders --partition 3 --group billing --dry-run    Which record is next?
  kafka-tx skip orders --partition 3 --offset 1200 --group billing
  kafka-tx skip orders-retry --partition 0 --offset 17 --group billing-retry --no-journal --yes";

/// Dead-letter a stopped group's next record in one partition
///
/// The dead letter and the offset after the record commit in one transaction. A record that is in a dead-letter topic
/// stays there, and only the offset moves. Running it again changes nothing.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Skip {
    topic: String,
    /// The record's partition
    #[arg(long, value_name = "N")]
    partition: i32,
    /// The record's offset; it has to be the group's next
    #[arg(long, required_unless_present = "dry_run", value_parser = clap::value_parser!(i64).range(0..))]
    offset: Option<i64>,
    /// Why, for the dead letter's error message
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// The dead-letter topic [default: <main topic>-dlt]
    #[arg(long, value_name = "TOPIC")]
    to: Option<String>,
    #[command(flatten)]
    group: GroupFlags,
    #[command(flatten)]
    journal: JournalFlags,
}

#[derive(Serialize)]
struct SkipReport<'a> {
    group: &'a str,
    topic: &'a str,
    partition: i32,
    offset: i64,
    outcome: Outcome,
    /// `None` if only the offset moves.
    dead_letter_topic: Option<&'a str>,
    /// Which headers the dead letter has got, once it has been written.
    headers: Option<AddedHeaders>,
    /// The record has its rows, and its journal entry holds sends that Kafka has not committed.
    has_journal_entry: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Outcome {
    Skipped,
    DryRun,
    AlreadyPast,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum AddedHeaders {
    All,
    OriginOnly,
    None,
}

impl Skip {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        let group = StoppedGroup::open(&self.group, globals)?;
        let report = |offset, outcome| SkipReport {
            group: &group.name,
            topic: &self.topic,
            partition: self.partition,
            offset,
            outcome,
            dead_letter_topic: None,
            headers: None,
            has_journal_entry: false,
        };
        let (from, record) = match self.find_record(&group)? {
            Found::Next(from, record) => (from, record),
            Found::AlreadyPast(offset) => {
                globals.output.print(&report(offset, Outcome::AlreadyPast))?;
                return Ok(Exit::Done);
            }
        };
        if from.offset.is_none() {
            let name = &group.name;
            output::warning(&format!("the group {name:?} has no offset in {}: check its name", from.partition));
        }
        let letter = self.letter(&group, &record)?;
        let to_move = OffsetMove { from, to: record.offset() + 1 };
        let effects = self.journal.effects(&group, &[(&to_move, false)]).await?;
        let effect = effects.first().cloned().unwrap_or_default();
        if record.offset() < effect.floor {
            return Err(usage(
                "the journal says that this record has been handled and committed before, so a replay of its dead letter \
                 would repeat it: move the offset with `kafka-tx seek`",
            ));
        }
        let mut report = SkipReport {
            dead_letter_topic: letter.as_ref().map(|letter| &*letter.topic),
            has_journal_entry: effect.lost_sends > 0,
            ..report(record.offset(), Outcome::DryRun)
        };
        let plan = report.plan(&group, &record, self.journal.state(&effects));
        let lacks_flag = report.has_journal_entry && !self.journal.discard_sends;
        if self.group.dry_run {
            output::note(plan);
            globals.output.print(&report)?;
            return Ok(Exit::attention_if(lacks_flag));
        }
        if lacks_flag {
            output::note(plan);
            return Err(Exit::NotConfirmed.because("Nothing was changed: that takes --discard-sends"));
        }
        self.group.confirmation.require(plan, "Skip it?")?;
        self.journal.rule_out_if_unknown(&self.group.confirmation)?;
        report.headers = self.commit(&group, &to_move, letter.as_ref(), &effect).await?;
        report.outcome = Outcome::Skipped;
        if let Err(error) = self.journal.prune(&group, &to_move, &effect).await {
            output::warning(&format!("the journal is left for the listener to prune: {}", full_message(&error)));
        }
        globals.output.print(&report)?;
        Ok(Exit::Done)
    }

    /// Finds the first record from the group's offset on. Markers and aborted records can come before it.
    fn find_record(&self, group: &StoppedGroup) -> Result<Found> {
        let topic = group.topic(&self.topic, Some(self.partition))?;
        let from = group.cluster.committed_offsets(&group.name, slice::from_ref(&topic))?.pop();
        let bounds = partitions::all_offset_bounds(&group.cluster, &topic)?.into_values().next();
        let (from, bounds) = from.zip(bounds).ok_or_else(|| anyhow!("the partition has no leader: try again"))?;
        let name = &from.partition;
        if from.was_past_the_end || from.offset > Some(bounds.end) {
            return Err(usage(format!("the group's offset is past the end of {name}: set it with `kafka-tx seek`")));
        }
        if let Some(offset) = self.offset.filter(|&offset| from.offset > Some(offset)) {
            return Ok(Found::AlreadyPast(offset));
        }
        let unread = from.offset.unwrap_or(bounds.start).max(bounds.start)..bounds.stable;
        let next =
            group.cluster.committed_reader()?.scan(&topic.name, [(self.partition, unread)])?.next().transpose()?;
        let Some(record) = next else {
            return Err(usage(format!("the group {:?} has no record left to read in {name}", group.name)));
        };
        match self.offset.filter(|&offset| offset != record.offset()) {
            Some(offset) => Err(usage(format!(
                "the next record of the group {:?} in {name} is at offset {}, not {offset}, and only that one can be \
                 skipped: check the group, and let its listener commit the records before",
                group.name,
                record.offset()
            ))),
            None => Ok(Found::Next(from, record)),
        }
    }

    fn letter(&self, group: &StoppedGroup, record: &Record) -> Result<Option<SkippedLetter>> {
        let reason = self.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        let message = format!("skipped by an operator{reason}");
        let letter = group.cluster.letter_for_skipped(record, &group.name, self.to.as_deref(), &message)?;
        match letter.as_ref().map(|letter| group.cluster.topic(&letter.topic)) {
            Some(Err(error)) if error.kind() == ErrorKind::MissingTopic => {
                Err(usage(format!("{error}: create it, or name the dead-letter topic with --to")))
            }
            Some(Err(error)) => Err(error.into()),
            _ => Ok(letter),
        }
    }

    /// As a listener does, it sends a letter that is refused again with fewer headers.
    async fn commit(
        &self,
        group: &StoppedGroup,
        to_move: &OffsetMove,
        letter: Option<&SkippedLetter>,
        effect: &JournalEffect,
    ) -> Result<Option<AddedHeaders>> {
        let mut headers = AddedHeaders::All;
        loop {
            let record = letter.map(|letter| match headers {
                AddedHeaders::All => &letter.full,
                AddedHeaders::OriginOnly => &letter.without_error,
                AddedHeaders::None => &letter.without_added_headers,
            });
            let check =
                async || self.journal.check_and_reset(group, &[(to_move, false)], slice::from_ref(effect)).await;
            let Err(error) = group.commit(slice::from_ref(to_move), record, check).await else {
                return Ok(letter.map(|_| headers));
            };
            let is_refused = error.downcast_ref().map(kafka_tx::Error::kind) == Some(ErrorKind::Refused);
            headers = match headers {
                _ if !is_refused => return Err(error),
                AddedHeaders::All => AddedHeaders::OriginOnly,
                AddedHeaders::OriginOnly => AddedHeaders::None,
                AddedHeaders::None => {
                    let advice = "Nothing was changed. `kafka-tx seek` passes a record over without a dead letter";
                    return Err(Exit::Failed.because(format!("{}. {advice}", full_message(&error))));
                }
            };
        }
    }
}

enum Found {
    Next(CommittedOffset, Record),
    /// The group's offset is beyond this one, which `--offset` has named.
    AlreadyPast(i64),
}

impl SkipReport<'_> {
    fn place(&self) -> String {
        format!("{} {}:{}", safe(self.topic), self.partition, self.offset)
    }

    fn plan(&self, group: &StoppedGroup, record: &Record, journal: JournalState) -> String {
        let mut lines = vec![
            format!("The group {} on {} is to skip {}.", safe(self.group), safe(&group.brokers), self.place()),
            format!(
                "That record is {} old, and has the key {} and a value of {}.",
                time::age(Some(record.timestamp_millis())),
                Bytes(record.key()).show(BRIEF_KEY_BYTES),
                count(record.value().map_or(0, <[u8]>::len), "byte")
            ),
            match self.dead_letter_topic {
                Some(topic) => format!("It goes to {} as a dead letter.", safe(topic)),
                None => "It is a dead letter already, and stays where it is.".into(),
            },
        ];
        if self.has_journal_entry {
            lines.push(format!(
                "{BAD}It has its rows, and the journal holds its sends, or its batch's, which would never go out.{BAD:#} \
                 A listener sends those without calling the handler. A replay of the dead letter would write the rows \
                 again."
            ));
        }
        match journal {
            JournalState::Unknown => {
                lines.push(
                    "No database was given. If the group has a journal, it can hold sends for the record.".into(),
                );
            }
            JournalState::Unused => {
                lines.push("The database has no journal of this partition for this group and cluster.".into())
            }
            JournalState::None | JournalState::Used => {}
        }
        lines.join("\n")
    }
}

impl fmt::Display for SkipReport<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (group, place) = (safe(self.group), self.place());
        match (self.outcome, self.dead_letter_topic) {
            (Outcome::AlreadyPast, _) => writeln!(f, "{group} is past {place} already, so nothing was changed.")?,
            (Outcome::DryRun, _) => {
                writeln!(f, "This was a dry run. To skip that record, pass --offset {}.", self.offset)?
            }
            (Outcome::Skipped, Some(topic)) => writeln!(f, "Skipped {place}. Its dead letter is in {}.", safe(topic))?,
            (Outcome::Skipped, None) => writeln!(f, "Skipped {place}.")?,
        }
        match self.headers {
            Some(AddedHeaders::OriginOnly) => writeln!(f, "To fit there, it has no headers for the error."),
            Some(AddedHeaders::None) => writeln!(f, "To fit there, it has no added headers, so its replay takes --to."),
            Some(AddedHeaders::All) | None => Ok(()),
        }
    }
}
