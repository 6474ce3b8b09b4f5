//! Instances whose prefixes never return, so that only the broker's time-outs end what they leave open.

use std::env;
use std::process::Stdio;

use kafka_tx::operator::Service;
use kafka_tx::*;
use kafka_tx_test::TransactionState::{self, CompleteAbort, CompleteCommit, Ongoing};
use kafka_tx_test::{Api, eventually};
use tokio::process::Command;

use crate::proxied_rig::*;
use crate::rig::*;

/// The brokers, the service's name, the group, the input, the output and another topic, with spaces between.
const CHILD: &str = "KAFKA_TX_TEST_UNIQUE_PREFIX_CHILD";

/// The rig's `transaction_timeout` is longer than any test, and no request times out while one is held.
async fn connect(proxied: &ProxiedRig) -> Kafka {
    let builder = proxied.builder().unique_prefix(&proxied.prefix).operation_timeout(millis(120_000));
    builder.connect().await.unwrap()
}

async fn wait_for_state(rig: &Rig, id: &str, state: TransactionState) {
    let has_state = async || rig.cluster.transactions(id).await.iter().any(|it| it.id == id && it.state == state);
    eventually(&format!("{id} to be {state:?}"), async || has_state().await.then_some(())).await;
}

/// Keeps a dedicated transaction open, and forwards the input.
async fn run_until_killed(arguments: &'static str) -> Result<(), Error> {
    let [brokers, name, group, input, output, other] = Vec::from_iter(arguments.split(' '))[..] else { panic!() };
    let kafka = Kafka::builder(brokers).unique_prefix(name).transaction_timeout(millis(600_000)).connect().await?;
    let dedicated = kafka.transaction_manager()?.begin().await?;
    dedicated.send(other, Null, "user code is running")?.await?;
    let forward = move |value: String, tx: Tx| async move { tx.send(output, Null, value).map(drop) };
    // Without the crash guard, the first commit has outputs.
    let listener = kafka.listener(group, [input]).session_timeout(millis(6_000)).crash_guard(None).run(forward);
    listener.until(tokio::time::sleep(millis(120_000))).await
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_kill_with_no_restart_grouped_outputs_and_offsets_are_freed_by_the_short_time_out() {
    if let Ok(arguments) = env::var(CHILD) {
        return run_until_killed(arguments.leak()).await.unwrap();
    }
    let doomed = ProxiedRig::new().await;
    let rig = doomed.rig;
    rig.write_input(["a", "b"]).await;
    let commit = doomed.proxy.on(Api::EndTxn).always().hold_request();
    let arguments = [doomed.proxy.bootstrap(), &rig.prefix, &rig.group, &rig.input, &rig.output, &rig.dlt].join(" ");
    let mut child = Command::new(env::current_exe().unwrap());
    child.arg("after_a_kill_with_no_restart").env(CHILD, arguments).stdout(Stdio::null()).kill_on_drop(true);
    let mut child = child.spawn().unwrap();
    commit.fired().await;
    child.kill().await.unwrap();
    drop(doomed.proxy);
    let [dedicated, grouped] = rig.cluster.transactions(&rig.prefix).await.try_into().unwrap();
    let dead_prefix = dedicated.id.strip_suffix('0').unwrap();
    assert_eq!((&dedicated.state, grouped.id), (&Ongoing, format!("{dead_prefix}grouped-0")));
    assert_eq!(rig.all_output_values().await[0], "a");

    let next = ProxiedRig { proxy: kafka_tx_test::Proxy::start(&rig.cluster), ..doomed };
    // The session time-out is a 32-bit number in that request, and these are the bytes of 20,000.
    let joins_with_short_session = next.proxy.on(Api::JoinGroup).containing("\0\0N ").delay_request(millis(0));
    let kafka = connect(&next).await;
    let _listener = rig.forwarder(rig.listener_on(&kafka)).start().await.unwrap();
    rig.wait_for_offsets(&[2]).await;
    assert_eq!(rig.wait_for_outputs(2).await, ["a", "b"]);
    assert_eq!((joins_with_short_session.count(), next.proxy.requests(Api::ListTransactions)), (1, 0));
    assert_eq!(rig.cluster.transactions(&dedicated.id).await, std::slice::from_ref(&dedicated));

    let tool = Service::new(rig.builder()).unwrap();
    assert!(matches!(tool.fence(&tool.used_ids(dead_prefix).unwrap().in_pool)[..], [Ok(true), Ok(false)]));
    assert_eq!(rig.committed_values(&rig.output).await, ["a", "b"]);
}

#[tokio::test]
async fn a_grouped_commit_that_outlasts_the_short_time_out_is_made_again_and_commits_once() {
    let run = async |proxied: ProxiedRig, slow_step: Api, is_listener: bool| {
        let (rig, kafka) = (proxied.rig, connect(&proxied).await);
        let id = |suffix: &str| kafka.transaction_id_prefix().unwrap() + suffix;
        let template = kafka.template().commit_mode(CommitMode::Grouped);
        let send = |value| template.execute_in_transaction(async move |tx| tx.send(&rig.output, Null, value));
        let slow = match slow_step {
            Api::Produce => proxied.proxy.on(slow_step).hold_reply(),
            _ => proxied.proxy.on(slow_step).hold_request(),
        };
        let commit = async {
            if is_listener {
                rig.write_input(["slow"]).await;
                let listener = rig.forwarder(rig.listener_on(&kafka)).start().await.unwrap();
                rig.wait_for_offsets(&[1]).await;
                listener.stop().await.unwrap();
                assert_eq!(rig.calls(), ["slow"]);
            } else {
                send("slow").await.unwrap();
            }
        };
        let outlast = async {
            slow.fired().await;
            wait_for_state(rig, &id("grouped-0"), CompleteAbort).await;
            slow.release().await;
        };
        tokio::join!(commit, outlast);
        wait_for_state(rig, &id("0"), CompleteCommit).await;

        // One quick commit brings the short time-out back.
        send("quick").await.unwrap();
        send("short").await.unwrap();
        wait_for_state(rig, &id("grouped-0"), CompleteCommit).await;
        assert_eq!(rig.committed_values(&rig.output).await, ["slow", "quick", "short"]);
    };
    let mut runs = Vec::new();
    for (slow_step, is_listener) in [(Api::Produce, true), (Api::EndTxn, false)] {
        runs.extend(ProxiedRig::in_each_version().await.map(|proxied| run(proxied, slow_step, is_listener)));
    }
    futures_util::future::join_all(runs).await;
}

#[tokio::test]
async fn an_outbox_publisher_keeps_its_id_and_so_still_fences_the_last_one() {
    let proxied = ProxiedRig::new().await;
    let name = proxied.cluster.unique_name("relay");
    let open = async || connect(&proxied).await.outbox_publisher(&name, "outbox").await.unwrap();
    let (first, second) = (open().await, open().await);
    assert_fails(first.publish(1, &[]).await, ErrorKind::Fenced, &[&name]);
    assert!(matches!(second.publish(1, &[]).await, Ok(Publication::Committed(_))));
}
