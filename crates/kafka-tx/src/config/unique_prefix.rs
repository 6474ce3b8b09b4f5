//! The transactional ids and the time-outs of an instance that has a unique prefix.
//!
//! For the service `billing`, the *stem* is `billing-`, and an instance's prefix is `billing-<16 hex digits>-`. Its ids are
//! that prefix and a number, with `grouped-` between them if they are for grouped transactions.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

/// A transaction's time-out belongs to its id, and changing it takes an InitProducerId request. So grouped transactions
/// have ids of their own, with this between the prefix and the number.
pub(crate) const GROUPED_IDS: &str = "grouped-";

/// No restart ends what a dead instance has left open, so its readers wait for this, and then for up to the 10 s between
/// the broker's checks (`transaction.abort.timed.out.transaction.cleanup.interval.ms`).
pub(crate) const GROUPED_TIMEOUT: Duration = Duration::from_secs(10);

/// The default `session.timeout.ms`. With Kafka's 45 s, a dead instance's partitions would wait long after its readers.
pub(crate) const SESSION_TIMEOUT: Duration = Duration::from_secs(20);

const INSTANCE_DIGITS: usize = 16;

/// What sets one instance's ids apart from those of every other, past or present.
#[derive(Debug, Clone, Copy)]
pub(crate) struct InstanceId(u64);

impl InstanceId {
    /// `RandomState` is seeded by the operating system. `fastrand` is seeded by the clock, which replicas share.
    pub(crate) fn random() -> Self {
        Self(RandomState::new().hash_one(()))
    }

    pub(crate) fn prefix(self, name: &str) -> String {
        format!("{}{self}-", stem(name))
    }
}

impl fmt::Display for InstanceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:0INSTANCE_DIGITS$x}", self.0)
    }
}

/// The name with a separator at its end, so that the ACL pattern for `billing` does not have to cover `billing2`.
pub(crate) fn stem(name: &str) -> String {
    if name.ends_with(char::is_alphanumeric) { format!("{name}-") } else { name.to_owned() }
}

/// The stem and the instance's prefix, if `id` is a unique prefix or one of its numbered ids.
#[cfg(feature = "operator")]
pub(crate) fn split_unique_id(id: &str) -> Option<(&str, &str)> {
    let unnumbered = id.trim_end_matches(|it: char| it.is_ascii_digit());
    let prefix = unnumbered.strip_suffix(GROUPED_IDS).unwrap_or(unnumbered);
    let with_instance = prefix.strip_suffix('-')?;
    let (stem, instance) = with_instance.split_at_checked(with_instance.len().checked_sub(INSTANCE_DIGITS)?)?;
    let is_hex = instance.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
    (is_hex && stem.ends_with(|it: char| !it.is_alphanumeric())).then_some((stem, prefix))
}

#[cfg(all(test, feature = "operator"))]
mod tests {
    use super::*;

    #[test]
    fn an_id_gives_its_instances_prefix_only_if_that_is_unique() {
        for (name, stem) in [("billing", "billing-"), ("tx-", "tx-"), ("café.", "café."), ("app2", "app2-")] {
            let prefix = InstanceId(7).prefix(name);
            assert_eq!(prefix, format!("{stem}0000000000000007-"));
            for rest in ["", "12", "grouped-", "grouped-0"] {
                assert_eq!(split_unique_id(&format!("{prefix}{rest}")), Some((stem, &*prefix)));
            }
        }
        for fixed in ["", "-", "tx-0", "tx-grouped-0", "billing-pod-3-0", "a00000000000000007-0", "éééééééééa-0"]
        {
            assert_eq!(split_unique_id(fixed), None, "{fixed}");
        }
    }
}
