//! `kafka-tx stuck`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use anyhow::Result;
use kafka_tx::TopicPartition;
use kafka_tx::operator::{BlockingState, Cluster, OffsetSpec, Service, Topic, offsets_partition, unique_prefix_of};
use serde::Serialize;

use crate::confirmation::Confirmation;
use crate::exit::{Exit, full_message};
use crate::globals::Globals;
use crate::output::{self, GOOD, Table, count, number, safe};
use crate::partitions::{self, OffsetBounds, Offsets};
use crate::time;

/// An open transaction in this topic has pending offsets of a group, which keep the group's next member from starting
/// (KIP-447).
const OFFSETS_TOPIC: &str = "__consumer_offsets";
const POLL_INTERVAL: Duration = Duration::from_millis(200);

const EXAMPLES: &str = "\
Examples:
  kafka-tx stuck                       Every topic
  kafka-tx stuck invoices --for 30s    Where transactions of 20 s are normal
  kafka-tx stuck --repair              Write the markers that Kafka has lost";

/// Find partitions whose readers are held up by an open transaction
///
/// Exits with 1 if there are any.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Stuck {
    /// [default: all]
    #[arg(value_name = "TOPIC")]
    topics: Vec<String>,
    /// How long a transaction has to stay open to count
    #[arg(long = "for", value_name = "DURATION", default_value = "5s", value_parser = time::parse_wait)]
    min_open_time: Duration,
    /// Write the markers that Kafka has lost, each with its transaction's true outcome
    #[arg(long)]
    repair: bool,
    /// A group whose offsets may have lost a marker too, besides the service's; can be repeated
    #[arg(long = "group", value_name = "GROUP", requires = "repair")]
    groups: Vec<String>,
    #[command(flatten)]
    confirmation: Confirmation,
}

#[derive(Serialize)]
struct StuckReport {
    partitions_checked: usize,
    stuck: Vec<StuckPartition>,
    /// The transactional ids whose lost markers have been written.
    repaired: Vec<String>,
}

#[derive(Serialize)]
struct StuckPartition {
    #[serde(skip)]
    name: TopicPartition,
    topic: String,
    partition: i32,
    stable_offset: i64,
    end_offset: i64,
    /// The timestamp of the transaction's first record here.
    since_millis: Option<i64>,
    groups: Vec<String>,
    producer_id: Option<i64>,
    transactional_id: Option<String>,
    state: State,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum State {
    Open,
    CommitMarkerLost,
    AbortMarkerLost,
    OutcomeErased,
    /// The brokers have not said whose transaction it is.
    Unknown,
}

impl State {
    fn of(state: BlockingState) -> Self {
        match state {
            BlockingState::Open => Self::Open,
            BlockingState::MarkerLost { committed: true } => Self::CommitMarkerLost,
            BlockingState::MarkerLost { committed: false } => Self::AbortMarkerLost,
            BlockingState::OutcomeErased => Self::OutcomeErased,
        }
    }

    fn is_repairable(self) -> bool {
        matches!(self, Self::CommitMarkerLost | Self::AbortMarkerLost)
    }

    fn label(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::CommitMarkerLost => "committed, marker lost",
            Self::AbortMarkerLost => "aborted, marker lost",
            Self::OutcomeErased => "outcome erased",
            Self::Unknown => "-",
        }
    }
}

