//! What all the producers of one backend share.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use super::dispatch::TopicLimits;
use super::markers::{MarkerWatch, Scanner};
use crate::wire::Client;

pub(super) struct Shared {
    pub(super) client: Client,
    pub(super) operation_timeout: Duration,
    /// The setting. A producer of grouped transactions can have a shorter one of its own.
    pub(super) transaction_timeout: Duration,
    pub(super) limits: Arc<TopicLimits>,
    pub(super) watch: MarkerWatch,
    pub(super) scanner: Scanner,
    /// The groups that transactions commit offsets of, in the order in which they became known.
    pub(super) groups: Mutex<Vec<String>>,
    /// Whether the cluster has answered the first DescribeTransactions request. A hosted one can offer that and refuse it.
    pub(super) allows_describing: OnceLock<bool>,
}

impl Shared {
    pub(super) fn describes_transactions(&self) -> bool {
        self.client.features().describes_transactions && self.allows_describing.get() != Some(&false)
    }

    pub(super) fn guards_markers(&self) -> bool {
        self.client.features().may_lose_markers && self.describes_transactions()
    }

    /// Returns the group's index in `groups`.
    pub(super) fn expect_group(&self, group: &str) -> usize {
        let mut groups = self.groups.lock();
        groups.iter().position(|known| known == group).unwrap_or_else(|| {
            groups.push(group.to_owned());
            groups.len() - 1
        })
    }
}
