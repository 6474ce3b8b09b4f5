use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use kafka_tx::{Batch, Batching, Json, Key, Null, Order, SeekTo, State, Status, Tx};
use kafka_tx_test::{Harness, Message};

type Prices = Arc<HashMap<String, u64>>;

async fn quote(Key(item): Key<String>, count: Json<u64>, State(prices): State<Prices>, tx: Tx) -> anyhow::Result<()> {
    let price = prices.get(&item).context("no such item")?;
    tx.send("quotes", &item, Json(price * *count))?;
    Ok(())
}

async fn total(amounts: Batch<Json<u64>>, tx: Tx) -> anyhow::Result<()> {
    tx.send("totals", Null, Json(amounts.iter().map(|amount| amount.0).sum::<u64>()))?;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn two_listeners_start_pause_and_stop_together() -> anyhow::Result<()> {
    let harness = Harness::new();
    let prices = Prices::new(HashMap::from([("tea".into(), 3)]));
    harness.write("requests", ["2", "5"].map(|count| Message::new(count).with_key("tea")));
    let kafka = harness.kafka();

    let quotes = kafka.listener("quoter", ["requests"]).state(prices).order(Order::Key).concurrency(500).run(quote);

    let batching = Batching::per_partition().max_records(1_000).max_wait(Duration::from_secs(1));
    let totals = kafka.listener("totals", ["quotes"]).batching(batching).run_batch(total);

    let listeners = quotes.and(totals).start().await?;
    listeners.pause();
    listeners.wait_for(|status| matches!(status, Status::Paused)).await;
    listeners.resume();

    harness.settle().await;
    assert_eq!(harness.read_committed("totals")[0].value_text(), "21");
    Ok(listeners.stop().await?)
}

#[tokio::test(start_paused = true)]
async fn a_seek_has_the_last_hour_handled_again() -> anyhow::Result<()> {
    let harness = Harness::new();
    harness.write("quotes", [Message::new("1").with_timestamp_millis(1), Message::new("2")]);
    let listener = harness.kafka().listener("totals", ["quotes"]).run_batch(total).start().await?;
    harness.settle().await;

    let an_hour_ago = SystemTime::now() - Duration::from_secs(3_600);
    for moved in listener.seek(SeekTo::Time(an_hour_ago)).await? {
        println!("{} goes on from offset {}", moved.partition, moved.to);
    }

    harness.settle().await;
    assert_eq!(Vec::from_iter(harness.read_committed("totals").iter().map(Message::value_text)), ["3", "2"]);
    Ok(())
}
