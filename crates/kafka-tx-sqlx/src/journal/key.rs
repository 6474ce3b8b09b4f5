//! How a partition is named in the journal's tables, and which Kafka cluster that name belongs to.
//!
//! The cluster id is not part of the key. Instances of an earlier release use the plain key, and during a rolling
//! deploy old and new instances have to collide on it, or both would write a record's rows. So the first cluster to use
//! a key owns it, and any other needs a namespace.

use kafka_tx::{BoxError, Error, ErrorKind, JournalKey};

use crate::backend::Backend;
use crate::database::Database;
use crate::dialect::Dialect;
use crate::statement::{Statement, sql};

/// The conditions that [`Statement::key`] and [`Statement::topic_key`] bind.
pub(super) const PARTITION_CONDITION: &str = "consumer_group = ? AND topic = ? AND topic_partition = ?";
pub(super) const TOPIC_CONDITION: &str = "consumer_group = ? AND topic = ?";
/// The width of MySQL's key columns, applied everywhere so that a program behaves alike on each database.
pub(super) const MAX_NAME_BYTES: usize = 255;
/// Separates a namespace from a topic. Kafka does not allow this character in a topic's name.
pub(super) const NAMESPACE_SEPARATOR: char = '/';

/// The key columns of a partition's rows in the journal's tables.
pub(super) struct RowKey<'a> {
    pub(super) group: &'a str,
    /// The topic's name, prefixed with the namespace if there is one.
    pub(super) topic: String,
    partition: i32,
}

impl RowKey<'_> {
    pub(super) fn in_partition(self, partition: i32) -> Self {
        Self { partition, ..self }
    }
}

impl Statement {
    pub(super) fn key(self, key: &RowKey<'_>) -> Self {
        self.topic_key(key).bind(i64::from(key.partition))
    }

    pub(super) fn topic_key(self, key: &RowKey<'_>) -> Self {
        self.bind(key.group).bind(&*key.topic)
    }
}

/// Decodes a group's name, a topic's name or a cluster id. MySQL stores these as bytes, so that it compares them
/// exactly.
pub(super) fn read_name<DB: Backend>(row: &DB::Row, column: usize) -> sqlx::Result<String> {
    match DB::DIALECT {
        Dialect::MySql => DB::bytes(row, column).map(|bytes| String::from_utf8_lossy(&bytes).into_owned()),
        Dialect::Postgres | Dialect::Sqlite => DB::text(row, column),
    }
}

/// The id of the Kafka cluster that has claimed the key's group and topic, if any has.
pub(super) async fn owner<DB: Backend>(
    connection: &mut DB::Connection,
    key: &RowKey<'_>,
) -> sqlx::Result<Option<String>> {
    let select = sql(format!("SELECT cluster_id FROM kafka_tx_journal_clusters WHERE {TOPIC_CONDITION}"));
    select.topic_key(key).rows::<DB>(connection).await?.first().map(|row| read_name::<DB>(row, 0)).transpose()
}

/// Gives the key to `cluster_id` unless it has an owner, and returns the owner.
pub(super) async fn claim<DB: Backend>(
    connection: &mut DB::Connection,
    key: &RowKey<'_>,
    cluster_id: &str,
) -> sqlx::Result<Option<String>> {
    let insert = format!(
        "INSERT INTO kafka_tx_journal_clusters (consumer_group, topic, cluster_id) VALUES (?, ?, ?) {}",
        DB::DIALECT.ignore_duplicate_key("topic")
    );
    sql(insert).topic_key(key).bind(cluster_id).run::<DB>(connection).await?;
    owner::<DB>(connection, key).await
}

pub(super) fn check_owner(key: &RowKey<'_>, owner: Option<&str>, cluster_id: Option<&str>) -> Result<(), BoxError> {
    let Some((owner, own)) = owner.zip(cluster_id).filter(|(owner, own)| owner != own) else { return Ok(()) };
    let message = format!(
        "the journal of the group {:?} in {:?} belongs to the Kafka cluster {owner:?}, and this is {own:?}. If both are in \
         use, give this one's `Database` a `journal_namespace`, and do not reset the journal. If this one has replaced \
         the other, call `release_journal` when it has the same records at the same offsets, and otherwise \
         `reset_journal`",
        key.group, key.topic
    );
    Err(Error::new(ErrorKind::Config, message).into())
}

impl<DB: Backend> Database<DB> {
    pub(super) fn key<'a>(&self, key: JournalKey<'a>) -> Result<RowKey<'a>, Error> {
        Ok(self.topic_key(key.group, key.topic)?.in_partition(key.partition))
    }

    pub(super) fn topic_key<'a>(&self, group: &'a str, topic: &str) -> Result<RowKey<'a>, Error> {
        let topic =
            self.namespace.as_ref().map_or_else(|| topic.to_owned(), |it| format!("{it}{NAMESPACE_SEPARATOR}{topic}"));
        if topic.len() > MAX_NAME_BYTES {
            let message =
                format!("{topic:?} is over the journal's {MAX_NAME_BYTES} bytes: shorten the `journal_namespace`");
            return Err(Error::new(ErrorKind::Config, message));
        }
        Ok(RowKey { group, topic, partition: 0 })
    }
}
