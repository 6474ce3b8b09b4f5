//! Checking and creating topics at start-up. Everything here blocks, dropping included.

use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::types::RDKafkaErrorCode;
use tokio::runtime::Handle;

use super::{configure, errors, metadata};
use crate::Error;
use crate::config::Settings;

pub(crate) struct Admin {
    client: AdminClient<DefaultClientContext>,
    timeout: Duration,
}

impl Admin {
    pub(crate) fn new(settings: &Settings, client_id: &str) -> Result<Self, Error> {
        let client = configure::admin(settings, client_id).create();
        let client = client.map_err(|error| errors::translate("cannot create an admin client", error))?;
        Ok(Self { client, timeout: settings.connect_timeout })
    }

    pub(crate) fn partitions(&self, topic: &str) -> Result<i32, Error> {
        metadata::partitions(self.client.inner(), topic, self.timeout)
    }

    pub(crate) fn topics(&self) -> Result<Vec<String>, Error> {
        let metadata = self.client.inner().fetch_metadata(None, self.timeout);
        let metadata = metadata.map_err(|error| errors::translate("cannot list the topics", error))?;
        Ok(metadata.topics().iter().map(|topic| topic.name().to_owned()).collect())
    }

    /// Creates a topic with the broker's default replication, unless someone else has just done so.
    pub(crate) fn create_topic(&self, topic: &str, partitions: i32) -> Result<(), Error> {
        let context = format!("cannot create the topic {topic:?}");
        let options = AdminOptions::new().request_timeout(Some(self.timeout)).operation_timeout(Some(self.timeout));
        let new = NewTopic::new(topic, partitions, TopicReplication::Fixed(-1));
        let results = Handle::current().block_on(self.client.create_topics([&new], &options));
        match results.map_err(|error| errors::translate(&context, error))?.pop() {
            Some(Err((_, code))) if code != RDKafkaErrorCode::TopicAlreadyExists => {
                Err(errors::from_code(code, &context, code))
            }
            _ => Ok(()),
        }
    }
}
