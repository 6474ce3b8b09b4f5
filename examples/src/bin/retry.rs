//! Twenty callers share two producers, and retry "no producer available" with a back-off.

use std::env;
use std::time::Duration;

use anyhow::Context;
use backon::{ExponentialBuilder, Retryable};
use kafka_tx::{Error, Kafka, Null, Template};
use tokio::task::JoinSet;

async fn issue(template: Template, ticket: u32) -> Result<(), Error> {
    let send = || template.execute_in_transaction(async |tx| tx.send("tickets", Null, ticket.to_string()).map(drop));
    let backoff =
        ExponentialBuilder::new().with_min_delay(Duration::from_millis(20)).with_max_delay(Duration::from_secs(1));
    // An unknown outcome is not retryable, so no ticket can be issued twice.
    send.retry(backoff.with_jitter().with_max_times(30))
        .when(Error::is_retryable)
        .notify(|error, wait| println!("ticket {ticket}: {:?}; trying again in {wait:.0?}", error.kind()))
        .await
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let brokers = env::var("KAFKA_BOOTSTRAP").context("set KAFKA_BOOTSTRAP to host:port")?;
    let kafka = Kafka::builder(brokers).unique_prefix("tickets").max_cache(2).connect().await?;
    let callers: JoinSet<_> = (0..20).map(|ticket| issue(kafka.template(), ticket)).collect();
    Ok(callers.join_all().await.into_iter().collect::<Result<(), Error>>()?)
}
