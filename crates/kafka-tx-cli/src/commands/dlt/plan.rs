//! Works out where a replay would send each letter, and what to warn the operator of first.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;

use anyhow::Result;
use kafka_tx::operator::{Cluster, ConfigOf};
use kafka_tx::{ErrorKind, Letter};
use serde::Serialize;

use super::filter::Filter;
use super::ledger::{self, LetterState, ReplayLedger};
use crate::exit::{full_message, usage};
use crate::output::{self, count, number, safe};
use crate::partitions;

/// Bounds memory and metadata requests when letters have garbage in their origin headers.
const MAX_ROUTES: usize = 1_000;

#[derive(Debug, clap::Args)]
pub(super) struct Routing {
    /// Send them to this topic, not to their origin
    #[arg(long, value_name = "TOPIC")]
    pub(super) to: Option<String>,
    /// Address them to this group [default: the one in which each failed]
    #[arg(id = "for", long = "for", value_name = "GROUP")]
    group: Option<String>,
    /// Address them to every group that reads the topic
    #[arg(long, conflicts_with = "for")]
    for_all: bool,
    /// Leave a letter whose record has been replayed this often
    #[arg(long, value_name = "N", default_value_t = 3)]
    max_replays: u32,
    /// Send letters that have been dismissed too
    #[arg(long)]
    dismissed: bool,
}

impl Routing {
    /// Whether a letter in this state is to be sent.
    pub(super) fn is_due(&self, state: LetterState) -> bool {
        state == LetterState::Waiting || state == LetterState::Dismissed && self.dismissed
    }
}

pub(super) struct Route<'a> {
    pub(super) topic: &'a str,
    pub(super) partition: Option<i32>,
    pub(super) group: Option<&'a str>,
}

/// Why a letter is not replayed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum SkipReason {
    AlreadyReplayed,
    Dismissed,
    TooManyReplays,
    NoOrigin,
    MissingTopic,
}

pub(super) struct Router<'a> {
    routing: &'a Routing,
    cluster: &'a Cluster,
    /// Each topic's partition count, or `None` if the topic does not exist.
    partitions: HashMap<String, Option<usize>>,
}

impl<'a> Router<'a> {
    pub(super) fn new(routing: &'a Routing, cluster: &'a Cluster) -> Self {
        Self { routing, cluster, partitions: HashMap::new() }
    }

    pub(super) fn route<'l>(
        &mut self,
        letter: &Letter<'l>,
        ledger: &ReplayLedger,
    ) -> Result<Result<Route<'l>, SkipReason>>
    where
        'a: 'l,
    {
        let Routing { to, group, for_all, max_replays, .. } = self.routing;
        match ledger.state(ledger::position(letter.record())) {
            state if self.routing.is_due(state) => {}
            LetterState::Dismissed => return Ok(Err(SkipReason::Dismissed)),
            _ => return Ok(Err(SkipReason::AlreadyReplayed)),
        }
        if letter.replays() >= *max_replays {
            return Ok(Err(SkipReason::TooManyReplays));
        }
        let origin = letter.origin_topic().filter(|origin| is_destination(origin, letter.record().topic(), ledger));
        let Some(topic) = to.as_deref().or(origin) else { return Ok(Err(SkipReason::NoOrigin)) };
        let Some(partitions) = self.partitions(topic)? else { return Ok(Err(SkipReason::MissingTopic)) };
        // The letter's original partition and group apply only if it goes back to its original topic.
        let is_origin = origin == Some(topic);
        Ok(Ok(Route {
            topic,
            partition: letter.origin_partition().filter(|&partition| is_origin && (partition as usize) < partitions),
            group: group.as_deref().or(letter.group().filter(|_| is_origin && !for_all)),
        }))
    }

    fn partitions(&mut self, topic: &str) -> Result<Option<usize>> {
        if let Some(&known) = self.partitions.get(topic) {
            return Ok(known);
        }
        check_routes(self.partitions.len())?;
        let found = match self.cluster.topic(topic) {
            Err(error) if error.kind() == ErrorKind::MissingTopic => None,
            found => Some(found?.partitions.len()),
        };
        self.partitions.insert(topic.into(), found);
        Ok(found)
    }
}

pub(super) fn is_destination(topic: &str, letters: &str, ledger: &ReplayLedger) -> bool {
    ![letters, &ledger.name, "__consumer_offsets", "__transaction_state"].contains(&topic)
}

fn check_routes(count: usize) -> Result<()> {
    let message = "the letters name over 1,000 topics and groups: choose some with --origin and --group";
    if count < MAX_ROUTES { Ok(()) } else { Err(usage(message)) }
}

#[derive(Default, Serialize)]
pub(super) struct Plan {
    pub(super) planned: u64,
    destinations: Vec<Destination>,
    left: BTreeMap<SkipReason, u64>,
}

