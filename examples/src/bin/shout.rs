//! The smallest listener, which the README opens with. It copies each record of `quiet` to `loud` in upper case.

use kafka_tx::{Kafka, Null, Tx};
use tokio::signal::unix::{SignalKind, signal};

async fn shout(text: String, tx: Tx) -> anyhow::Result<()> {
    tx.send("loud", Null, text.to_uppercase())?;
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let brokers = std::env::var("KAFKA_BOOTSTRAP").unwrap_or("localhost:9092".into());
    let kafka = Kafka::builder(brokers).unique_prefix("shouter").connect().await?;

    let mut sigterm = signal(SignalKind::terminate())?;
    let shutdown = async {
        tokio::select! {
            _ = sigterm.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
    };
    Ok(kafka.listener("shouter", ["quiet"]).run(shout).until(shutdown).await?)
}
