//! Telling when a new broker is ready.

use anyhow::{Result, ensure};
use kafka_protocol::messages::{InitProducerIdRequest, ListGroupsRequest, ListTransactionsRequest};

use super::Cluster;
use super::wire::{Coordinator, check};

impl Cluster {
    /// Kafka sets up each coordinator on first use. Provoking that here keeps the delay out of the first test.
    pub(crate) async fn check_ready(&self, cluster_id: &str, coordinators: Vec<Coordinator>) -> Result<()> {
        let metadata = self.metadata(&[]).await?;
        ensure!(metadata.cluster_id.as_deref() == Some(cluster_id), "another broker has taken the port");
        ensure!(!metadata.brokers.is_empty(), "the broker has not registered");

        let producer = InitProducerIdRequest::default().with_transactional_id(None);
        check(self.ask_any(4, &producer).await?.error_code)?;

        for kind in coordinators {
            self.coordinator(kind, "any").await?;
            // A listing is refused while any partition of the coordinator's log is loading.
            check(match kind {
                Coordinator::Group => self.ask_any(4, &ListGroupsRequest::default()).await?.error_code,
                Coordinator::Transaction => self.ask_any(0, &ListTransactionsRequest::default()).await?.error_code,
            })?;
        }
        Ok(())
    }
}
