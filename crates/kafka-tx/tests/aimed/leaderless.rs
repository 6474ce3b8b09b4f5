//! Transactions end while one of their partitions has no leader, where Kafka 4.3 and 4.4 lose the marker (KAFKA-20734).
//!
//! All the cases share one outage, since each takes half a minute.

use std::path::Path;
use std::{env, fs};

use futures_util::future::join_all;
use kafka_tx::*;
use kafka_tx_test::{Broker, Cluster, eventually};

use crate::proxied_rig::three_brokers;
use crate::rig::*;

fn installed_release() -> Option<String> {
    let mut jars = fs::read_dir(Path::new(&env::var_os("KAFKA_HOME")?).join("libs")).ok()?.flatten();
    jars.find_map(|jar| jar.file_name().to_str()?.strip_prefix("kafka-clients-").map(str::to_owned))
}

/// Decides by the broker's version and not by what it does. So a release with a fix fails the test, which is the
/// reminder to update the manual.
fn loses_markers() -> bool {
    let asked_for = env::var("KAFKA_TX_TEST_KAFKA_VERSION").ok().filter(|release| !release.is_empty());
    let release = asked_for.or_else(installed_release).unwrap_or_default();
    !["3.", "4.0.", "4.1.", "4.2."].iter().any(|unaffected| release.starts_with(unaffected))
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Ending {
    Commit,
    Abort,
    /// The process is killed with the transaction open.
    Kill,
}

/// One instance with one transactional id, whose first transaction has a record and an offset on the broker that fails.
struct Case {
    rig: &'static Rig,
    group: String,
    ending: Ending,
    /// Whether the process is killed after its transaction has ended, and started again during the outage.
    restarts: bool,
    manager: TransactionManager,
}

async fn start(rig: &Rig) -> TransactionManager {
    let builder = rig.builder().max_cache(1).transaction_timeout(millis(600_000)).operation_timeout(millis(8_000));
    builder.connect_lazy().await.unwrap().transaction_manager().unwrap()
}

/// A rig whose output is on `target`, and a group whose coordinator is.
async fn placed_on(cluster: &Cluster, target: i32) -> (&'static Rig, String) {
    let rig = eventually("a topic on the broker", async || {
        let rig = Rig::on(cluster.clone(), 1).await;
        (cluster.leader(&rig.output, 0).await == target).then_some(rig)
    });
    let group = eventually("a group on the broker", async || {
        let group = cluster.unique_name("group");
        (cluster.group_coordinator(&group).await == target).then_some(group)
    });
    (rig.await, group.await)
}

impl Case {
    /// Sends `value`, and an offset for the input's `partition`.
    async fn open(&self, value: &str, partition: i32) -> Transaction {
        let attempt = async || {
            let transaction = self.manager.begin().await?;
            transaction.send(&self.rig.output, Null, value)?.await?;
            transaction
                .send_offsets(ConsumerOffsets::for_group(&self.group).offset(&self.rig.input, partition, 1))
                .await?;
            Ok::<_, Error>(transaction)
        };
        eventually("a transaction", async || attempt().await.ok()).await
    }

    async fn end_without_a_leader(&mut self, transaction: Transaction) {
        match self.ending {
            Ending::Commit => transaction.commit().await.unwrap(),
            Ending::Abort => transaction.abort().await.unwrap(),
            Ending::Kill => std::mem::forget(transaction),
        }
        if self.restarts {
            self.manager = start(self.rig).await;
        }
        if loses_markers() {
            assert_fails(self.manager.begin().await, ErrorKind::Unavailable, &["set aside"]);
        }
    }

    /// The next transaction ends the other way, which without a repair would decide the first one's records and offset too.
    async fn assert_each_keeps_its_outcome(&self) {
        let (Self { rig, group, ending, restarts, .. }, has_committed) = (self, self.ending == Ending::Commit);
        if has_committed {
            // This needs no further transaction.
            assert_eq!(rig.wait_for_outputs(1).await, ["first"]);
        }
        let next = self.open("next", 1).await;
        if has_committed { next.abort().await } else { next.commit().await }.unwrap();
        let (value, offsets) = if has_committed { ("first", [Some(1), None]) } else { ("next", [None, Some(1)]) };
        assert_eq!(rig.committed_values(&rig.output).await, [value], "{ending:?}, restarts: {restarts}");
        assert_eq!(rig.cluster.committed_offsets(group, &rig.input).await, offsets, "{ending:?}, restarts: {restarts}");
    }
}

#[tokio::test]
async fn a_transaction_that_ends_without_a_leader_keeps_its_outcome_also_across_a_restart() {
    // This test starts its own cluster. It locks the shared one, so that not too many JVMs start at once.
    let _lock = three_brokers().await;
    let one_replica = ["default.replication.factor", "min.insync.replicas", "offsets.topic.replication.factor"];
    let settings = one_replica.into_iter().fold(Broker::builder(), |builder, name| builder.property(name, 1));
    let mut brokers = settings.property("offsets.topic.num.partitions", 3).start_cluster(3).await.unwrap();
    let cluster = brokers.cluster();
    // The groups' partitions may have been created before every broker was up, so not every broker has one.
    let name = eventually("a broker that coordinates groups and transactions", async || {
        let name = cluster.unique_name("witness");
        (cluster.group_coordinator(&name).await == cluster.transaction_coordinator(&name).await).then_some(name)
    })
    .await;
    // The controller takes all of a dead broker's partitions at once, so this replicated one shows when it has.
    let witness = async || cluster.transaction_coordinator(&name).await;
    let target = witness().await;

    let kinds = [
        (Ending::Commit, false),
        (Ending::Abort, false),
        (Ending::Commit, true),
        (Ending::Abort, true),
        (Ending::Kill, true),
    ];
    let mut cases = join_all(kinds.map(async |(ending, restarts)| {
        let (rig, group) = placed_on(&cluster, target).await;
        cluster.add_partitions(&rig.input, 2).await;
        Case { rig, group, ending, restarts, manager: start(rig).await }
    }))
    .await;
    let open = join_all(cases.iter().map(|case| case.open("first", 0))).await;
    let other = Rig::on(cluster.clone(), 3).await;
    let (stranded, _) = placed_on(&cluster, target).await;
    let manager = stranded.kafka().await.transaction_manager().unwrap();
    let in_large_pool = stranded.open(&manager, "first").await;

    brokers.node(target).kill().await;
    eventually("the partitions to have no leader", async || (witness().await != target).then_some(())).await;
    join_all(cases.iter_mut().zip(open).map(|(case, transaction)| case.end_without_a_leader(transaction))).await;
    if loses_markers() {
        // The coordinators have completed the transactions, with the markers unwritten.
        join_all(cases.iter().map(|case| case.rig.wait_for_transactions())).await;
    }

    // A larger pool goes on with other ids, and records without a key go to the partitions that have a leader.
    in_large_pool.commit().await.unwrap();
    let mut failures = Vec::new();
    for _ in 0..10 {
        let transaction = manager.begin().await.unwrap();
        transaction.send(&other.input, Null, "keyless").unwrap();
        failures.extend(transaction.commit().await.err());
    }
    // Where markers are not checked, the pool learns that an id is waiting for one only when it uses that id again.
    let allowed = usize::from(!loses_markers());
    assert!(failures.len() <= allowed && failures.iter().all(Error::is_retryable), "{failures:?}");

    brokers.heal().await.unwrap();
    join_all(cases.iter().map(Case::assert_each_keeps_its_outcome)).await;
    assert_eq!(stranded.wait_for_outputs(1).await, ["first"]);
}
