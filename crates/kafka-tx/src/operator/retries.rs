//! A service's retry topics and their groups, found as its listeners find them when they start.

use std::collections::{BTreeMap, BTreeSet};

use super::cluster::Cluster;
use crate::client::groups::{GroupState, keep_furthest};
use crate::config::Subscription;
use crate::error::{Error, ErrorKind};
use crate::listener::RetryGroups;
use crate::listener::retry_groups::{
    FailureTopicConsumer, TopicPurpose, TopicSet, existing_route, plan, plan_consumers,
};
use crate::record::{Record, TopicPartition};
use crate::recovery::{
    DEAD_LETTER_SUFFIX, GroupIdentity, ListenerIdentity, RETRY_SUFFIX, RetryTopics, is_retry_suffix,
};

/// A retry or dead-letter topic, and the group in which a listener would read it.
#[derive(Debug)]
pub struct RetryReader {
    pub topic: String,
    pub group: String,
    pub holds_dead_letters: bool,
    /// The listener no longer writes to this topic, and reads it only because records may still wait there.
    pub is_leftover: bool,
}

/// The committed offsets of a listener's group, and which of its topics are retry or dead-letter topics.
#[derive(Debug, Default)]
pub struct GroupProgress {
    /// If a group with the topic's suffix, such as `billing-retry`, has read a retry or dead-letter topic too, this has
    /// the higher of the two groups' offsets.
    pub offsets: BTreeMap<TopicPartition, i64>,
    /// The topics in `offsets` that are the retry or dead-letter topics of another topic in `offsets`.
    pub failure_topics: BTreeSet<String>,
    /// Those of `failure_topics` that the group's running members no longer read.
    pub abandoned_topics: BTreeSet<String>,
    /// Every retry and dead-letter topic that the listener reads, in this group or in one with the topic's suffix.
    pub reads: Vec<FailureTopic>,
}

/// A retry or dead-letter topic that a listener reads, and how far it has got there.
#[derive(Debug)]
pub struct FailureTopic {
    pub topic: String,
    pub main_topic: String,
    /// The listener's main group, or the one with the topic's suffix.
    pub group: String,
    pub holds_dead_letters: bool,
    /// The listener is running, and no longer reads this topic.
    pub is_abandoned: bool,
    /// If both groups have read a partition, this has the higher offset.
    pub offsets: BTreeMap<TopicPartition, i64>,
    identity: ListenerIdentity,
}

impl FailureTopic {
    /// Whether a record of this topic is the listener's. Every group that reads the main topic writes its own there.
    pub fn is_own(&self, record: &Record) -> bool {
        self.identity.owns(record)
    }
}

impl Cluster {
    fn retry_suffix(&self) -> &str {
        self.service.listener.retry_topics.as_ref().map_or(RETRY_SUFFIX, RetryTopics::base_suffix)
    }

