//! A database server that dies under load.

use kafka_tx::*;
use kafka_tx_sqlx::RelayEvent;
use kafka_tx_test::{DatabaseServer, eventually};

use crate::outbox::{commit_rows, relay};
use crate::rig::*;

on_each_database!(postgres: Postgres; a_crash_of_the_server_loses_repeats_and_dead_letters_nothing);
on_each_database!(mariadb: MySql; a_crash_of_the_server_loses_repeats_and_dead_letters_nothing);

async fn a_crash_of_the_server_loses_repeats_and_dead_letters_nothing<DB: Tested>() {
    let mut server = DatabaseServer::start(DB::SERVER.unwrap()).await;
    let (listening, relaying) =
        (Rig::<DB>::unmigrated(Some(server.url())).await, Rig::<DB>::unmigrated(Some(server.url())).await);
    tokio::try_join!(listening.database.migrate(), relaying.database.migrate()).unwrap();
    listening.feed(numbers(0..2_000)).await;
    commit_rows(relaying, numbers(0..50)).await;

    let listener = listening.start(listening.journalled().await.order(Order::Key).concurrency(8).max_attempts(1)).await;
    let failed = move |event: &RelayEvent| _ = matches!(event, RelayEvent::Failed(_)).then(|| relaying.note("failed"));
    let outage = async {
        eventually("the load", async || (listening.notes().len() > 100).then_some(())).await;
        server.kill().await;
        listening.feed(numbers(2_000..2_100)).await;
        assert_eq!(stall(&listener, "").await.kind, StallKind::Handler);
        relaying.noted("failed").await;
        server.restart().await;
        commit_rows(relaying, numbers(50..100)).await;
        relaying.empties("kafka_tx_outbox").await;
    };
    relay(relaying).await.on_event(failed).until(outage).await.unwrap();

    listening.ends_with(&numbers(0..2_100)).await;
    assert_eq!(listening.visible(&listening.dlt).await, NOTHING);
    assert_eq!(relaying.visible(&relaying.output).await, numbers(0..100));
}
