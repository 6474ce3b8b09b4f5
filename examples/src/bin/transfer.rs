//! A local transaction: a debit and its credit become visible together, or not at all.

use std::env;

use anyhow::Context;
use kafka_tx::Kafka;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let brokers = env::var("KAFKA_BOOTSTRAP").context("set KAFKA_BOOTSTRAP to host:port")?;
    let kafka = Kafka::builder(brokers).unique_prefix("transfer").connect().await?;
    let template = kafka.template();

    let credit = template
        .execute_in_transaction(async |tx| {
            tx.send("ledger", "checking", "-10")?;
            tx.send("ledger", "savings", "+10")?.await
        })
        .await?;
    println!("committed; the credit is at offset {}", credit.offset);
    Ok(kafka.close().await?)
}