#[derive(Serialize)]
struct Destination {
    topic: String,
    group: Option<String>,
    letters: u64,
    /// Other groups that have offsets in the topic.
    other_readers: Vec<String>,
}

impl Plan {
    pub(super) fn add(&mut self, route: Result<Route<'_>, SkipReason>) -> Result<()> {
        let Route { topic, group, .. } = match route {
            Ok(route) => route,
            Err(why) => {
                *self.left.entry(why).or_default() += 1;
                return Ok(());
            }
        };
        self.planned += 1;
        match self.destinations.iter_mut().find(|it| it.topic == topic && it.group.as_deref() == group) {
            Some(destination) => destination.letters += 1,
            None => {
                check_routes(self.destinations.len())?;
                let topic = topic.into();
                let group = group.map(Into::into);
                self.destinations.push(Destination { topic, group, letters: 1, other_readers: Vec::new() });
            }
        }
        Ok(())
    }

    /// Finds the other groups that read each destination. It fails if letters are addressed to a group that seems not
    /// to read the topic: every listener would skip them, and the ledger would keep them from being replayed again.
    pub(super) fn check_readers(&mut self, cluster: &Cluster, routing: &Routing, filter: &Filter) -> Result<()> {
        let (groups, has_members) = match partitions::all_groups(cluster).and_then(|all| Ok((all, cluster.groups()?))) {
            Ok(found) => found,
            Err(error) => {
                output::warning(&format!("it is not known which groups read these records: {}", full_message(&error)));
                return Ok(());
            }
        };
        let runs = |group: &String| has_members.get(group) == Some(&true);
        for Destination { topic, group, other_readers, .. } in &mut self.destinations {
            let readers = groups.iter().filter(|(_, offsets)| offsets.keys().any(|name| name.topic() == topic));
            let mut readers: BTreeSet<_> = readers.map(|(group, _)| group.clone()).collect();
            let has_offsets = group.as_ref().is_some_and(|group| readers.remove(group));
            other_readers.extend(readers);
            let Some(group) = group else { continue };
            if routing.group.is_some() {
                // `--group X --for X` is accepted as it is, since the offsets of the letters' own group may have
                // expired.
                if !has_offsets && !runs(group) && filter.group != routing.group {
                    return Err(usage(format!(
                        "the group {group:?} has no members, and no offsets in {topic:?}: check its name, or start it"
                    )));
                }
                continue;
            }
            // The old name of a renamed group keeps its offsets for days, so offsets alone do not show that it still
            // reads.
            let (lacks, other) = match has_offsets {
                true => ("members", other_readers.iter().find(|other| runs(other) && !runs(group))),
                false => ("offsets there", other_readers.first()),
            };
            if let Some(other) = other {
                return Err(usage(format!(
                    "some letters from {topic:?} failed in the group {group:?}, which has no {lacks}, though {other:?} \
                     has. Say who is to handle them, even if it is that group: --group {group:?} --for GROUP"
                )));
            }
        }
        Ok(())
    }

    pub(super) fn warn_of_compaction(&self, cluster: &Cluster) {
        for topic in BTreeSet::from_iter(self.destinations.iter().map(|it| &it.topic)) {
            let config = cluster.config(ConfigOf::Topic(topic)).unwrap_or_default();
            if config.get("cleanup.policy").is_some_and(|policy| policy.contains("compact")) {
                output::warning(&format!("{topic:?} is compacted: a replayed record replaces newer ones with its key"));
            }
        }
    }

    /// Whether any letters are skipped for a reason that an operator has to deal with.
    pub(super) fn leaves_work(&self) -> bool {
        self.left.keys().any(|why| !matches!(why, SkipReason::AlreadyReplayed | SkipReason::Dismissed))
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Destination { topic, group, letters, other_readers } in &self.destinations {
            let whom = group.as_ref().map_or("every group".into(), |group| format!("the group {}", safe(group)));
            writeln!(f, "{:>9}  to {}, for {whom}", number(*letters), safe(topic))?;
            if !other_readers.is_empty() {
                let readers = count(other_readers.len(), "other group");
                let names = safe(other_readers.join(", "));
                let effect = if group.is_some() { "Any that does not use kafka-tx" } else { "Each" };
                writeln!(f, "{:>9}  ! The topic has {readers}: {names}.", "")?;
                writeln!(f, "{:>9}    {effect} will handle these records, perhaps again.", "")?;
            }
        }
        for (why, letters) in &self.left {
            let why = match why {
                SkipReason::AlreadyReplayed => "replayed already",
                SkipReason::Dismissed => "dismissed",
                SkipReason::TooManyReplays => "they keep failing; to try again, raise --max-replays",
                SkipReason::NoOrigin => "their headers name no origin; choose one with --to",
                SkipReason::MissingTopic => "their origin does not exist; create it, or choose another with --to",
            };
            writeln!(f, "{:>9}  not sent: {why}", number(*letters))?;
        }
        Ok(())
    }
}
