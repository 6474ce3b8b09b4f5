//! A restarted instance finds a marker missing, and its repair meets further faults.
//!
//! `leaderless` has Kafka lose markers. Here the same state is made more quickly: the proxy tells the producer that a
//! partition has been added to its transaction, and the coordinator never hears of that partition.

use kafka_tx::operator::{BlockingState, BlockingTransaction, Service};
use kafka_tx::*;
use kafka_tx_test::Permission::{ReadGroup, ReadTopic, WriteTopic, WriteTransactionalId};
use kafka_tx_test::TransactionState::{CompleteAbort, Empty, Ongoing};
use kafka_tx_test::{Api, Broker, ErrorCode, Fault, Message, eventually};
use tokio::sync::OnceCell;

use crate::proxied_rig::*;
use crate::rig::*;

const SUCCESS: ErrorCode = ErrorCode::new(0);
const INVALID_TRANSACTION_TIMEOUT: ErrorCode = ErrorCode::new(50);

async fn broker() -> &'static Broker {
    static BROKER: OnceCell<Broker> = OnceCell::const_new();
    let start = async || {
        let login = "org.apache.kafka.common.security.scram.ScramLoginModule required;";
        let builder = Broker::builder()
            .property("transaction.partition.verification.enable", false)
            .listener("LOGIN", "SASL_PLAINTEXT")
            .property("sasl.enabled.mechanisms", "SCRAM-SHA-256")
            .property("listener.name.login.scram-sha-256.sasl.jaas.config", login)
            .property("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer")
            .property("super.users", "User:ANONYMOUS");
        builder.start().await.unwrap()
    };
    BROKER.get_or_init(start).await
}

/// A rig whose only id has ended a transaction with the record "first" and the offset 1, and left both without a marker.
/// `None` on a release of Kafka that cannot lose markers, where the library does not look for any.
async fn with_lost_markers(commit: bool) -> Option<ProxiedRig> {
    with_markers_lost_by(ProxiedRig::builder, commit).await
}

async fn with_markers_lost_by(instance: fn(&ProxiedRig) -> KafkaBuilder, commit: bool) -> Option<ProxiedRig> {
    let cluster = broker().await.cluster();
    if cluster.transaction_version().await == 0 {
        return None;
    }
    let proxied = ProxiedRig::on(cluster).await.in_version_1();
    let kafka = eventually("a connection", async || instance(&proxied).connect().await.ok()).await;
    let transaction = kafka.transaction_manager().unwrap().begin().await.unwrap();
    drop(kafka);
    transaction.send(&proxied.dlt, Null, "opens the transaction").unwrap().await.unwrap();
    let unheard = [Api::AddPartitionsToTxn, Api::AddOffsetsToTxn].map(|api| proxied.proxy.on(api).answer(SUCCESS));
    transaction.send(&proxied.output, Null, "first").unwrap().await.unwrap();
    transaction.send_offsets(proxied.offset(1)).await.unwrap();
    // The instance dies with this, so it cannot check its own markers.
    let last_reply = proxied.proxy.on(Api::EndTxn).hold_reply();
    let ending = async { if commit { transaction.commit().await } else { transaction.abort().await } };
    tokio::select! {
        result = ending => panic!("{result:?}"),
        () = last_reply.fired() => proxied.wait_for_transactions().await,
    }
    assert_eq!(unheard.each_ref().map(Fault::count), [1, 1]);
    assert_eq!(proxied.cluster.read_committed(&proxied.output).await, []);
    Some(kill(proxied, last_reply).await)
}

/// Cuts the instance off for good, and returns the same rig with a new proxy.
async fn kill(proxied: ProxiedRig, held: Fault) -> ProxiedRig {
    let next = kafka_tx_test::Proxy::start(&proxied.cluster);
    drop(proxied.proxy);
    drop(held);
    ProxiedRig { proxy: next, ..proxied }
}

/// Starts an instance, and kills it when its repair has got as far as `api`.
async fn kill_in_mid_repair(proxied: ProxiedRig, api: Api, configure: Configure) -> ProxiedRig {
    let held = proxied.proxy.on(api).hold_request();
    tokio::select! {
        _ = configure(proxied.builder()).connect() => panic!("it has started without a repair"),
        () = held.fired() => {}
    }
    kill(proxied, held).await
}

fn blocking_the_output(tool: &Service, rig: &Rig) -> BlockingTransaction {
    let output = tool.connect().unwrap().topics(&[&rig.output]).unwrap().remove(&rig.output).unwrap().unwrap();
    tool.blocking_transactions(&[output.partitions[0].name.clone()]).unwrap().pop_first().unwrap().1
}

/// The next transaction ends the other way, which without a repair would decide the first one's record too.
async fn assert_keeps_its_outcome(rig: &Rig, kafka: &Kafka, committed: bool) {
    let next = rig.open(&kafka.transaction_manager().unwrap(), "next").await;
    if committed { next.abort().await } else { next.commit().await }.unwrap();
    assert_eq!(rig.committed_values(&rig.output).await, [if committed { "first" } else { "next" }]);
    assert_eq!(rig.offsets().await, [committed.then_some(1)]);
}

