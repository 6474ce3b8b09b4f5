//! The demo's worker. It turns each order into one database row and one invoice, exactly once.

use std::env::var;

use anyhow::Context;
use kafka_tx::{GroupProtocol, Json, Kafka, Tx};
use kafka_tx_sqlx::{Database, Db};
use serde_json::json;
use sqlx::sqlite::{Sqlite, SqliteConnectOptions, SqlitePoolOptions};
use tokio::signal::unix::{SignalKind, signal};

#[derive(serde::Deserialize)]
struct Order {
    id: i64,
    customer: String,
    quantity: i64,
    unit_price_cents: i64,
}

async fn bill(order: Json<Order>, mut db: Db<Sqlite>, tx: Tx) -> anyhow::Result<()> {
    let total = order.unit_price_cents.checked_mul(order.quantity).context("the total is too large")?;
    sqlx::query("INSERT INTO bookings VALUES (?, ?)").bind(order.id).bind(total).execute(&mut *db).await?;
    let invoice = json!({ "order_id": order.id, "customer": order.customer, "total_cents": total });
    tx.send("invoices", &order.customer, Json(invoice))?;
    Ok(())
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
    let file = SqliteConnectOptions::new().filename(var("BOOKS").context("set BOOKS")?).create_if_missing(true);
    let pool = SqlitePoolOptions::new().max_connections(1).connect_with(file.pragma("journal_mode", "WAL")).await?;
    sqlx::query("CREATE TABLE IF NOT EXISTS bookings (order_id, total_cents)").execute(&pool).await?;
    let books = Database::new("books", pool);
    books.migrate().await?;

    let brokers = var("KAFKA_BOOTSTRAP").context("set KAFKA_BOOTSTRAP")?;
    let kafka = Kafka::builder(brokers).unique_prefix("billing").connect().await?;
    let listener = kafka.listener("billing", ["orders"]).group_protocol(GroupProtocol::Consumer);
    Ok(listener.journal(books).shared_database_commits(true).run(bill).until(shutdown_signal()?).await?)
}
