//! Read-only requests to a cluster. Nothing here changes the cluster, joins a group or uses a transactional id.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::Topic;
use super::service::Service;
use crate::client::{Broker, ConfigOf, Inspector, OffsetSpec, Reader};
use crate::error::{Error, ErrorKind};
use crate::record::{TopicPartition, check_topic_name};

/// A connection to a cluster in which at least one broker has answered.
pub struct Cluster {
    pub(super) service: Service,
    pub(super) inspector: Inspector,
}

impl Service {
    /// Connects as the service's consumers do.
    pub fn connect(&self) -> Result<Cluster, Error> {
        Ok(Cluster { inspector: Inspector::new(&self.context.settings, &self.client_id())?, service: self.clone() })
    }
}

impl Cluster {
    /// The cluster id, which a journal stores to tell this cluster from others.
    pub fn id(&self) -> Result<String, Error> {
        self.inspector.admin.cluster_id()
    }

    pub fn brokers(&self) -> Result<Vec<Broker>, Error> {
        self.inspector.brokers()
    }

    /// The settings of a broker or a topic. A broker's settings come from that broker itself, so success also shows
    /// that it can be reached.
    pub fn config(&self, of: ConfigOf<'_>) -> Result<BTreeMap<String, String>, Error> {
        self.inspector.config(of)
    }

    /// Every topic that this client may see, Kafka's own included.
    pub fn topic_names(&self) -> Result<Vec<String>, Error> {
        self.inspector.admin.topics()
    }

    /// The description of each topic, or the reason why it cannot be described.
    pub fn topics(&self, names: &[impl AsRef<str>]) -> Result<BTreeMap<String, Result<Topic, Error>>, Error> {
        let names: BTreeSet<_> = names.iter().map(AsRef::as_ref).collect();
        names.iter().try_for_each(|name| check_topic_name(name)).map_err(Error::config)?;
        if names.is_empty() { Ok(BTreeMap::new()) } else { self.inspector.topics(&Vec::from_iter(names)) }
    }

    pub fn topic(&self, name: &str) -> Result<Topic, Error> {
        match self.topics(&[name])?.remove(name) {
            Some(Ok(topic)) => Ok(topic),
            Some(Err(error)) if error.kind() != ErrorKind::MissingTopic => Err(error),
            missing => {
                let code = missing.and_then(|result| result.err()?.kafka_error_code());
                let error = Error::new(ErrorKind::MissingTopic, format!("the topic {name:?} does not exist"));
                Err(error.in_topic(name).with_kafka_error_code(code))
            }
        }
    }

    /// The chosen offset of each partition. A partition whose leader has just changed, or that has just been deleted,
    /// is left out.
    pub fn list_offsets(
        &self,
        of: &[TopicPartition],
        spec: OffsetSpec,
    ) -> Result<BTreeMap<TopicPartition, i64>, Error> {
        if of.is_empty() { Ok(BTreeMap::new()) } else { self.inspector.list_offsets(of, spec) }
    }

    /// In each partition of `topic`, the offset of the first record that is no older than `unix_millis`, or else the end.
    pub fn offsets_since(&self, topic: &str, unix_millis: i64) -> Result<BTreeMap<TopicPartition, i64>, Error> {
        // In a ListOffsets request, negative times stand for the ends of the log.
        self.inspector.admin.offsets_since(topic, unix_millis.max(0))
    }

    /// Every consumer group that this client may describe, and whether it has members. Brokers before Kafka 2.6 do not
    /// list a group's state (KIP-518), so there every group seems to have members.
    pub fn groups(&self) -> Result<BTreeMap<String, bool>, Error> {
        self.inspector.groups()
    }

    /// The offsets of each group, in order. Those that are pending in a transaction do not count.
    pub fn committed(&self, groups: &[String]) -> Vec<Result<BTreeMap<TopicPartition, i64>, Error>> {
        self.inspector.admin.committed(groups)
    }

    /// A `read_committed` reader, which sees the records that a listener sees.
    pub fn committed_reader(&self) -> Result<Reader, Error> {
        Reader::new(&self.service.context.settings, &self.service.client_id(), "read_committed")
    }

    /// A `read_uncommitted` reader, which also sees the records of open and aborted transactions.
    pub fn uncommitted_reader(&self) -> Result<Reader, Error> {
        Reader::new(&self.service.context.settings, &self.service.client_id(), "read_uncommitted")
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Cluster").field(&self.service).finish()
    }
}
