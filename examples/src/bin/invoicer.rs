//! The tutorial's service, which sends one invoice for each order. `tests/manual` runs the tests at its end.

use std::env::var;

use anyhow::Context;
use kafka_tx::{Failure, Json, Kafka, Listener, Tx};
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};

#[derive(Deserialize)]
struct Order {
    customer: String,
    quantity: u64,
    unit_price_cents: u64,
}

#[derive(Serialize)]
struct Invoice {
    total_cents: u64,
}

async fn invoice(order: Json<Order>, tx: Tx) -> anyhow::Result<()> {
    let total = order.unit_price_cents.checked_mul(order.quantity);
    let total_cents = total.ok_or_else(|| Failure::permanent("the total is too large"))?;
    tx.send("shop-invoices", &order.customer, Json(Invoice { total_cents }))?;
    Ok(())
}

fn listener(kafka: &Kafka) -> Listener {
    kafka.listener("invoicer", ["shop-orders"]).create_topics(true).run(invoice)
}

/// Returns a future that completes on SIGTERM or Ctrl-C.
fn shutdown_signal() -> std::io::Result<impl Future<Output = ()>> {
    let mut sigterm = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = sigterm.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
    })
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let brokers = var("KAFKA_BOOTSTRAP").context("set KAFKA_BOOTSTRAP")?;
    let kafka = Kafka::builder(brokers).unique_prefix("invoicer").connect().await?;
    listener(&kafka).until(shutdown_signal()?).await?;
    Ok(kafka.close().await?)
}

#[cfg(test)]
mod tests {
    use kafka_tx_test::{Cluster, Harness, Message};

    use super::*;

    const ORDER: &str = r#"{"customer":"ada","quantity":2,"unit_price_cents":150}"#;

    #[tokio::test(start_paused = true)]
    async fn a_malformed_order_is_dead_lettered_and_the_next_is_invoiced() -> anyhow::Result<()> {
        let harness = Harness::new();
        harness.write("shop-orders", ["not JSON", ORDER].map(Message::new));
        let _running = listener(harness.kafka()).start().await?;
        harness.settle().await;

        assert_eq!(harness.read_committed("shop-orders-dlt")[0].value_text(), "not JSON");
        assert_eq!(harness.read_committed("shop-invoices")[0].value_text(), r#"{"total_cents":300}"#);
        Ok(())
    }

    #[tokio::test]
    async fn an_order_is_invoiced_on_a_real_broker() -> anyhow::Result<()> {
        let cluster = Cluster::shared().await;
        for topic in ["shop-orders", "shop-invoices"] {
            if cluster.topic_exists(topic).await {
                cluster.delete_topic(topic).await;
            }
            cluster.create_topic(topic, 1).await;
        }
        cluster.write("shop-orders", [Message::new(ORDER)]).await;

        let kafka = Kafka::builder(cluster.bootstrap()).unique_prefix("invoicer-test").connect().await?;
        let running = listener(&kafka).start().await?;
        assert_eq!(cluster.wait_for_committed("shop-invoices", 1).await[0].key_text(), "ada");
        Ok(running.stop().await?)
    }
}