impl Stuck {
    pub(crate) fn run(self, globals: &Globals) -> Result<Exit> {
        let service = Service::new(globals.connection.builder()?)?;
        self.groups.iter().map(String::as_str).chain(service.group()).for_each(|group| service.expect_group(group));
        let cluster = service.connect()?;
        let topics: Vec<Topic> = match &self.topics[..] {
            // Errors are skipped, since a topic may have been deleted after the listing.
            [] => cluster.topics(&cluster.topic_names()?)?.into_values().flatten().collect(),
            named => cluster.topics(named)?.into_values().collect::<Result<_, _>>()?,
        };
        let mut bounds_by_partition = partitions::offset_bounds(&cluster, &topics)?;
        let partitions_checked = bounds_by_partition.len();
        let leaderless = topics.iter().map(|topic| topic.partitions.len()).sum::<usize>() - partitions_checked;
        if leaderless > 0 {
            output::warning(&format!("{} without a leader cannot be checked", count(leaderless, "partition")));
        }
        bounds_by_partition.retain(|_, bounds| bounds.stable < bounds.end);
        self.retain_stuck(&cluster, &mut bounds_by_partition)?;

        let stuck = describe(&service, &cluster, &topics, &bounds_by_partition)?;
        let mut report = StuckReport { partitions_checked, stuck, repaired: Vec::new() };
        if self.repair {
            self.repair_markers(&service, &cluster, &mut report)?;
        }
        globals.output.print(&report)?;
        Ok(Exit::attention_if(!report.stuck.is_empty()))
    }

    /// Takes the partitions whose readers can go on out of the report.
    fn repair_markers(&self, service: &Service, cluster: &Cluster, report: &mut StuckReport) -> Result<()> {
        let repairable = report.stuck.iter().filter(|held| held.state.is_repairable());
        let ids: BTreeSet<_> = repairable.filter_map(|held| held.transactional_id.clone()).collect();
        if ids.is_empty() {
            return Ok(());
        }
        let plan = format!(
            "This writes the lost markers of {} on {}:\n  {}\nA producer that is still using one of them is fenced.",
            count(ids.len(), "transactional id"),
            safe(service.bootstrap_servers()),
            safe(Vec::from_iter(ids.iter().cloned()).join(", ")),
        );
        self.confirmation.require(plan, "Repair them?")?;
        for id in ids {
            match service.repair(&id) {
                Ok(()) => report.repaired.push(id),
                Err(error) => output::warning(&format!("{id} has not been repaired: {error:#}")),
            }
        }
        let names: Vec<_> = report.stuck.iter().map(|held| held.name.clone()).collect();
        let stable = cluster.list_offsets(&names, OffsetSpec::Stable)?;
        report.stuck.retain(|held| stable.get(&held.name).is_none_or(|&now| now == held.stable_offset));
        let is_still_held =
            |id: &mut String| report.stuck.iter().any(|held| held.transactional_id.as_ref() == Some(id));
        for id in report.repaired.extract_if(.., is_still_held) {
            output::warning(&format!("{id} still holds readers up: a repair takes `Write` on each of its topics"));
        }
        Ok(())
    }

    /// Keeps only the partitions whose last stable offset does not move for `--for`. An open transaction alone proves
    /// nothing, since a busy partition always has one.
    fn retain_stuck(&self, cluster: &Cluster, open: &mut BTreeMap<TopicPartition, OffsetBounds>) -> Result<()> {
        let began = Instant::now();
        let spinner = indicatif::ProgressBar::new_spinner();
        while !open.is_empty() && began.elapsed() < self.min_open_time {
            spinner.set_message(format!("Seeing whether {} will move", count(open.len(), "partition")));
            thread::sleep(POLL_INTERVAL);
            let stable = cluster.list_offsets(&open.keys().cloned().collect::<Vec<_>>(), OffsetSpec::Stable)?;
            open.retain(|name, bounds| stable.get(name).is_none_or(|&now| now == bounds.stable));
        }
        spinner.finish_and_clear();
        Ok(())
    }
}

