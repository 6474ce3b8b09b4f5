//! Transactional ids as their coordinator sees them.

mod open;

use anyhow::{Result, ensure};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::update_features_request::FeatureUpdateKey;
use kafka_protocol::messages::{
    ApiVersionsRequest, DescribeTransactionsRequest, InitProducerIdRequest, ListTransactionsRequest,
    UpdateFeaturesRequest,
};

pub use self::open::OpenTransaction;
use super::Cluster;
use super::wire::{Coordinator, check_error_code, check_with_message, retry_until_ok, send_request, single_item, text};

/// A transactional id, as the broker lists it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TransactionInfo {
    /// The `transactional.id`.
    pub id: String,
    /// The state of its latest transaction.
    pub state: TransactionState,
    /// The producer id that it maps to.
    pub producer_id: i64,
    /// Rises when the id is fenced and, with `transaction.version` 2, with every transaction.
    pub producer_epoch: i16,
}

/// The coordinator's state for a transactional id, under Kafka's names.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum TransactionState {
    /// Initialised, with no transaction since.
    Empty,
    /// A transaction is open.
    Ongoing,
    /// The commit is decided, and its markers are being written.
    PrepareCommit,
    /// The abort is decided, and its markers are being written.
    PrepareAbort,
    /// The last transaction committed.
    CompleteCommit,
    /// The last transaction aborted.
    CompleteAbort,
    /// Any other state, such as the momentary `PrepareEpochFence`.
    Other(String),
}

impl TransactionState {
    fn from_name(name: &str) -> Self {
        match name {
            "Empty" => Self::Empty,
            "Ongoing" => Self::Ongoing,
            "PrepareCommit" => Self::PrepareCommit,
            "PrepareAbort" => Self::PrepareAbort,
            "CompleteCommit" => Self::CompleteCommit,
            "CompleteAbort" => Self::CompleteAbort,
            other => Self::Other(other.into()),
        }
    }
}

impl Cluster {
    /// Every transactional id that starts with `prefix`, sorted.
    pub async fn transactions(&self, prefix: &str) -> Vec<TransactionInfo> {
        let mut found = retry_until_ok("list transactions", || self.try_transactions(prefix)).await;
        found.sort_by(|a, b| a.id.cmp(&b.id));
        found
    }

    /// Takes over a transactional id as another producer would: its open transaction aborts and its producer is fenced.
    pub async fn fence(&self, transactional_id: &str) {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(text(transactional_id)))
            .with_transaction_timeout_ms(1000);
        retry_until_ok(format!("fence `{transactional_id}`"), || async {
            let coordinator = self.coordinator(Coordinator::Transaction, transactional_id).await?;
            check_error_code(send_request(&coordinator, 4, &request).await?.error_code)
        })
        .await;
    }

    /// The cluster's `transaction.version`: 2 with KIP-890, and 0 before Kafka 4.
    pub async fn transaction_version(&self) -> u16 {
        let name = || text(env!("CARGO_PKG_NAME"));
        let request =
            ApiVersionsRequest::default().with_client_software_name(name()).with_client_software_version(name());
        retry_until_ok("read the cluster's features", || async {
            let reply = self.send_to_any(3, &request).await?;
            check_error_code(reply.error_code)?;
            let feature = reply.finalized_features.iter().find(|feature| &*feature.name == "transaction.version");
            Ok(feature.map_or(0, |feature| feature.max_version_level.unsigned_abs()))
        })
        .await
    }

    /// Raises or lowers the cluster's `transaction.version`, and waits until a broker reports it. It needs Kafka 4.
    pub async fn set_transaction_version(&self, level: u16) {
        const UPGRADE: i8 = 1;
        const SAFE_DOWNGRADE: i8 = 2;
        let update = FeatureUpdateKey::default()
            .with_feature(text("transaction.version"))
            .with_max_version_level(level.cast_signed())
            .with_upgrade_type(if level < self.transaction_version().await { SAFE_DOWNGRADE } else { UPGRADE });
        let request = UpdateFeaturesRequest::default().with_feature_updates(vec![update]);
        retry_until_ok(format!("set the transaction version to {level}"), || async {
            let reply = self.send_to_any(2, &request).await?;
            check_with_message(reply.error_code, reply.error_message.as_ref())?;
            ensure!(self.transaction_version().await == level, "a broker still reports the earlier version");
            Ok(())
        })
        .await;
    }

    async fn try_transactions(&self, prefix: &str) -> Result<Vec<TransactionInfo>> {
        let mut found = Vec::new();
        for broker in self.brokers().await? {
            // A broker that many tests share has thousands of ids. Only from Kafka 4.1 on can it filter them (KIP-1152).
            let pattern = Some(text(&format!(r"\Q{}\E.*", prefix.replace(r"\E", r"\E\\E\Q"))));
            let request = ListTransactionsRequest::default().with_transactional_id_pattern(pattern);
            let listing = match send_request(&broker, 2, &request).await {
                Ok(listing) => listing,
                Err(_) => send_request(&broker, 0, &ListTransactionsRequest::default()).await?,
            };
            check_error_code(listing.error_code)?;
            for listed in listing.transaction_states {
                if listed.transactional_id.starts_with(prefix) {
                    found.extend(describe(&broker, &listed.transactional_id).await?);
                }
            }
        }
        Ok(found)
    }
}

/// Describes a transactional id. Returns `None` if the id has expired.
async fn describe(coordinator: &str, id: &str) -> Result<Option<TransactionInfo>> {
    let request = DescribeTransactionsRequest::default().with_transactional_ids(vec![text(id)]);
    let described = single_item(send_request(coordinator, 0, &request).await?.transaction_states)?;
    if described.error_code == ResponseError::TransactionalIdNotFound.code() {
        return Ok(None);
    }
    check_error_code(described.error_code)?;
    Ok(Some(TransactionInfo {
        id: id.into(),
        state: TransactionState::from_name(&described.transaction_state),
        producer_id: described.producer_id.0,
        producer_epoch: described.producer_epoch,
    }))
}
