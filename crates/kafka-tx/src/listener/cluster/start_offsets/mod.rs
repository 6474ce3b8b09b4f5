//! Finds where each assigned partition starts, and seeks the consumer there. It blocks.
//!
//! An offset means something only in one log, and a topic can be recreated or truncated. So each offset is committed
//! with its leader epoch (KIP-320) and with [`OffsetMetadata`] that names the topic's id, and is checked against the
//! log before it is used.

mod choice;
mod initial_topics;
mod moves;
pub(crate) mod offset_metadata;
mod truncation;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;

use self::choice::{FetchOutcome, StartHistory, StartInputs};
use self::initial_topics::InitialTopics;
pub(super) use self::moves::find_positions;
use self::offset_metadata::OffsetMetadata;
use crate::client::{Consumer, LaggingStart, LogRange, TopicDescription};
use crate::config::OffsetReset;
use crate::error::{Error, ErrorKind};
use crate::listener::config::ListenerConfig;
use crate::listener::crash_mark::CrashMark;
use crate::listener::engine::StartPosition;
use crate::listener::event::ListenerEvent;
use crate::listener::seek::start_millis;
use crate::producer::ProducerPool;
use crate::record::{GroupOffset, Position, TopicPartition};
use crate::wire::TopicId;

/// This is short, because a pending rebalance cannot be completed while a request is in flight.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
/// This is longer, because the probe's temporary consumer has to connect and authenticate first.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// What a listener knows about where its partitions start. It is kept when the consumer is replaced.
pub(super) struct StartOffsets {
    producers: ProducerPool,
    config: Arc<ListenerConfig>,
    initial_topics: InitialTopics,
    states: Mutex<HashMap<TopicPartition, SeekState>>,
    /// The metadata to commit with each partition's offsets. It is not in `states`, whose lock is held during requests,
    /// because the listener's task reads it.
    commit_metadata: Mutex<HashMap<TopicPartition, Arc<str>>>,
}

/// What is remembered about a partition from one seek to the next.
struct SeekState {
    topic: TopicId,
    history: StartHistory,
    /// The start offset of the last seek, if that seek had an event to report. A partition is sought again after each
    /// rewind, and the same reset must not be reported twice.
    last_event_offset: Option<i64>,
}

