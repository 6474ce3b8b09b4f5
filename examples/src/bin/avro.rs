//! Reads Avro orders from `orders`, and sends an Avro invoice for each to `invoices`.
//!
//! It takes the brokers from `KAFKA_BOOTSTRAP`, and the registry's URL from `SCHEMA_REGISTRY`.

use std::env;

use apache_avro::AvroSchema;
use kafka_tx::{Kafka, Tx};
use kafka_tx_schema_registry::{Avro, Registry};
use serde::{Deserialize, Serialize};
use tokio::signal::unix::{SignalKind, signal};

#[derive(Deserialize, AvroSchema)]
struct Order {
    id: i64,
    customer: String,
    cents: i64,
}

#[derive(Serialize, AvroSchema)]
struct Invoice {
    order_id: i64,
    total_cents: i64,
}

async fn bill(order: Avro<Order>, tx: Tx) -> anyhow::Result<()> {
    tx.send("invoices", &order.customer, Avro(Invoice { order_id: order.id, total_cents: order.cents }))?;
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let brokers = env::var("KAFKA_BOOTSTRAP").unwrap_or("localhost:9092".into());
    let url = env::var("SCHEMA_REGISTRY").unwrap_or("http://localhost:8081".into());

    let registry = Registry::builder(url).build()?;
    let kafka = Kafka::builder(brokers).unique_prefix("avro-billing").codec_state(registry).connect().await?;

    let mut sigterm = signal(SignalKind::terminate())?;
    let shutdown = async {
        tokio::select! {
            _ = sigterm.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
    };
    Ok(kafka.listener("avro-billing", ["orders"]).create_topics(true).run(bill).until(shutdown).await?)
}
