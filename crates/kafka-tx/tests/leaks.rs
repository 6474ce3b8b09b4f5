//! A process of its own, so that its threads and sockets can be counted.

#![cfg(target_os = "linux")]

use std::fs;

use kafka_tx::{Kafka, Null, Tx};
use kafka_tx_test::{Cluster, eventually};

/// Tokio's own threads come and go, so only the client's and the library's count.
fn threads_and_sockets() -> (usize, usize) {
    let entries = |directory| fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let names = entries("/proc/self/task").filter_map(|task| fs::read_to_string(task.join("comm")).ok());
    let links = entries("/proc/self/fd").filter_map(|descriptor| fs::read_link(descriptor).ok());
    let threads = names.filter(|name| name.starts_with("rdk:") || name.starts_with("kafka-tx")).count();
    (threads, links.filter(|link| link.to_string_lossy().starts_with("socket:")).count())
}

#[tokio::test]
async fn failures_leave_no_thread_and_no_socket_behind() {
    let cluster = Cluster::shared().await;
    let topic = cluster.unique_name("leaks");
    cluster.create_topic(&topic, 1).await;
    let before = threads_and_sockets();
    let builder = Kafka::builder(cluster.bootstrap()).transaction_id_prefix(format!("{topic}.")).max_cache(1);
    let kafka = builder.clone().producer_wait(std::time::Duration::from_secs(60)).connect().await.unwrap();
    let template = kafka.template();
    assert!(threads_and_sockets().0 > before.0);

    for _ in 0..10 {
        let refused = template.execute_in_transaction(async |tx| tx.send(&topic, Null, vec![0; 2 << 20]));
        assert!(refused.await.is_err());
        let fenced = template.execute_in_transaction(async |tx: Tx| {
            tx.send(&topic, Null, "a")?.await?;
            cluster.fence(&format!("{topic}.0")).await;
            Ok::<_, kafka_tx::Error>(())
        });
        assert!(fenced.await.is_err());
        let cancelled = template.execute_in_transaction(async |tx| tx.send(&topic, Null, "a"));
        assert!(futures_util::FutureExt::now_or_never(cancelled).is_none());
        let too_long = std::time::Duration::from_secs(86_400);
        assert!(builder.clone().transaction_timeout(too_long).connect().await.is_err());
    }
    kafka.producers().reset().await;
    eventually("everything to close", async || {
        kafka.producers().reset().await;
        (threads_and_sockets() == before).then_some(())
    })
    .await;
}
