//! Turns each order into one invoice, exactly once.

use std::env;

use anyhow::Context;
use kafka_tx::{GroupProtocol, Json, Kafka, Tx};
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
struct Order {
    id: u64,
    customer: String,
    quantity: u32,
    unit_price_cents: u64,
}

#[derive(Serialize)]
struct Invoice<'a> {
    order_id: u64,
    customer: &'a str,
    total_cents: u64,
}

async fn bill(order: Json<Order>, tx: Tx) -> anyhow::Result<()> {
    let total_cents = order.unit_price_cents.checked_mul(order.quantity.into()).context("the total is too large")?;
    let invoice = Invoice { order_id: order.id, customer: &order.customer, total_cents };
    tx.send("invoices", &order.customer, Json(invoice))?;
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let brokers = env::var("KAFKA_BOOTSTRAP").context("set KAFKA_BOOTSTRAP to host:port")?;
    // The prefix is this instance's alone, and stays the same when it restarts.
    let prefix = format!("billing-{}-", env::var("POD_NAME").context("set POD_NAME")?);
    let kafka = Kafka::builder(brokers).transaction_id_prefix(prefix).connect().await?;
    let listener = kafka.listener("billing", ["orders"]).group_protocol(GroupProtocol::Consumer);
    listener.run(bill).until(tokio::signal::ctrl_c()).await?;
    Ok(())
}