#[tokio::test]
async fn a_repair_that_is_cut_off_at_any_step_is_finished_by_the_next_start() {
    for committed in [true, false] {
        for (api, state) in [(Api::AddPartitionsToTxn, Empty), (Api::EndTxn, Ongoing)] {
            let Some(proxied) = with_lost_markers(committed).await else { return };
            let proxied = kill_in_mid_repair(proxied, api, default_timeouts).await;
            assert_eq!(proxied.coordinator_state().await.state, state);
            assert_keeps_its_outcome(&proxied, &proxied.connect(default_timeouts).await, committed).await;
        }
    }
}

#[tokio::test]
async fn an_interrupted_repair_of_a_commit_outlasts_the_transaction_timeout() {
    let Some(proxied) = with_lost_markers(true).await else { return };
    let short: Configure = |it| it.transaction_timeout(millis(2_000));
    let proxied = kill_in_mid_repair(proxied, Api::EndTxn, short).await;

    // A later transaction with that time-out shows when the broker has looked for expired ones.
    let witness = ProxiedRig::on(proxied.cluster.clone()).await;
    let _expiring = witness.open(&witness.manager(short).await, "a").await;
    let _outage = witness.cut_off().await;
    eventually("the time-out", async || (witness.coordinator_state().await.state == CompleteAbort).then_some(())).await;
    assert_eq!(proxied.coordinator_state().await.state, Ongoing);
    assert_keeps_its_outcome(&proxied, &proxied.connect(short).await, true).await;
}

