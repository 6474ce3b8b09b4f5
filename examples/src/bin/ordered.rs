//! Commits a database and Kafka one after the other, as Spring does, in both orders.
//!
//! A failure between the two commits is reported, but nothing prevents it.

use std::env;

use anyhow::Context;
use kafka_tx::{Kafka, Null, Template, TransactionManager, transactional};
use kafka_tx_sqlx::Database;
use sqlx::sqlite::{Sqlite, SqlitePoolOptions};

struct Warehouse {
    manager: TransactionManager,
    stock: Database<Sqlite>,
    template: Template,
}

impl Warehouse {
    #[transactional(manager = self.manager)]
    async fn database_first(&self, parcel: &str) -> anyhow::Result<()> {
        sqlx::query("INSERT INTO parcels VALUES (?)").bind(parcel).execute(&mut *self.stock.connection()?).await?;
        self.template.send("shipments", Null, parcel).await?;
        Ok(())
    }

    #[transactional(manager = self.manager)]
    async fn kafka_first(&self, parcel: &str) -> anyhow::Result<()> {
        sqlx::query("INSERT INTO parcels VALUES (?)").bind(parcel).execute(&mut *self.stock.connection()?).await?;
        self.template.execute_in_transaction(async |tx| tx.send("shipments", Null, parcel)).await?;
        Ok(())
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let pool = SqlitePoolOptions::new().max_connections(1).connect("sqlite::memory:").await?;
    sqlx::query("CREATE TABLE parcels (name TEXT)").execute(&pool).await?;
    let brokers = env::var("KAFKA_BOOTSTRAP").context("set KAFKA_BOOTSTRAP to host:port")?;
    let kafka = Kafka::builder(brokers).unique_prefix("warehouse").connect().await?;

    let stock = Database::new("stock", pool.clone());
    let manager = kafka.transaction_manager()?.resource(stock.clone());
    let warehouse = Warehouse { manager, stock, template: kafka.template() };
    warehouse.database_first("database first").await?;
    warehouse.kafka_first("kafka first").await?;

    let booked: Vec<String> = sqlx::query_scalar("SELECT name FROM parcels").fetch_all(&pool).await?;
    println!("booked: {booked:?}");
    Ok(())
}
