use kafka_tx::{Kafka, OutgoingRecord};
use kafka_tx_test::Cluster;

#[tokio::test]
async fn an_explicit_transaction_commits() -> anyhow::Result<()> {
    let cluster = Cluster::shared().await;
    let topic = cluster.unique_name("ledger");
    cluster.create_topic(&topic, 1).await;
    let kafka = Kafka::builder(cluster.bootstrap()).transaction_id_prefix(format!("{topic}-")).connect().await?;

    let transaction = kafka.transaction_manager()?.begin().await?;
    transaction.send_record(OutgoingRecord::to(&topic).key("savings").value("+10").header("source", "web"))?;
    transaction.after_commit(async { println!("booked") })?;
    transaction.commit().await?;

    assert_eq!(cluster.wait_for_committed(&topic, 1).await[0].header_text("source"), Some("web"));
    Ok(())
}
