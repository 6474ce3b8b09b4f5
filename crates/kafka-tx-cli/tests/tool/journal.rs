//! `journal` and `schema`, on what a real listener has written.

use std::time::Duration;

use kafka_tx::{Backoff, Kafka, ListenerHandle, Order};
use kafka_tx_sqlx::Database;
use kafka_tx_test::{Message, eventually};
use serde_json::{Value, json};
use sqlx::sqlite::SqlitePoolOptions;
use sqlx::{AssertSqlSafe, Sqlite};

use crate::fixture::{Fixture, Output};

struct JournalFixture {
    fixture: Fixture,
    url: String,
    database: Database<Sqlite>,
}

impl JournalFixture {
    async fn new() -> Self {
        let fixture = Fixture::new().await;
        let url = format!("sqlite://{}/books.db?mode=rwc", fixture.dir.path());
        let pool = SqlitePoolOptions::new().max_connections(1).connect(&url).await.unwrap();
        Self { fixture, url, database: Database::new("books", pool) }
    }

    /// A migrated database, and five records in partition 0.
    async fn with_records() -> Self {
        let journal = Self::new().await;
        journal.database.migrate().await.unwrap();
        let messages = ["a", "b", "c", "d", "e"].map(|value| Message::new(value).with_key(value).with_partition(0));
        journal.fixture.cluster.write(&journal.fixture.topic, messages).await;
        journal
    }

    async fn sql(&self, sql: String) {
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(self.database.pool()).await.unwrap();
    }

    async fn run(&self, line: &str) -> Output {
        let mut command = self.fixture.dir.command(&self.fixture.expand(line));
        Output::wait_for(command.env("KAFKA_TX_DATABASE_URL", &self.url).spawn().unwrap()).await
    }

    /// Returns once the offset and the floor are at `offset`. The record there waits for a retry, and the rest are done.
    async fn listen(&self, database: &Database<Sqlite>, offset: i64) -> ListenerHandle {
        let Fixture { cluster, group, topic, prefix, .. } = &self.fixture;
        let kafka =
            Kafka::builder(cluster.bootstrap()).transaction_id_prefix(prefix).max_cache(2).connect().await.unwrap();
        let handler = move |record: kafka_tx::Record| async move {
            anyhow::ensure!(record.offset() != offset, "not yet");
            Ok(())
        };
        let listener =
            kafka.listener(group, [topic]).order(Order::Key).backoff(Backoff::fixed(Duration::from_secs(600)));
        let listener = listener.journal(database.clone()).run(handler).start().await.unwrap();
        eventually("the journal to settle", async || {
            let all = database.journal_status().await.unwrap();
            all.into_iter().find(|it| it.floor == offset && it.offsets == Vec::from_iter(offset + 1..5))
        })
        .await;
        listener
    }

