//! What moving a group's offsets means for its journal.
//!
//! A journal says which records have written their rows. Behind the group's offset, that makes a listener stall rather
//! than write them again. Ahead of it, the journal also holds sends that Kafka has not committed, and they go out only
//! if the listener reads those records again.

use anyhow::{Result, ensure};
use kafka_tx::operator::OffsetMove;
use kafka_tx_sqlx::{Backend, Database, JournalStatus};
use serde::Serialize;

use super::stopped_group::StoppedGroup;
use crate::confirmation::Confirmation;
use crate::database::{DatabaseJob, DatabaseUrl, ReadJournal};
use crate::exit::usage;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Journal")]
pub(super) struct JournalFlags {
    #[command(flatten)]
    database: DatabaseUrl,
    /// The `journal_namespace`, if this cluster has several; '' for none
    #[arg(long, conflicts_with = "no_journal")]
    namespace: Option<String>,
    /// The group has no journal, so no database is needed
    #[arg(long)]
    no_journal: bool,
    /// Pass over records that have their rows, though their sends are lost
    #[arg(long, conflicts_with = "no_journal")]
    pub(super) discard_sends: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum JournalState {
    /// No database was given, and nothing in Kafka says whether a group has a journal.
    Unknown,
    /// The operator has said that there is none.
    None,
    /// The database has nothing for these partitions on this cluster.
    Unused,
    Used,
}

/// What one move means for its partition's journal.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub(super) struct JournalEffect {
    /// The journal has to forget the records from the new offset on, for them to be handled afresh.
    pub(super) resets_journal: bool,
    /// How many records have their rows, and would never get their sends.
    pub(super) lost_sends: usize,
    /// Every record below this offset has been handled and committed.
    #[serde(skip)]
    pub(super) floor: i64,
    /// `None` if the journal does not know the partition, and `Some(None)` if it does so without a namespace.
    #[serde(skip)]
    namespace: Option<Option<String>>,
}

/// A move, and whether the offset that it leaves is past the end of its log.
pub(super) type Move<'a> = (&'a OffsetMove, bool);

impl JournalFlags {
    fn is_read(&self) -> bool {
        self.database.is_given() && !self.no_journal
    }

    /// One effect for each move, in order.
    pub(super) async fn effects(&self, group: &StoppedGroup, moves: &[Move<'_>]) -> Result<Vec<JournalEffect>> {
        if !self.is_read() {
            return Ok(vec![JournalEffect::default(); moves.len()]);
        }
        let cluster_id = group.cluster.id()?;
        let mut journal = self.database.run(group.timeout, ReadJournal).await?;
        journal.retain(|it| it.cluster_id.as_ref().is_none_or(|owner| *owner == cluster_id));
        let effect = |&(to_move, is_past_the_end): &Move<'_>| {
            let status = self.find(&journal, to_move)?;
            Ok(status.map(|it| effect(it, to_move.from.offset, to_move.to, is_past_the_end)).unwrap_or_default())
        };
        moves.iter().map(effect).collect()
    }