fn describe(
    service: &Service,
    cluster: &Cluster,
    topics: &[Topic],
    stuck: &BTreeMap<TopicPartition, OffsetBounds>,
) -> Result<Vec<StuckPartition>> {
    if stuck.is_empty() {
        return Ok(Vec::new());
    }
    // The groups are only a detail, so a missing permission to read them does not fail the command.
    let groups = partitions::all_groups(cluster).unwrap_or_else(|error| {
        output::warning(&full_message(&error));
        BTreeMap::new()
    });
    let blocking = service.blocking_transactions(&Vec::from_iter(stuck.keys().cloned())).unwrap_or_else(|error| {
        output::warning(&format!("cannot tell whose transactions these are: {error:#}"));
        BTreeMap::new()
    });
    let mut reader = cluster.uncommitted_reader()?;
    let mut all = Vec::new();
    for topic in topics {
        let own = || stuck.iter().filter(|(name, _)| name.topic() == topic.name);
        let firsts = reader.scan(&topic.name, own().map(|(name, it)| (name.partition(), it.stable..it.stable + 1)))?;
        let since: BTreeMap<_, _> = firsts.flatten().map(|it| (it.partition(), it.timestamp_millis())).collect();
        for (name, bounds) in own() {
            let waits = |(group, offsets): &(&String, &Offsets)| match name.topic() {
                OFFSETS_TOPIC => offsets_partition(group, topic.partitions.len()) == name.partition(),
                // The whole topic is compared, since a group that waits for its first record of a partition has no
                // offset in it.
                topic => offsets.keys().any(|read| read.topic() == topic),
            };
            let transaction = blocking.get(name);
            all.push(StuckPartition {
                name: name.clone(),
                topic: topic.name.clone(),
                partition: name.partition(),
                stable_offset: bounds.stable,
                end_offset: bounds.end,
                since_millis: since.get(&name.partition()).copied().filter(|&millis| millis >= 0),
                groups: groups.iter().filter(waits).map(|(group, _)| group.clone()).collect(),
                producer_id: transaction.map(|it| it.producer_id),
                transactional_id: transaction.and_then(|it| it.transactional_id.clone()),
                state: transaction.map_or(State::Unknown, |it| State::of(it.state)),
            });
        }
    }
    Ok(all)
}

impl fmt::Display for StuckReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for id in &self.repaired {
            writeln!(f, "Repaired the markers of {}.", safe(id))?;
        }
        if self.stuck.is_empty() {
            return writeln!(f, "{GOOD}Nothing is stuck{GOOD:#} in {}.", count(self.partitions_checked, "partition"));
        }
        let row = |held: &StuckPartition| {
            let groups = if held.groups.is_empty() { "-".into() } else { held.groups.join(", ") };
            let behind = number(held.end_offset - held.stable_offset);
            let age = time::age(held.since_millis);
            let (id, state) = (held.transactional_id.as_deref().unwrap_or("-").into(), held.state.label().into());
            let (partition, open_at) = (held.partition.to_string(), held.stable_offset.to_string());
            [held.topic.clone(), partition, open_at, behind, age, id, state, groups]
        };
        let headings = ["TOPIC", ">PARTITION", ">OPEN AT", ">HELD", ">AGE", "TRANSACTIONAL ID", "STATE", "GROUPS"];
        writeln!(f, "{}", Table::new(headings, self.stuck.iter().map(row)))?;
        if self.stuck.iter().any(|held| held.topic == OFFSETS_TOPIC) {
            writeln!(f, "In {OFFSETS_TOPIC}, the transaction holds the offsets of one of those groups.")?;
        }
        let has = |is_wanted: fn(State) -> bool| self.stuck.iter().any(|held| is_wanted(held.state));
        let open = self.stuck.iter().filter(|held| matches!(held.state, State::Open | State::Unknown));
        let prefixes: BTreeSet<_> =
            open.map(|held| held.transactional_id.as_deref().and_then(unique_prefix_of)).collect();
        for prefix in &prefixes {
            match prefix.map(safe) {
                Some(prefix) => {
                    writeln!(f, "If the instance with that prefix is dead, run `kafka-tx fence {prefix}`.")?
                }
                None => writeln!(
                    f,
                    "If the instance that writes there is dead, restart it or run `kafka-tx fence PREFIX`."
                )?,
            }
        }
        if !prefixes.is_empty() {
            writeln!(f, "Otherwise the broker aborts an open transaction at its time-out.")?;
        }
        if has(State::is_repairable) {
            writeln!(
                f,
                "`kafka-tx stuck --repair` writes a lost marker. So does its instance, if it runs under that prefix."
            )?;
        }
        if has(|state| state == State::OutcomeErased) {
            writeln!(f, "Where the outcome is erased, you have to decide: see lost markers in docs/runbook.md.")?;
        }
        Ok(())
    }
}