    /// The state, offset, floor and records ahead of the first partition.
    async fn status(&self, flags: &str, code: i32) -> Value {
        let report = self.run(&format!("journal status -b BROKERS --json {flags}")).await.json(code);
        json!(["state", "committed_offset", "floor", "ahead"].map(|field| &report["partitions"][0][field]))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn status_says_when_a_stopped_group_has_left_rows_ahead() {
    let journal = JournalFixture::with_records().await;
    journal.run("journal status -b BROKERS").await.assert_exit(0, &["No listener has used"]);
    let listener = journal.listen(&journal.database, 1).await;
    assert_eq!(journal.status("", 0).await, json!(["running", 1, 1, 3]));

    listener.stop().await.unwrap();
    assert_eq!(journal.status("GROUP", 1).await, json!(["stopped", 1, 1, 3]));
    let mentions =
        [&journal.fixture.expand("GROUP TOPIC 0 1 1 3 stopped"), "with 3 records", "Spring", "run one until"];
    journal.run("journal status -b BROKERS").await.assert_exit(1, &mentions);
    journal.run("journal status billing -b BROKERS").await.assert_exit(2, &["no such group"]);

    journal.listen(&journal.database, 5).await.stop().await.unwrap();
    journal.run("journal status GROUP -b BROKERS").await.assert_exit(0, &["No rows are ahead"]);

    journal.fixture.commit(&journal.fixture.group, &[(0, 2)]).await;
    journal.fixture.cluster.wait_for_offsets(&journal.fixture.group, &journal.fixture.topic, &[2, 0]).await;
    journal.run("journal status -b BROKERS").await.assert_exit(1, &["below its floor", "journal reset"]);
    journal.run("journal reset GROUP TOPIC -b BROKERS --yes").await.assert_exit(0, &["Reset the journal"]);
    assert_eq!(journal.status("", 0).await, json!(["stopped", 2, 0, 0]));
}

#[tokio::test(flavor = "multi_thread")]
async fn seek_and_skip_lose_no_sends_and_repeat_no_rows_unless_told_to() {
    let journal = JournalFixture::with_records().await;
    let west = journal.database.clone().journal_namespace("west");
    journal.listen(&west, 1).await.stop().await.unwrap();
    let run = async |line: &str| journal.run(&format!("{line} --partition 0 --group GROUP -b BROKERS --yes")).await;
    let stored = async || journal.database.journal_status().await.unwrap().remove(0);

    run("seek TOPIC --to-offset 4").await.assert_exit(4, &["rows of 2 records", "takes --discard-sends"]);
    run("seek TOPIC --to-start").await.assert_exit(4, &["write their rows again", "takes --reset-journal"]);
    run("skip TOPIC --offset 1").await.assert_exit(0, &["Skipped"]);
    run("skip TOPIC --offset 2").await.assert_exit(4, &["It has its rows", "takes --discard-sends"]);
    assert_eq!((stored().await.floor, stored().await.offsets), (2, vec![2, 3, 4]));

    // Without the database, the offset goes below the floor. The same seek with it mends that.
    run("seek TOPIC --to-start --no-journal").await.assert_exit(0, &["repeats 2 records"]);
    run("seek TOPIC --to-start --reset-journal").await.assert_exit(0, &["journal is reset in 1 partition"]);
    assert_eq!((stored().await.floor, stored().await.offsets), (0, vec![]));
    journal.listen(&west, 5).await.stop().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn another_clusters_journal_is_not_reset_until_it_has_been_released() {
    let journal = JournalFixture::with_records().await;
    journal.listen(&journal.database, 1).await.stop().await.unwrap();
    journal.sql("UPDATE kafka_tx_journal_clusters SET cluster_id = 'east' || char(27)".into()).await;
    let before = journal.database.journal_status().await.unwrap();

    assert_eq!(journal.status("", 1).await, json!(["other_cluster", null, 1, null]));
    let shown = journal.run("journal status -b BROKERS").await.assert_exit(1, &["east", "run this on its brokers"]);
    assert!(!shown.out.contains('\x1b'));
    let refusal = ["belongs to the Kafka cluster \"east", "journal_namespace", "journal release"];
    journal.run("journal reset GROUP TOPIC -b BROKERS --yes").await.assert_exit(2, &refusal);
    journal
        .run("journal reset GROUP TOPIC --no-config --yes")
        .await
        .assert_exit(2, &["has to ask the brokers", "-b HOST:PORT"]);
    journal.run("journal release GROUP TOPIC").await.assert_exit(4, &["east", "3 stored records", "--yes"]);
    assert_eq!(journal.database.journal_status().await.unwrap(), before);

    assert_eq!(journal.run("journal release GROUP TOPIC --yes --json").await.json(0)["cluster_id"], "east\x1b");
    assert_eq!(journal.status("", 1).await, json!(["stopped", 1, 1, 3]));
    journal.run("journal release GROUP TOPIC --yes").await.assert_exit(2, &["belongs to no cluster"]);
    journal.run("journal reset GROUP TOPIC --no-config --yes").await.assert_exit(0, &["Reset the journal"]);
    assert_eq!(journal.status("", 0).await, json!(["stopped", 1, 0, 0]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_namespace_is_shown_and_changed_by_itself() {
    let journal = JournalFixture::with_records().await;
    journal.listen(&journal.database.clone().journal_namespace("west"), 1).await.stop().await.unwrap();
    journal.run("journal reset GROUP TOPIC -b BROKERS --yes").await.assert_exit(2, &["it has", "--namespace \"west\""]);
    journal.sql(journal.fixture.expand("INSERT INTO kafka_tx_journal_floors VALUES ('GROUP', 'TOPIC', 0, 7)")).await;
    journal
        .sql(journal.fixture.expand("INSERT INTO kafka_tx_journal_clusters VALUES ('GROUP', 'TOPIC', 'east')"))
        .await;

    assert_eq!(journal.status("--namespace west", 1).await, json!(["stopped", 1, 1, 3]));
    journal.run("journal release GROUP TOPIC --namespace west --yes").await.assert_exit(0, &["Released", "west"]);
    journal.run("journal reset GROUP TOPIC --namespace west -b BROKERS --yes").await.assert_exit(0, &["Reset", "west"]);
    assert_eq!(journal.status("--namespace west", 0).await, json!(["stopped", 1, 0, 0]));
    assert_eq!(journal.status("", 0).await, json!(["other_cluster", null, 7, null]));
}

#[tokio::test(flavor = "multi_thread")]
async fn schema_after_a_version_prints_just_what_those_tables_lack() {
    let all = Database::<Sqlite>::migrations();
    for applied in 1..all.len() {
        let journal = JournalFixture::new().await;
        journal.sql(all[..applied].concat()).await;
        journal
            .run("journal status -b BROKERS")
            .await
            .assert_exit(2, &[&format!("has had {applied} of"), "kafka-tx schema"]);
        let rest = journal.run(&format!("schema sqlite --after {applied}")).await.assert_exit(0, &[]).out;
        assert!(rest.starts_with(&format!("-- kafka-tx, version {}\n", applied + 1)), "{rest}");
        journal.sql(rest).await;
        journal.run("journal status -b BROKERS").await.assert_exit(0, &[]);
    }
    let journal = JournalFixture::new().await;
    for dialect in ["postgres", "mysql", "sqlite"] {
        let printed = journal.run(&format!("schema {dialect} --json")).await.json(0);
        let versions = printed["migrations"].as_array().unwrap().iter().map(|it| it["version"].as_u64().unwrap());
        assert_eq!(Vec::from_iter(versions), Vec::from_iter(1..=all.len() as u64));
        assert_eq!(journal.run(&format!("schema {dialect} --after {}", all.len())).await.assert_exit(0, &[]).out, "");
    }
}
