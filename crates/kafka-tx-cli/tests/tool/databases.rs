//! `schema`, `outbox` and `journal`, on each kind of database.

use kafka_tx::{Kafka, Null};
use kafka_tx_sqlx::{Backend, Database};
use kafka_tx_test::{DatabaseKind, DatabaseServer, eventually};
use serde_json::json;
use sqlx::{AssertSqlSafe, Executor, Pool};

use crate::fixture::{Fixture, Output};

/// Runs `sql`, and returns the number of rows in its result.
async fn script<DB: Backend>(pool: &Pool<DB>, sql: String) -> usize
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    pool.acquire().await.unwrap().fetch_all(AssertSqlSafe(sql)).await.unwrap().len()
}

async fn schema_outbox_and_journal_commands_work<DB: Backend>(dialect: &str, server: Option<DatabaseKind>)
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    let fixture = Fixture::new().await;
    let url = match server {
        Some(kind) => {
            let server = DatabaseServer::shared_url(kind).await;
            let name = fixture.topic.replace('-', "");
            script(&Pool::<DB>::connect(&server).await.unwrap(), format!("CREATE DATABASE {name}")).await;
            let (address, options) = server.split_once('?').unwrap_or((&server, ""));
            format!("{}/{name}?{options}", address.rsplit_once('/').unwrap().0)
        }
        None => format!("sqlite://{}/books.db?mode=rwc", fixture.dir.path()),
    };
    let run = async |line: &str| {
        let mut command = fixture.dir.command(&fixture.expand(line));
        Output::wait_for(command.env("KAFKA_TX_DATABASE_URL", &url).spawn().unwrap()).await
    };
    let pool = Pool::<DB>::connect(&url).await.unwrap();
    run("outbox status").await.assert_exit(2, &["has had 0 of", "kafka-tx schema"]);
    script(&pool, run(&format!("schema {dialect}")).await.assert_exit(0, &[]).out).await;
    run("doctor -b BROKERS").await.assert_exit(0, &["ok database"]);

    // Records 2 and 3 are too large for the topic.
    let database = Database::new("books", pool.clone());
    let outbox = database.outbox().await.unwrap();
    fixture.cluster.set_topic_config(&fixture.topic, "max.message.bytes", "2000").await;
    for value in ["1".into(), format!("{:03000}", 2), format!("{:03000}", 3)] {
        let mut transaction = pool.begin().await.unwrap();
        outbox.send(&mut transaction, &fixture.topic, Null, value).await.unwrap();
        transaction.commit().await.unwrap();
    }
    run("outbox status").await.assert_exit(1, &["Waiting 3", "none has ever run", "Nothing is being published"]);
    run("outbox drop 1 --yes").await.assert_exit(2, &["no parked record has the id 1"]);
    assert!(!outbox.drop_parked(1).await.unwrap());

    let kafka = Kafka::builder(fixture.cluster.bootstrap()).without_transactions().connect().await.unwrap();
    let settles = async |parked| {
        let is_settled = |it: &kafka_tx_sqlx::OutboxStatus| (it.waiting, it.publishing, it.parked) == (0, 0, parked);
        eventually("the relay to finish", async || outbox.status().await.ok().filter(is_settled)).await
    };
    let operator = async {
        settles(2).await;
        let status = run("outbox status --json").await.json(1);
        let ids = [0, 1].map(|index| &status["parked_records"][index]["id"]);
        assert_eq!(
            json!([status["relay_runs"], status["relay"], ids]),
            json!([true, fixture.expand("TOPIC-relay"), [2, 3]])
        );
        run("outbox drop 3").await.assert_exit(4, &[&fixture.expand("3 TOPIC"), "--yes"]);
        run("outbox retry --all").await.assert_exit(4, &["--yes"]);
        run("outbox drop 3 --yes").await.assert_exit(0, &["Dropped 1 record"]);
        fixture.cluster.set_topic_config(&fixture.topic, "max.message.bytes", "9000").await;
        assert_eq!(run("outbox retry --all --yes --json").await.json(0)["changed"], json!([2]));
        settles(0).await;
    };
    outbox.relay(&kafka, fixture.expand("TOPIC-relay")).until(operator).await.unwrap();
    assert_eq!(fixture.wait_for_numbers(2).await, [1, 2]);
    run("outbox status").await.assert_exit(0, &["Parked 0"]);

    for group in ["billing", "o''neighbour"] {
        script(&pool, format!("INSERT INTO kafka_tx_journal_floors VALUES ('{group}', 'orders', 0, 7)")).await;
    }
    run("journal reset billing order --yes").await.assert_exit(2, &["it has \"billing\" in \"orders\""]);
    run("journal reset billing orders").await.assert_exit(4, &["--yes"]);
    run("journal reset o'neighbour orders --yes").await.assert_exit(0, &["Reset the journal"]);
    for condition in ["floor_offset = 0", "floor_offset = 7 AND consumer_group = 'billing'"] {
        assert_eq!(script(&pool, format!("SELECT 1 FROM kafka_tx_journal_floors WHERE {condition}")).await, 1);
    }

    for partition in 0..2 {
        let key = fixture.expand(&format!("'GROUP', 'TOPIC', {partition}"));
        script(&pool, format!("INSERT INTO kafka_tx_journal_floors VALUES ({key}, 7)")).await;
        script(&pool, format!("INSERT INTO kafka_tx_journal VALUES ({key}, 8, 0, '')")).await;
    }
    database.reset_journal_from(&fixture.group, &fixture.topic, 0, 5).await.unwrap();
    let journal = database.journal_status().await.unwrap().into_iter().filter(|it| it.group == fixture.group);
    assert_eq!(Vec::from_iter(journal.map(|it| (it.floor, it.offsets))), [(5, vec![]), (7, vec![8])]);
}

#[tokio::test(flavor = "multi_thread")]
async fn on_postgres() {
    schema_outbox_and_journal_commands_work::<sqlx::Postgres>("postgres", Some(DatabaseKind::Postgres)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn on_mariadb() {
    schema_outbox_and_journal_commands_work::<sqlx::MySql>("mysql", Some(DatabaseKind::MariaDb)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn on_sqlite() {
    schema_outbox_and_journal_commands_work::<sqlx::Sqlite>("sqlite", None).await;
}
