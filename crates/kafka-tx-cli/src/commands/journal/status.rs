//! `kafka-tx journal status`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::Result;
use kafka_tx::operator::Cluster;
use kafka_tx_sqlx::JournalStatus;
use serde::Serialize;

use super::describe;
use crate::database::{DatabaseUrl, ReadJournal};
use crate::exit::{Exit, usage};
use crate::globals::Globals;
use crate::output::{BAD, GOOD, Table, count, number, safe};

const EXAMPLES: &str = "\
Examples:
  kafka-tx journal status --database-url postgres://billing@db/books
  kafka-tx journal status billing        Before another consumer takes the group over";

/// Show how far each group's rows are ahead of its offsets
///
/// A journalled record has its rows before its offset commits. Exits with 1 if a group has stopped in that state, since
/// a consumer without the journal would write those rows again.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Status {
    /// [default: all]
    group: Option<String>,
    /// Only this `journal_namespace` [default: all]
    #[arg(long)]
    namespace: Option<String>,
    #[command(flatten)]
    database: DatabaseUrl,
}

#[derive(Serialize)]
struct JournalReport {
    /// The id of the cluster that this command has connected to.
    cluster_id: String,
    partitions: Vec<JournalRow>,
}

#[derive(Serialize)]
struct JournalRow {
    group: String,
    topic: String,
    namespace: Option<String>,
    partition: i32,
    state: GroupState,
    committed_offset: Option<i64>,
    floor: i64,
    /// How many records have written their rows but not committed their offset. `None` if another cluster owns the
    /// partition.
    ahead: Option<usize>,
    cluster_id: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum GroupState {
    /// The group has members.
    Running,
    Stopped,
    /// Another Kafka cluster owns this part of the journal, so this cluster's offsets do not apply.
    OtherCluster,
}

impl Status {
    pub(super) async fn run(self, globals: &Globals) -> Result<Exit> {
        // The database is read first. Offsets read before it could be lower than its floors, or than the entries of a
        // group that has since stopped cleanly, which would be a false alarm.
        let mut journal = self.database.run(globals.connection.timeout, ReadJournal).await?;
        journal.retain(|it| self.group.as_ref().is_none_or(|group| *group == it.group));
        journal.retain(|it| self.namespace.is_none() || self.namespace == it.namespace);
        if journal.is_empty() && (self.group.is_some() || self.namespace.is_some()) {
            return Err(usage("the journal has no such group or namespace: without them, this lists all that it has"));
        }
        let report = compare(&globals.connection.cluster()?, journal)?;
        globals.output.print(&report)?;
        let needs_attention = report.partitions.iter().any(|row| row.left_ahead() > 0 || row.is_below_floor());
        Ok(Exit::attention_if(needs_attention || report.is_all_foreign()))
    }
}

fn compare(cluster: &Cluster, journal: Vec<JournalStatus>) -> Result<JournalReport> {
    let cluster_id = cluster.id()?;
    let has_members = cluster.groups()?;
    let is_ours = |it: &JournalStatus| it.cluster_id.as_ref().is_none_or(|owner| *owner == cluster_id);
    let groups =
        Vec::from_iter(BTreeSet::from_iter(journal.iter().filter(|it| is_ours(it)).map(|it| it.group.clone())));
    let mut offsets = BTreeMap::new();
    for (group, committed) in groups.iter().zip(cluster.committed(&groups)) {
        for (name, offset) in committed? {
            offsets.insert((group.clone(), name.topic().to_owned(), name.partition()), offset);
        }
    }
    let row = |it: JournalStatus| {
        let (state, committed_offset, ahead) = if is_ours(&it) {
            let committed = offsets.get(&(it.group.clone(), it.topic.clone(), it.partition)).copied();
            let ahead = it.offsets.iter().filter(|&&offset| offset >= committed.unwrap_or(it.floor)).count();
            let state =
                if has_members.get(&it.group) == Some(&true) { GroupState::Running } else { GroupState::Stopped };
            (state, committed, Some(ahead))
        } else {
            (GroupState::OtherCluster, None, None)
        };
        let JournalStatus { group, topic, namespace, partition, floor, cluster_id, .. } = it;
        JournalRow { group, topic, namespace, partition, state, committed_offset, floor, ahead, cluster_id }
    };
    let partitions = journal.into_iter().map(row).collect();
    Ok(JournalReport { cluster_id, partitions })
}

impl JournalRow {
    fn left_ahead(&self) -> usize {
        self.ahead.filter(|_| self.state == GroupState::Stopped).unwrap_or(0)
    }