impl StartOffsets {
    pub(super) fn new(
        consumer: &Consumer,
        producers: ProducerPool,
        config: &Arc<ListenerConfig>,
    ) -> Result<Self, Error> {
        let (cluster, descriptions) = consumer.initial_metadata(producers.settings().connect_timeout)?;
        let mut topics = BTreeMap::new();
        for (name, description) in descriptions {
            match description {
                Ok(TopicDescription { id, partitions }) => {
                    topics.insert(name, (id, partitions.len() as i32));
                }
                Err(error) if error.kind() == ErrorKind::MissingTopic => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Self {
            producers,
            config: Arc::clone(config),
            initial_topics: InitialTopics::new(&cluster, &config.consumer.subscription.for_client(), topics),
            states: Mutex::default(),
            commit_metadata: Mutex::default(),
        })
    }

    /// Adds to each position the metadata that identifies the log that it was read from, and its crash mark.
    pub(super) fn with_metadata(
        &self,
        offsets: Vec<(TopicPartition, Position)>,
        crash_marks: &BTreeMap<TopicPartition, CrashMark>,
    ) -> Vec<(TopicPartition, GroupOffset)> {
        let commit_metadata = self.commit_metadata.lock();
        let with_metadata = |(name, position)| {
            let metadata = commit_metadata.get(&name).map(|metadata| match crash_marks.get(&name) {
                Some(mark) => format!("{metadata} {mark}").into(),
                None => Arc::clone(metadata),
            });
            (name, GroupOffset { position, metadata })
        };
        offsets.into_iter().map(with_metadata).collect()
    }

    /// Chooses where each partition starts, and seeks there. The results are in the order of `names`.
    pub(super) fn seek_to_committed(
        &self,
        consumer: &Consumer,
        names: &[TopicPartition],
    ) -> Result<Vec<Result<StartPosition, Error>>, Error> {
        let mut all_inputs = self.gather_inputs(consumer, names)?;
        if let Some(millis) = start_millis(self.config.consumer.reset) {
            let is_new = |inputs: &&StartInputs<'_>| inputs.committed.is_none() && inputs.log.is_some();
            let new = Vec::from_iter(all_inputs.iter().flatten().filter(is_new).map(|inputs| inputs.name.clone()));
            let found = consumer.offsets_at_time(&new, millis, REQUEST_TIMEOUT);
            for inputs in all_inputs.iter_mut().flatten() {
                inputs.offset_at_start_time = found.get(inputs.name).copied();
            }
        }
        let mut states = self.states.lock();
        let mut to_probe = Vec::new();
        for inputs in all_inputs.iter().flatten() {
            let history = &state_of(&mut states, inputs).history;
            let position = inputs.position_to_probe(consumer.is_position_rejected(inputs.name), history);
            to_probe.extend(position.map(|position| (inputs.name.clone(), position)));
        }
        let probed = match to_probe.is_empty() {
            true => BTreeMap::new(),
            false => consumer.probe(self.producers.settings(), &to_probe, PROBE_TIMEOUT)?,
        };

        let mut starts = Vec::new();
        let mut caught_up = Vec::new();
        let mut lagging = Vec::new();
        for inputs in all_inputs {
            starts.push(inputs.and_then(|mut inputs| {
                let name = inputs.name;
                let probed = probed.get(name).copied();
                let is_rejected = probed.is_some() || consumer.is_position_rejected(name);
                let fetch_outcome =
                    if is_rejected { FetchOutcome::Rejected(probed) } else { FetchOutcome::NotRejected };
                let history = &mut state_of(&mut states, &inputs).history;
                let start = inputs.choose(&self.config, fetch_outcome, history)?;
                self.commit_metadata.lock().insert(name.clone(), inputs.metadata.to_string().into());
                if inputs.metadata.is_past_the_end {
                    consumer.mark_position_rejected(name);
                }
                // This consumer cannot fetch a rejected partition again. The listener commits the new start, and the
                // next consumer reads from there.
                if !consumer.is_position_rejected(name) {
                    let position = start.position;
                    match inputs.log.map(|log| log.end.offset - position.offset) {
                        Some(..=0) => caught_up.push((name.clone(), position)),
                        lag => lagging.push(LaggingStart { name: name.clone(), position, lag }),
                    }
                }
                Ok(start)
            }));
        }
        let mut failures = consumer.start_fetching(caught_up, lagging, REQUEST_TIMEOUT);
        for (name, result) in names.iter().zip(&mut starts) {
            if let Some(error) = failures.remove(name) {
                *result = Err(error);
            } else if let (Ok(start), Some(state)) = (result, states.get_mut(name)) {
                start.event = state.event_unless_repeated(start);
            }
        }
        let in_partition = |(name, result): (&TopicPartition, Result<_, Error>)| {
            result.map_err(|error| error.in_partition(name.topic(), name.partition()))
        };
        Ok(names.iter().zip(starts).map(in_partition).collect())
    }

    fn gather_inputs<'a>(
        &self,
        consumer: &Consumer,
        names: &'a [TopicPartition],
    ) -> Result<Vec<Result<StartInputs<'a>, Error>>, Error> {
        // The topic ids are verified first. If a topic is recreated after this, its records are held back until the
        // consumer has noticed.
        let topics =
            consumer.verify_topic_ids(&names.iter().map(TopicPartition::topic).collect::<Vec<_>>(), REQUEST_TIMEOUT)?;
        let describe = |name: &TopicPartition| match topics.get(name.topic()) {
            Some(description) => description.as_ref().map_err(Clone::clone),
            None => Err(Error::new(ErrorKind::Unavailable, "the broker has not described the partition's topic")),
        };
        let committed = consumer.committed_offsets(names, REQUEST_TIMEOUT)?;
        let has_leader = |name: &&TopicPartition| describe(name).is_ok_and(|topic| topic.leader(name).is_some());
        let logs = consumer.log_ranges(&names.iter().filter(has_leader).collect::<Vec<_>>(), REQUEST_TIMEOUT);
        let lacks_metadata = |offset: &Option<GroupOffset>| {
            offset.as_ref().and_then(|it| self.initial_topics.parse_metadata(it.metadata.as_deref())).is_none()
        };
        // Unless the listener starts at the earliest offset anyway, a partition without metadata needs the metadata of
        // the group's other offsets, which can show that the partition is new.
        let needs_evidence =
            self.config.consumer.reset != OffsetReset::Earliest && committed.iter().flatten().any(lacks_metadata);
        let group_metadata = if needs_evidence { consumer.all_committed_offsets(REQUEST_TIMEOUT)? } else { Vec::new() };
        let parse = |(name, offset): (_, GroupOffset)| {
            Some((name, self.initial_topics.parse_metadata(offset.metadata.as_deref())?))
        };
        let group_metadata: Vec<_> = group_metadata.into_iter().filter_map(parse).collect();
        let inputs = |(name, committed): (&'a TopicPartition, Result<_, Error>)| {
            Ok(self.inputs_for(name, describe(name)?.id, committed?, &group_metadata, logs.get(name).copied()))
        };
        Ok(names.iter().zip(committed).map(inputs).collect())
    }

    fn inputs_for<'a>(
        &self,
        name: &'a TopicPartition,
        id: TopicId,
        committed: Option<GroupOffset>,
        group_metadata: &[(TopicPartition, OffsetMetadata)],
        log: Option<LogRange>,
    ) -> StartInputs<'a> {
        let parsed =
            committed.as_ref().and_then(|committed| self.initial_topics.parse_metadata(committed.metadata.as_deref()));
        let metadata = match &parsed {
            Some(parsed) => OffsetMetadata {
                is_past_the_end: parsed.is_past_the_end && parsed.topic == id,
                ..self.initial_topics.metadata_for(name, id, &[(name.clone(), parsed.clone())])
            },
            None => self.initial_topics.metadata_for(name, id, group_metadata),
        };
        // Kafka deletes a topic's offsets with the topic, but a commit that was in flight can land in a new topic of
        // the same name.
        let is_of_deleted_topic = parsed.as_ref().is_some_and(|parsed| parsed.topic != id);
        let has_current_metadata = parsed.as_ref() == Some(&metadata);
        let own_metadata = committed.as_ref().filter(|_| parsed.is_some()).and_then(|it| it.metadata.as_deref());
        let crash_mark = own_metadata.map(CrashMark::parse).unwrap_or_default();
        StartInputs {
            name,
            committed: committed
                .filter(|_| !is_of_deleted_topic)
                .map(|committed| (committed.position, has_current_metadata)),
            metadata,
            has_offset_of_deleted_topic: is_of_deleted_topic,
            is_recreated: self.initial_topics.had_another_id(name.topic(), id),
            is_of_unknown_age: self.initial_topics.is_age_unknown(name.topic(), id, group_metadata),
            log,
            crash_mark,
            offset_at_start_time: None,
        }
    }
}

/// Returns the partition's state, which starts afresh if it was for an earlier topic with the same name.
fn state_of<'a>(states: &'a mut HashMap<TopicPartition, SeekState>, inputs: &StartInputs<'_>) -> &'a mut SeekState {
    let fresh =
        || SeekState { topic: inputs.metadata.topic, history: StartHistory::default(), last_event_offset: None };
    let state = states.entry(inputs.name.clone()).or_insert_with(fresh);
    if state.topic != inputs.metadata.topic {
        *state = fresh();
    }
    state
}

impl SeekState {
    fn event_unless_repeated(&mut self, start: &StartPosition) -> Option<ListenerEvent> {
        let event_offset = start.event.as_ref().map(|_| start.position.offset);
        let before = std::mem::replace(&mut self.last_event_offset, event_offset);
        start.event.clone().filter(|_| before != event_offset)
    }
}
