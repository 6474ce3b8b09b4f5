//! Makes producers that share one client.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::sync::Notify;

use super::markers::MarkerWatch;
use super::plain::ProtocolPlainProducer;
use super::producer::ProtocolProducer;
use super::shared::Shared;
use crate::config::KafkaConfig;
use crate::error::Error;
use crate::producer::backend::{Backend, PlainProducer, Producer, Reply};
use crate::wire::{Client, Coordinator, Dial, Settings, is_transient};

/// The brokers' default `transaction.state.log.num.partitions`.
const USUAL_COORDINATOR_PARTITIONS: usize = 50;

#[derive(Clone)]
pub(crate) struct ProtocolBackend(Arc<Shared>);

impl ProtocolBackend {
    /// Checks the producers' properties, and connects to nothing yet. Without a `network`, it uses TCP.
    pub(crate) fn new(config: &KafkaConfig, network: Option<Box<dyn Dial>>) -> Result<Self, Error> {
        let client = Client::new(Settings::for_producers(config)?, network, config.producer_client_id());
        Ok(Self(Arc::new(Shared {
            operation_timeout: config.operation_timeout,
            transaction_timeout: config.transaction_timeout,
            limits: Arc::default(),
            watch: MarkerWatch::new(client.clone()),
            scanner: Default::default(),
            groups: Default::default(),
            allows_describing: Default::default(),
            client,
        })))
    }

    #[cfg(feature = "operator")]
    pub(crate) fn client(&self) -> &Client {
        &self.0.client
    }

    #[cfg(feature = "operator")]
    pub(crate) async fn recover(&self, id: &str, goal: super::recovery::Goal) -> Result<(), Error> {
        let mut producer =
            ProtocolProducer::new(Arc::clone(&self.0), Some(id), self.0.transaction_timeout, Arc::default());
        producer.run_recovery(goal, self.0.operation_timeout).await
    }
}

impl Backend for ProtocolBackend {
    fn connect(&self, timeout: Duration) -> Reply<'_, ()> {
        Box::pin(async move { self.0.client.connect(&mut self.0.client.attempts(timeout)).await })
    }

    fn disconnect(&self) {
        self.0.client.disconnect();
    }

    fn producer(
        &self,
        transactional_id: Option<&str>,
        transaction_timeout: Duration,
        needs_recovery: Arc<Notify>,
    ) -> Box<dyn Producer> {
        Box::new(ProtocolProducer::new(Arc::clone(&self.0), transactional_id, transaction_timeout, needs_recovery))
    }

    fn plain_producer(&self, client_id: &str) -> Box<dyn PlainProducer> {
        Box::new(ProtocolPlainProducer::new(Arc::clone(&self.0), client_id))
    }

    fn used_ids<'a>(&'a self, prefix: &'a str) -> Reply<'a, Option<HashSet<String>>> {
        Box::pin(async move {
            let client = &self.0.client;
            let mut attempts = client.attempts(self.0.operation_timeout);
            client.connect(&mut attempts).await?;
            if !self.0.describes_transactions() {
                return Ok(None);
            }
            match client.list_transactions(attempts.deadline).await {
                Ok(all) => Ok(Some(all.into_keys().filter(|id| id.starts_with(prefix)).collect())),
                Err(error) if is_transient(&error) => Err(error),
                Err(_) => Ok(None),
            }
        })
    }

    fn has_all_coordinators<'a>(&'a self, prefix: &'a str) -> BoxFuture<'a, bool> {
        Box::pin(async move {
            let client = &self.0.client;
            let deadline = client.attempts(self.0.operation_timeout).deadline;
            // Ids that differ by 1 in their last character are in consecutive partitions of `__transaction_state`.
            for last in ('A'..).take(USUAL_COORDINATOR_PARTITIONS) {
                let coordinator = Coordinator::OfTransaction(format!("{prefix}{last}").into());
                if client.find_coordinator(&coordinator, deadline).await.is_err_and(|error| is_transient(&error)) {
                    return false;
                }
                client.forget_coordinator(&coordinator);
            }
            true
        })
    }

    fn expect_group(&self, group: &str) {
        self.0.expect_group(group);
    }

    fn hurry(&self) {
        self.0.watch.hurry();
    }
}
