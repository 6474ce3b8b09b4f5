//! Nested transactions: a declined payment leaves no booking, but its audit entry stays.

use std::env;

use anyhow::{Context, ensure};
use kafka_tx::{Kafka, Template, TransactionManager, transactional};

struct Shop {
    manager: TransactionManager,
    template: Template,
}

impl Shop {
    #[transactional(manager = self.manager)]
    async fn pay(&self, order: &str, cents: u64) -> anyhow::Result<()> {
        self.book(order, cents).await?;
        self.audit(order).await?;
        ensure!(cents <= 10_000, "over the limit");
        Ok(())
    }

    /// Joins its caller's transaction.
    #[transactional(manager = self.manager, propagation = Mandatory)]
    async fn book(&self, order: &str, cents: u64) -> anyhow::Result<()> {
        self.template.send("bookings", order, cents.to_string()).await?;
        Ok(())
    }

    /// Commits in a transaction of its own, even if its caller's transaction aborts.
    #[transactional(manager = self.manager, propagation = RequiresNew)]
    async fn audit(&self, order: &str) -> anyhow::Result<()> {
        self.template.send("audit", order, format!("{order} was tried")).await?;
        Ok(())
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let brokers = env::var("KAFKA_BOOTSTRAP").context("set KAFKA_BOOTSTRAP to host:port")?;
    let kafka = Kafka::builder(brokers).unique_prefix("shop").connect().await?;
    let shop = Shop { manager: kafka.transaction_manager()?, template: kafka.template() };
    for (order, cents) in [("large", 99_000), ("small", 500)] {
        match shop.pay(order, cents).await {
            Ok(()) => println!("{order}: paid"),
            Err(error) => println!("{order}: {error:#}"),
        }
    }
    Ok(())
}
