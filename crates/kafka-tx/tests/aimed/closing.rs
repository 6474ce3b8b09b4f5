//! `Kafka::close`, while the proxy holds one request of each kind of work that it has to wait for.

use futures_util::FutureExt;
use futures_util::future::join_all;
use kafka_tx::*;
use kafka_tx_test::{Api, Fault};
use tokio::time::timeout;

use crate::proxied_rig::*;
use crate::rig::*;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Work {
    Commit,
    GroupedCommits,
    Abort,
    PlainSend,
    MarkerCheck,
    Listener,
}

/// Drops the caller once its request is held.
async fn abandon(caller: impl Future, held: &Fault) {
    tokio::select! {
        _ = caller => panic!("it has finished without its request"),
        () = held.fired() => {}
    }
}

/// Leaves `work` in flight, and returns the fault that holds it, the output that it ends with, and any listener.
async fn begin(work: Work, proxied: &ProxiedRig, kafka: &Kafka) -> (Fault, Vec<&'static str>, Option<ListenerHandle>) {
    let (rig, manager) = (proxied.rig, kafka.transaction_manager().unwrap());
    let held = match work {
        Work::PlainSend => proxied.proxy.on(Api::Produce).hold_request(),
        Work::MarkerCheck => proxied.proxy.on(Api::DescribeTransactions).hold_request(),
        _ => proxied.proxy.on(Api::EndTxn).hold_request(),
    };
    let (mut output, mut listener) = (vec!["a"], None);
    match work {
        Work::Commit => {
            let transaction = rig.open(&manager, "a").await;
            transaction.after_commit(tokio::time::sleep(millis(100)).map(|()| rig.signal("hook"))).unwrap();
            abandon(transaction.commit(), &held).await;
        }
        Work::GroupedCommits => {
            let template = kafka.template().commit_mode(CommitMode::Grouped);
            let send = |value| template.execute_in_transaction(async move |tx| tx.send(&rig.output, Null, value));
            abandon(send("a"), &held).await;
            assert!(send("waits").now_or_never().is_none());
            output.push("waits");
        }
        Work::Abort => drop((rig.open(&manager, "a").await, output.pop())),
        Work::PlainSend => {
            abandon(kafka.template().allow_non_transactional(true).send(&rig.output, Null, "a"), &held).await;
        }
        Work::MarkerCheck => rig.open(&manager, "a").await.commit().await.unwrap(),
        Work::Listener => {
            rig.write_input(["a"]).await;
            // Without the crash guard, the commit that is held is that of the record.
            listener = Some(rig.forwarder(rig.listener_on(kafka).crash_guard(None)).start().await.unwrap());
        }
    }
    held.fired().await;
    (held, output, listener)
}

#[tokio::test]
async fn close_waits_for_each_kind_of_work_though_its_caller_has_gone() {
    let run = async |work: Work| {
        let proxied = ProxiedRig::new().await;
        let rig = proxied.rig;
        if work == Work::MarkerCheck && is_kafka_3(&rig.cluster).await {
            return;
        }
        let kafka = proxied.connect(default_timeouts).await;
        let (held, output, listener) = begin(work, &proxied, &kafka).await;
        assert!(timeout(millis(300), kafka.close()).await.is_err(), "{work:?} was not waited for");
        let clone = kafka.clone();
        tokio::join!(clone.close(), held.release()).0.unwrap();

        assert_eq!(rig.signalled("hook"), work == Work::Commit);
        assert!(listener.is_none_or(|listener| matches!(listener.status(), Status::Stopped(None))));
        // The process would end here, and the broker would not abort anything within the test's time.
        drop(proxied.proxy);
        assert_eq!(rig.committed_values(&rig.output).await, output, "{work:?}");
        assert_fails(kafka.transaction_manager().unwrap().begin().await, ErrorKind::Closed, &["close"]);
    };
    use Work::*;
    join_all([Commit, GroupedCommits, Abort, PlainSend, MarkerCheck, Listener].map(run)).await;
}

#[tokio::test]
async fn a_close_that_cannot_reach_kafka_ends_and_names_the_id_that_is_left_open() {
    let proxied = ProxiedRig::new().await;
    let kafka = proxied.connect(short_timeout).await;
    let transaction = proxied.open(&kafka.transaction_manager().unwrap(), "a").await;
    // A producer connects only when it has a request, so it is the abort that meets the refusal.
    let outage = proxied.proxy.refuse_connections();
    proxied.proxy.cut_connections();
    assert_fails(transaction.abort().await, ErrorKind::Unavailable, &[]);
    assert!(outage.count() > 0);
    assert_fails(kafka.close().await, ErrorKind::TimedOut, &[&proxied.id(), "kafka-tx stuck"]);

    outage.release().await;
    assert_eq!(proxied.readable_output().await, NOTHING);
}