    fn find<'a>(&self, journal: &'a [JournalStatus], of: &OffsetMove) -> Result<Option<&'a JournalStatus>> {
        let (group, name) = (&of.from.group, &of.from.partition);
        let is_partition =
            |it: &&JournalStatus| (&it.group, &*it.topic, it.partition) == (group, name.topic(), name.partition());
        let namespace = |it: &'a JournalStatus| it.namespace.as_deref().unwrap_or_default();
        let all = Vec::from_iter(journal.iter().filter(is_partition));
        let found = match (&all[..], &self.namespace) {
            ([], _) => return Ok(None),
            ([only], None) => Some(only),
            (_, chosen) => all.iter().find(|it| chosen.as_deref() == Some(namespace(it))),
        };
        found.map(|&it| Some(it)).ok_or_else(|| {
            let known = Vec::from_iter(all.iter().map(|it| namespace(it)));
            usage(format!("the journal has the group {group:?} in the namespaces {known:?}: name one with --namespace"))
        })
    }

    pub(super) fn state(&self, effects: &[JournalEffect]) -> JournalState {
        match self.is_read() {
            true if effects.iter().any(|it| it.namespace.is_some()) => JournalState::Used,
            true => JournalState::Unused,
            false if self.no_journal => JournalState::None,
            false => JournalState::Unknown,
        }
    }

    /// Before records are passed over without a look at the journal, someone has to say that there is none.
    pub(super) fn rule_out_if_unknown(&self, confirmation: &Confirmation) -> Result<()> {
        if self.state(&[]) != JournalState::Unknown {
            return Ok(());
        }
        confirmation.require_in_person(
            "Are you sure that the group has no journal?",
            "Nothing was changed: a journal could hold sends for what is passed over. Pass --database-url to have that \
             checked, or --no-journal if the group has none",
        )
    }

    /// Fails unless the moves still have the `expected` effects, and then makes the resets among them. No member may be
    /// able to start meanwhile.
    ///
    /// If the offsets then fail to commit, the journal has forgotten only records that were to be handled afresh.
    pub(super) async fn check_and_reset(
        &self,
        group: &StoppedGroup,
        moves: &[Move<'_>],
        expected: &[JournalEffect],
    ) -> Result<()> {
        // An instance can have written rows and left again, without moving an offset.
        let is_unchanged = self.effects(group, moves).await? == expected;
        ensure!(is_unchanged, "the journal has changed meanwhile, so nothing was changed: run this again");
        let resets = moves.iter().zip(expected).filter(|(_, effect)| effect.resets_journal);
        self.change(group, Change::Reset, resets.map(|(&(to_move, _), effect)| (to_move, effect)).collect()).await
    }

    /// Keeps an instance that has hung in a record from writing its rows, now that the group is past it.
    pub(super) async fn prune(&self, group: &StoppedGroup, done: &OffsetMove, effect: &JournalEffect) -> Result<()> {
        self.change(group, Change::Prune, Vec::from_iter(effect.namespace.is_some().then_some((done, effect)))).await
    }

    async fn change(&self, group: &StoppedGroup, change: Change, at: Vec<(&OffsetMove, &JournalEffect)>) -> Result<()> {
        if at.is_empty() { Ok(()) } else { self.database.run(group.timeout, ChangeJournal { change, at }).await }
    }
}

fn effect(status: &JournalStatus, committed: Option<i64>, to: i64, is_past_the_end: bool) -> JournalEffect {
    // Without an offset, nothing shows that any entry's sends have committed.
    let from = committed.unwrap_or(status.floor);
    // Entries ahead of an offset that is past the end are for records that the log has lost. They are never read again,
    // and other records will take their offsets.
    let end_of = |offset| if is_past_the_end { i64::MAX } else { offset };
    let entries = |start, end| status.offsets.iter().filter(|offset| (start..end).contains(*offset)).count();
    JournalEffect {
        resets_journal: to < status.floor || entries(to, end_of(from)) > 0,
        lost_sends: entries(from, end_of(to)),
        floor: status.floor,
        namespace: Some(status.namespace.clone()),
    }
}

#[derive(Clone, Copy)]
enum Change {
    Reset,
    Prune,
}

struct ChangeJournal<'a> {
    change: Change,
    at: Vec<(&'a OffsetMove, &'a JournalEffect)>,
}

impl DatabaseJob for ChangeJournal<'_> {
    type Output = ();

    async fn run<DB: Backend>(self, database: Database<DB>) -> Result<()> {
        for (OffsetMove { from, to }, effect) in self.at {
            let database = match effect.namespace.as_ref().and_then(Option::as_deref) {
                Some(namespace) => database.clone().journal_namespace(namespace),
                None => database.clone(),
            };
            let (group, topic, partition) = (&from.group, from.partition.topic(), from.partition.partition());
            match self.change {
                Change::Reset => database.reset_journal_from(group, topic, partition, *to).await?,
                Change::Prune => database.prune_journal(group, topic, partition, *to).await?,
            }
        }
        Ok(())
    }
}
