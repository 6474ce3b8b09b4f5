//! A send inside an ordinary sqlx transaction, and the relay that publishes it.

use std::env;
use std::sync::Arc;

use anyhow::Context;
use kafka_tx::Kafka;
use kafka_tx_sqlx::{Database, RelayEvent};
use sqlx::sqlite::SqlitePoolOptions;
use tokio::sync::Notify;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let pool = SqlitePoolOptions::new().max_connections(1).connect("sqlite::memory:").await?;
    sqlx::query("CREATE TABLE users (name TEXT)").execute(&pool).await?;
    let database = Database::new("users", pool.clone());
    database.migrate().await?;
    let outbox = database.outbox().await?;

    let mut transaction = pool.begin().await?;
    sqlx::query("INSERT INTO users VALUES (?)").bind("user-1").execute(&mut *transaction).await?;
    outbox.send(&mut transaction, "sign-ups", "user-1", "welcome").await?;
    transaction.commit().await?;

    // A service would run the relay until SIGTERM. This example stops it once the first batch has been published.
    let done = Arc::new(Notify::new());
    let shutdown = Arc::clone(&done).notified_owned();
    let on_event = move |event: &RelayEvent| {
        if matches!(event, RelayEvent::Cleared) {
            done.notify_one();
        }
    };

    let brokers = env::var("KAFKA_BOOTSTRAP").context("set KAFKA_BOOTSTRAP to host:port")?;
    let kafka = Kafka::builder(brokers).unique_prefix("users").connect_lazy().await?;
    outbox.relay(&kafka, "users-outbox").on_event(on_event).until(shutdown).await?;
    Ok(())
}