    /// What `topic` adds to the name of `main_topic`, if it is one of its retry topics or its dead-letter topic.
    pub(super) fn failure_suffix<'a>(&self, topic: &'a str, main_topic: &str) -> Option<&'a str> {
        let suffix = topic.strip_prefix(main_topic)?;
        (suffix == DEAD_LETTER_SUFFIX || is_retry_suffix(suffix, self.retry_suffix())).then_some(suffix)
    }

    /// The retry topics to which the service's settings send the failed records of `topic`.
    pub fn retry_topics(&self, topic: &str) -> Result<Vec<String>, Error> {
        let Some(retry_topics) = &self.service.listener.retry_topics else { return Ok(Vec::new()) };
        let route = existing_route(retry_topics, &[topic.to_owned()], &self.topic_names()?.into_iter().collect());
        Ok(route.iter().flat_map(|route| route.suffixes()).map(|suffix| format!("{topic}{suffix}")).collect())
    }

    /// The retry and dead-letter topics of `topic`, each with the group in which a listener of `group` would read it.
    /// It fails where that listener would fail to start, supposing that it has a dead-letter handler.
    ///
    /// If the settings have no `retry_topics`, the service's code may still set them, so every retry topic of `topic`
    /// that exists is counted.
    pub fn retry_readers(&self, group: &str, topic: &str) -> Result<Vec<RetryReader>, Error> {
        let admin = &self.inspector.admin;
        let mut config =
            self.service.listener.for_listener(group.to_owned(), Subscription::Topics(vec![topic.to_owned()]));
        config.has_dead_letter_handler = true;
        let consumers = if config.retry_topics.is_some() {
            plan(&config, admin)?.consumers
        } else {
            let topic_set = |name: &String| {
                let suffix = self.failure_suffix(name, topic)?.to_owned();
                let purpose =
                    if suffix == DEAD_LETTER_SUFFIX { TopicPurpose::DeadLetters } else { TopicPurpose::Retries };
                Some(TopicSet { suffix, topics: vec![name.clone()], purpose })
            };
            plan_consumers(&config, admin, &Vec::from_iter(self.topic_names()?.iter().filter_map(topic_set)))?
        };
        let reader = |FailureTopicConsumer { reads, group, .. }| RetryReader {
            topic: format!("{topic}{}", reads.suffix),
            group,
            holds_dead_letters: reads.purpose == TopicPurpose::DeadLetters,
            is_leftover: matches!(reads.purpose, TopicPurpose::Leftover { .. }),
        };
        Ok(consumers.into_iter().map(reader).collect())
    }

    /// How far `group` has got. Offsets that are pending in a transaction do not count.
    pub fn progress(&self, group: &str) -> Result<GroupProgress, Error> {
        let state = self.inspector.admin.groups(&[group.to_owned()]).remove(0)?;
        let topics = Vec::from_iter(state.offsets.keys().map(TopicPartition::topic));
        let mut progress = GroupProgress { offsets: state.offsets.clone(), ..GroupProgress::default() };
        for found in self.failure_topics_of(group, &state, &topics)? {
            if topics.contains(&&*found.topic) {
                progress.failure_topics.insert(found.topic.clone());
                progress.abandoned_topics.extend(found.is_abandoned.then(|| found.topic.clone()));
                progress.offsets.extend(found.offsets.clone());
            }
            progress.reads.push(found);
        }
        Ok(progress)
    }

    /// The retry and dead-letter topics of `main_topics` that a listener of `group` reads.
    pub fn failure_topics(&self, group: &str, main_topics: &[&str]) -> Result<Vec<FailureTopic>, Error> {
        let state = self.inspector.admin.groups(&[group.to_owned()]).remove(0)?;
        self.failure_topics_of(group, &state, main_topics)
    }

    /// Unlike [`retry_readers`](Self::retry_readers), this goes by what the groups have done, and so has an answer even
    /// where a listener could not start. Other services' retry topics are left out.
    fn failure_topics_of(&self, group: &str, main: &GroupState, topics: &[&str]) -> Result<Vec<FailureTopic>, Error> {
        let existing = BTreeSet::from_iter(self.topic_names()?);
        let main_topics = BTreeSet::from_iter(topics.iter().copied());
        let candidates = Vec::from_iter(existing.iter().filter_map(|topic| {
            main_topics
                .iter()
                .find_map(|&main_topic| Some((topic, main_topic, self.failure_suffix(topic, main_topic)?)))
        }));
        let suffixed_groups = Vec::from_iter(candidates.iter().map(|(.., suffix)| format!("{group}{suffix}")));
        let states = self.inspector.admin.groups(&suffixed_groups);
        let mut found = Vec::new();
        for (((topic, main_topic, suffix), suffixed_group), state) in
            candidates.into_iter().zip(suffixed_groups).zip(states)
        {
            let suffixed = match state {
                // A service whose ACLs allow only the main group cannot have used the other.
                Err(error) if error.kind() == ErrorKind::Unauthorized => GroupState::default(),
                state => state?,
            };
            let holds_dead_letters = suffix == DEAD_LETTER_SUFFIX;
            let name = std::slice::from_ref(topic);
            let is_suffixed = if suffixed.is_assigned(name) || main.is_assigned(name) {
                suffixed.is_assigned(name)
            } else if suffixed.has_offsets(name) || main.has_offsets(name) {
                suffixed.has_offsets(name)
            } else if suffixed.exists && !holds_dead_letters {
                true
            } else if let Some(naming) = self.configured_naming(group, main_topic, suffix, &existing) {
                naming == RetryGroups::Suffixed
            } else {
                continue;
            };
            let mut offsets = main.offsets.clone();
            keep_furthest(&mut offsets, suffixed.offsets.clone());
            offsets.retain(|partition, _| partition.topic() == topic);
            // Records that wait in a retry group are still to be handled, even if that group has lost its members.
            let is_unread =
                if is_suffixed { holds_dead_letters && !suffixed.has_members } else { !main.is_assigned(name) };
            found.push(FailureTopic {
                topic: topic.clone(),
                main_topic: main_topic.to_owned(),
                group: if is_suffixed { suffixed_group } else { group.to_owned() },
                holds_dead_letters,
                is_abandoned: main.has_members && !main.is_rebalancing && is_unread,
                offsets,
                identity: self.identity(group, Some(suffix).filter(|_| !holds_dead_letters)),
            });
        }
        Ok(found)
    }

    /// How the service would name the group for a retry topic that nobody has read yet, if its settings write there.
    fn configured_naming(
        &self,
        group: &str,
        main_topic: &str,
        suffix: &str,
        existing: &BTreeSet<String>,
    ) -> Option<RetryGroups> {
        let topics = vec![main_topic.to_owned()];
        let route = existing_route(self.service.listener.retry_topics.as_ref()?, &topics, existing)?;
        let config = self.service.listener.for_listener(group.to_owned(), Subscription::Topics(topics));
        let naming = config.retry_groups.unwrap_or(config.default_retry_groups());
        route.suffixes().iter().any(|written| written == suffix).then_some(naming)
    }

    /// The service's listener in `group`, as the reader of the topics that have `chain_suffix`.
    pub(super) fn identity(&self, group: &str, chain_suffix: Option<&str>) -> ListenerIdentity {
        let config = self.service.listener.for_listener(group.to_owned(), Subscription::Topics(Vec::new()));
        let retry_suffix = self.retry_suffix().to_owned();
        ListenerIdentity {
            group: GroupIdentity { former_groups: config.former_groups, retry_suffix, ..group.into() },
            chain_suffix: chain_suffix.map(str::to_owned),
            attempts_per_topic: 1,
        }
    }
}