    fn is_below_floor(&self) -> bool {
        self.committed_offset.is_some_and(|offset| offset < self.floor)
    }

    fn name(&self) -> String {
        safe(describe(&self.group, &self.topic, self.namespace.as_deref()))
    }

    fn cells(&self) -> [String; 8] {
        let state = match self.state {
            GroupState::Running => "running",
            GroupState::Stopped => "stopped",
            GroupState::OtherCluster => "other-cluster",
        };
        [
            self.group.clone(),
            self.namespace
                .as_ref()
                .map_or_else(|| self.topic.clone(), |namespace| format!("{namespace}/{}", self.topic)),
            self.partition.to_string(),
            self.committed_offset.map_or("-".into(), |offset| offset.to_string()),
            self.floor.to_string(),
            self.ahead.map_or("-".into(), number),
            state.into(),
            self.cluster_id.clone().unwrap_or("-".into()),
        ]
    }
}

impl JournalReport {
    /// Whether every partition belongs to another cluster. Nothing has been checked then, which must not pass for
    /// nothing being wrong.
    fn is_all_foreign(&self) -> bool {
        !self.partitions.is_empty() && self.partitions.iter().all(|row| row.state == GroupState::OtherCluster)
    }
}

impl fmt::Display for JournalReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.partitions.is_empty() {
            return writeln!(f, "No listener has used this journal.");
        }
        let headings = ["GROUP", "TOPIC", ">PARTITION", ">COMMITTED", ">FLOOR", ">AHEAD", "STATE", "CLUSTER"];
        writeln!(f, "{}", Table::new(headings, self.partitions.iter().map(JournalRow::cells)))?;

        let mut left = BTreeMap::<_, usize>::new();
        for row in self.partitions.iter().filter(|row| row.left_ahead() > 0) {
            *left.entry(row.name()).or_default() += row.left_ahead();
        }
        for (name, &records) in &left {
            let records = count(records, "record");
            writeln!(
                f,
                "{BAD}{name} has stopped with {records} whose rows are written and whose offsets are not.{BAD:#}"
            )?;
        }
        if !left.is_empty() {
            writeln!(
                f,
                "A consumer without the journal, such as Spring's, would write those rows again. A listener with it does \
                 not: run one until it has passed them, stop it, and look again."
            )?;
        }
        let moved_back =
            BTreeSet::from_iter(self.partitions.iter().filter(|row| row.is_below_floor()).map(JournalRow::name));
        for name in &moved_back {
            writeln!(
                f,
                "{BAD}{name} has an offset below its floor.{BAD:#} Its listener stalls there. Move the offset forward \
                 with `kafka-tx seek`, or run `kafka-tx journal reset` to have those records write their rows again."
            )?;
        }
        if self.partitions.iter().any(|row| row.state == GroupState::OtherCluster) {
            let own = safe(&self.cluster_id);
            writeln!(
                f,
                "These brokers are the cluster {own}. To check another's partitions, run this on its brokers."
            )?;
        }
        if self.partitions.iter().any(|row| row.state == GroupState::Running) {
            writeln!(f, "A running group is usually ahead. Look again once its members have left, or timed out.")?;
        } else if left.is_empty() && moved_back.is_empty() && !self.is_all_foreign() {
            writeln!(f, "{GOOD}No rows are ahead of this cluster's offsets.{GOOD:#}")?;
        }
        Ok(())
    }
}