/// This is what the defence leaves uncovered. The broker here refuses the repair's time-out of 15 minutes, which stands for
/// an instance that stays down for that long.
#[tokio::test]
async fn a_repair_of_a_commit_that_is_cut_off_until_the_broker_aborts_it_discards_the_records() {
    let Some(proxied) = with_lost_markers(true).await else { return };
    let too_long = proxied.proxy.on(Api::InitProducerId).answer(INVALID_TRANSACTION_TIMEOUT);
    let proxied = kill_in_mid_repair(proxied, Api::EndTxn, |it| it.transaction_timeout(millis(2_000))).await;
    assert_eq!(too_long.count(), 1);
    proxied.wait_for_transactions().await;
    assert_eq!(proxied.readable_output().await, NOTHING);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_id_whose_outcome_another_client_has_erased_is_set_aside_untouched() {
    let Some(proxied) = with_lost_markers(true).await else { return };
    proxied.cluster.fence(&proxied.id()).await;
    let tool = Service::new(proxied.builder()).unwrap();
    let blocking = blocking_the_output(&tool, &proxied);
    assert_eq!((blocking.transactional_id, blocking.state), (Some(proxied.id()), BlockingState::OutcomeErased));

    let before = proxied.coordinator_state().await;
    let manager = short_timeout(proxied.builder()).connect_lazy().await.unwrap().transaction_manager().unwrap();
    assert_fails(manager.begin().await, ErrorKind::Unavailable, &["set aside", "erased", &proxied.output]);
    assert_eq!(proxied.coordinator_state().await, before);
    assert_eq!(proxied.cluster.read_committed(&proxied.output).await, []);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_tool_repairs_a_dead_instances_markers_and_fences_only_after_that() {
    for fences in [false, true] {
        let Some(proxied) = with_lost_markers(true).await else { return };
        let tool = Service::new(proxied.builder()).unwrap();
        if fences {
            assert!(matches!(tool.fence(&[proxied.id()])[..], [Ok(false)]));
        } else {
            tool.repair(&proxied.id()).unwrap();
        }
        assert_eq!(proxied.wait_for_outputs(1).await, ["first"]);
        proxied.wait_for_offsets(&[1]).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_tool_finishes_a_repair_that_was_cut_off() {
    for api in [Api::AddPartitionsToTxn, Api::EndTxn] {
        let Some(proxied) = with_lost_markers(true).await else { return };
        let proxied = kill_in_mid_repair(proxied, api, default_timeouts).await;
        let tool = Service::new(proxied.builder()).unwrap();
        assert_eq!(blocking_the_output(&tool, &proxied).state, BlockingState::MarkerLost { committed: true });
        tool.repair(&proxied.id()).unwrap();
        assert_eq!(proxied.wait_for_outputs(1).await, ["first"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fence_by_an_operator_who_cannot_see_the_topics_leaves_the_outcome_for_the_instance() {
    let Some(proxied) = with_lost_markers(true).await else { return };
    let operator = proxied.cluster.unique_name("operator");
    proxied.cluster.add_scram_user(&operator, "password").await;
    proxied.cluster.allow(&operator, WriteTransactionalId, &proxied.prefix).await;
    let login = Kafka::builder(broker().await.address_of("LOGIN")).sasl(Sasl::scram_sha_256(operator, "password"));
    assert!(matches!(Service::new(login).unwrap().fence(&[proxied.id()])[..], [Ok(false)]));
    assert_eq!(proxied.cluster.read_committed(&proxied.output).await, []);
    assert_keeps_its_outcome(&proxied, &proxied.connect(default_timeouts).await, true).await;
}

#[tokio::test]
async fn a_failure_to_describe_an_id_does_not_turn_the_defence_off() {
    let Some(proxied) = with_lost_markers(true).await else { return };
    let failure = proxied.proxy.on(Api::DescribeTransactions).answer(ErrorCode::UNKNOWN_SERVER_ERROR);
    let kafka = proxied.builder().connect_lazy().await.unwrap();
    assert_keeps_its_outcome(&proxied, &kafka, true).await;
    assert_eq!(failure.count(), 1);
}

#[tokio::test]
async fn a_restart_finds_an_id_whose_coordinator_was_down_at_first() {
    let Some(proxied) = with_lost_markers(true).await else { return };
    // A broker that does not lead the id's partition lists nothing of it, and gives no error.
    let lists_nothing = proxied.proxy.on(Api::ListTransactions).always().answer(SUCCESS);
    let absent = proxied.proxy.on(Api::FindCoordinator).containing(format!("{}B", proxied.prefix)).always();
    let absent = absent.answer(ErrorCode::COORDINATOR_NOT_AVAILABLE);
    let _kafka = proxied.connect(|it| it.max_cache(2).suffix_strategy(Reversed)).await;
    absent.fired().await;
    drop((lists_nothing, absent));
    assert_eq!(proxied.wait_for_outputs(1).await, ["first"]);
}

async fn with_documented_permissions(rig: &Rig) -> KafkaBuilder {
    let user = rig.cluster.unique_name("user");
    rig.cluster.add_scram_user(&user, "password").await;
    let reads = [(ReadTopic, &rig.input), (ReadGroup, &rig.group)];
    for (permission, name) in reads.into_iter().chain([(WriteTopic, &rig.output), (WriteTransactionalId, &rig.prefix)])
    {
        rig.cluster.allow(&user, permission, name).await;
    }
    let builder = rig.builder().bootstrap_servers(broker().await.address_of("LOGIN")).max_cache(1);
    builder.sasl(Sasl::scram_sha_256(user, "password"))
}

#[tokio::test(flavor = "multi_thread")]
async fn markers_that_were_lost_under_a_unique_prefix_are_left_to_the_tool_which_repairs_them() {
    let unique = |proxied: &ProxiedRig| proxied.builder().unique_prefix(&proxied.prefix);
    let Some(proxied) = with_markers_lost_by(unique, true).await else { return };
    let dead = proxied.coordinator_state().await;
    let successor = unique(&proxied).connect().await.unwrap();
    proxied.open(&successor.transaction_manager().unwrap(), "next").await.abort().await.unwrap();
    successor.close().await.unwrap();
    assert_eq!(proxied.cluster.transactions(&dead.id).await, std::slice::from_ref(&dead));

    let found = blocking_the_output(&Service::new(proxied.builder()).unwrap(), &proxied);
    assert_eq!(
        (found.transactional_id.as_ref(), found.state),
        (Some(&dead.id), BlockingState::MarkerLost { committed: true })
    );
    // With the service's own login, the offsets can be reached only through their group.
    let tool = Service::new(with_documented_permissions(&proxied).await).unwrap();
    tool.expect_group(&proxied.group);
    tool.repair(&dead.id).unwrap();
    assert_eq!(proxied.wait_for_outputs(1).await, ["first"]);
    proxied.wait_for_offsets(&[1]).await;
}

#[tokio::test]
async fn the_documented_permissions_are_enough_to_repair_records_and_offsets() {
    for committed in [true, false] {
        let Some(proxied) = with_lost_markers(committed).await else { return };
        let rig = proxied.rig;
        let kafka = with_documented_permissions(rig).await.connect().await.unwrap();

        // The listener can read its offset only once that has been decided.
        rig.cluster.write(&rig.input, ["0", "1"].map(Message::new)).await;
        let listener = rig.forwarder(rig.listener_on(&kafka)).start().await.unwrap();
        assert_eq!(rig.drained_output().await, [if committed { "first" } else { "0" }, "1"]);
        listener.stop().await.unwrap();
    }
}

#[tokio::test]
async fn a_restart_repairs_an_id_that_it_does_not_use() {
    let Some(proxied) = with_lost_markers(true).await else { return };
    let _kafka = proxied.connect(|it| it.max_cache(2).suffix_strategy(Reversed)).await;
    assert_eq!(proxied.wait_for_outputs(1).await, ["first"]);
    proxied.wait_for_offsets(&[1]).await;
}

/// Makes the id that ends in 0 the second of two.
struct Reversed;

impl SuffixStrategy for Reversed {
    fn suffix(&self, _: &str, place: usize) -> String {
        (1 - place).to_string()
    }
}
