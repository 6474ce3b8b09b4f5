//! Finds out who has a transaction open, and ends or repairs it.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::StreamExt;
use tokio::time::Instant;

use super::service::{Service, block_on};
use crate::config::check_name;
use crate::config::unique_prefix::{GROUPED_IDS, split_unique_id, stem};
use crate::error::{Error, ErrorKind};
use crate::producer::{Backend, Goal, noted_outcome};
use crate::record::TopicPartition;
use crate::wire::{PartitionState, TransactionState};

const CONCURRENT_FENCES: usize = 16;

/// The transaction that holds a partition's readers up.
#[derive(Debug, Clone)]
pub struct BlockingTransaction {
    pub producer_id: i64,
    /// `None` if no coordinator lists the producer: its id has expired, or this client may not describe it.
    pub transactional_id: Option<String>,
    pub state: BlockingState,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BlockingState {
    /// Its coordinator has it open, or is ending it.
    Open,
    /// Its coordinator has completed it, and the partition has not got the marker. [`Service::repair`] writes that.
    MarkerLost { committed: bool },
    /// Its coordinator does not know of it, or has forgotten how it ended.
    OutcomeErased,
}

/// Transactional ids that start with one prefix.
#[derive(Debug, Clone)]
pub struct UsedIds {
    pub in_pool: Vec<String>,
    /// Their numbers are too high for the service's pool, so they may belong to an instance with a longer prefix.
    pub beyond_pool: Vec<String>,
    /// How many instances, live or dead, have made a unique prefix from it as their service's name. Their ids are in neither
    /// list.
    pub unique_instances: usize,
}

/// The prefix of the instance that has the id, if that is a unique prefix.
pub fn unique_prefix_of(id: &str) -> Option<&str> {
    split_unique_id(id).map(|(_, prefix)| prefix)
}

impl Service {
    /// For each of the sorted `partitions`, its oldest open transaction. A partition is left out if it has none, or if its
    /// leader does not say, which takes the `Read` permission.
    pub fn blocking_transactions(
        &self,
        partitions: &[TopicPartition],
    ) -> Result<BTreeMap<TopicPartition, BlockingTransaction>, Error> {
        let client = self.backend.client();
        let deadline = Instant::now() + self.settings().operation_timeout;
        let states = block_on(client.partition_states(partitions, deadline))?;
        let listed = block_on(client.list_transactions(deadline))?;
        let ids: BTreeMap<_, _> = listed.into_iter().map(|(id, producer_id)| (producer_id, id)).collect();
        let mut blocking = BTreeMap::new();
        for (partition, state) in states {
            let PartitionState::Unstable { open_transactions: Some(open), .. } = state else { continue };
            let Some((producer_id, _)) = open.into_iter().min_by_key(|&(_, first_offset)| first_offset) else {
                continue;
            };
            let transactional_id = ids.get(&producer_id).cloned();
            let state = match &transactional_id {
                Some(id) => block_on(self.state_of(id))?,
                None => BlockingState::OutcomeErased,
            };
            blocking.insert(partition, BlockingTransaction { producer_id, transactional_id, state });
        }
        Ok(blocking)
    }

    /// The ids that the cluster knows and that are `prefix` followed by a number, in the order of their numbers. For a unique
    /// prefix, the ids of its grouped transactions follow.
    pub fn used_ids(&self, prefix: &str) -> Result<UsedIds, Error> {
        check_name("transaction_id_prefix", prefix)?;
        // An operator who takes the number off a grouped id means the whole instance too.
        let unique = unique_prefix_of(prefix).filter(|_| prefix.ends_with('-'));
        let prefix = unique.unwrap_or(prefix);
        let unlisted = || Error::config("this cluster cannot list transactional ids: name each one");
        let used = block_on(self.backend.used_ids(prefix))?.ok_or_else(unlisted)?;
        let instances =
            used.iter().filter_map(|id| split_unique_id(id)).filter(|&(its_stem, _)| its_stem == stem(prefix));
        let unique_instances = instances.collect::<BTreeSet<_>>().len();
        let mut ids = UsedIds { in_pool: Vec::new(), beyond_pool: Vec::new(), unique_instances };
        let limit = self.settings().pool_limit(prefix);
        for pool_prefix in [prefix.to_owned()].into_iter().chain(unique.map(|prefix| format!("{prefix}{GROUPED_IDS}")))
        {
            let place = |id: &String| {
                let suffix = id.strip_prefix(&pool_prefix)?;
                suffix.parse().ok().filter(|place: &usize| place.to_string() == suffix)
            };
            let mut in_pool: BTreeMap<_, _> = used.iter().filter_map(|id| Some((place(id)?, id.clone()))).collect();
            ids.beyond_pool.extend(limit.map(|limit| in_pool.split_off(&limit)).unwrap_or_default().into_values());
            ids.in_pool.extend(in_pool.into_values());
        }
        Ok(ids)
    }

    /// Fences any producer that holds one of `ids`, once its last transaction has all its markers. For each id in order, it
    /// says whether a transaction was open there and has been ended.
    pub fn fence(&self, ids: &[String]) -> Vec<Result<bool, Error>> {
        let fence = async |id: &String| {
            let was_open = self.state_of(id).await? == BlockingState::Open;
            match self.backend.recover(id, Goal::Fence).await {
                Err(error) if was_open && self.state_of(id).await.is_ok_and(|now| now != BlockingState::Open) => {
                    Err(error.prefixed("its open transaction has ended, but the rest has not been done"))
                }
                result => result.map(|()| was_open),
            }
        };
        block_on(futures_util::stream::iter(ids).map(fence).buffered(CONCURRENT_FENCES).collect())
    }

    /// Writes the markers that the last transaction of `id` has lost, with that transaction's outcome. It can do so only
    /// in topics that this client may write to.
    pub fn repair(&self, id: &str) -> Result<(), Error> {
        block_on(async {
            if self.state_of(id).await? == BlockingState::Open {
                return Err(Error::new(ErrorKind::Conflict, "its producer has begun another transaction meanwhile"));
            }
            self.backend.recover(id, Goal::Repair).await
        })
    }

    /// What it means if a partition is held up by a transaction of `id`. A cluster that cannot describe transactions is taken
    /// to have one open.
    async fn state_of(&self, id: &str) -> Result<BlockingState, Error> {
        check_name("transactional id", id)?;
        let client = self.backend.client();
        let mut attempts = client.attempts(self.settings().operation_timeout);
        client.connect(&mut attempts).await?;
        if !client.features().describes_transactions {
            return Ok(BlockingState::Open);
        }
        let description = client.describe_transaction(&id.to_owned().into(), &mut attempts).await?;
        let description = description.ok_or_else(|| Error::config("the cluster knows no such transactional id"))?;
        Ok(match (noted_outcome(description.timeout), description.state) {
            // A repair has begun, or has been cut off.
            (Some(committed), _) => BlockingState::MarkerLost { committed },
            (None, TransactionState::Ongoing | TransactionState::Ending) => BlockingState::Open,
            (None, TransactionState::Committed) => BlockingState::MarkerLost { committed: true },
            (None, TransactionState::Aborted) => BlockingState::MarkerLost { committed: false },
            (None, TransactionState::Empty) => BlockingState::OutcomeErased,
        })
    }
}
