//! The operator's calls on a journal: status, reset, release, and following an offset that has been moved.

use kafka_tx::{Error, ErrorKind};

use super::key::{NAMESPACE_SEPARATOR, PARTITION_CONDITION, TOPIC_CONDITION, read_name};
use crate::backend::Backend;
use crate::database::{Database, unavailable};
use crate::statement::sql;

const RELEASE: &str = "DELETE FROM kafka_tx_journal_clusters";

/// What the journal holds for one partition as one group reads it.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct JournalStatus {
    /// The consumer group.
    pub group: String,
    /// The topic.
    pub topic: String,
    /// The [`journal_namespace`](Database::journal_namespace) that it was written in.
    pub namespace: Option<String>,
    /// The partition.
    pub partition: i32,
    /// Everything below this offset has committed in Kafka, and has been pruned.
    pub floor: i64,
    /// The Kafka cluster that the group's topic belongs to, if one has claimed it.
    pub cluster_id: Option<String>,
    /// The offsets of its entries, in order. Those from the group's offset on have rows, but no committed sends.
    pub offsets: Vec<i64>,
}

fn status<DB: Backend>(row: &DB::Row) -> sqlx::Result<JournalStatus> {
    let stored = read_name::<DB>(row, 1)?;
    let (namespace, topic) =
        stored.rsplit_once(NAMESPACE_SEPARATOR).map_or((None, &*stored), |(it, topic)| (Some(it), topic));
    Ok(JournalStatus {
        group: read_name::<DB>(row, 0)?,
        topic: topic.to_owned(),
        namespace: namespace.map(str::to_owned),
        partition: DB::integer(row, 2)?.try_into().map_err(|error| sqlx::Error::Decode(Box::new(error)))?,
        floor: DB::integer(row, 3)?,
        cluster_id: Some(read_name::<DB>(row, 4)?).filter(|id| !id.is_empty()),
        offsets: Vec::new(),
    })
}

impl<DB: Backend> Database<DB> {
    /// Every partition that the journal has been used for, in every namespace, in order. It is safe to cancel.
    ///
    /// # Errors
    ///
    /// [`Config`](kafka_tx::ErrorKind::Config) if the tables are missing or too new, or
    /// [`Unavailable`](kafka_tx::ErrorKind::Unavailable).
    pub async fn journal_status(&self) -> Result<Vec<JournalStatus>, Error> {
        self.check_schema().await?;
        let select = sql("SELECT consumer_group, topic, topic_partition, floor_offset, \
                coalesce(cluster_id, ''), record_offset \
             FROM kafka_tx_journal_floors \
             LEFT JOIN kafka_tx_journal_clusters USING (consumer_group, topic) \
             LEFT JOIN kafka_tx_journal USING (consumer_group, topic, topic_partition) \
             ORDER BY 1, 2, 3, 6");
        let read = async {
            let rows = select.rows::<DB>(&mut *self.pool.begin_reading().await?).await?;
            let mut all = Vec::<JournalStatus>::new();
            for row in &rows {
                let next = status::<DB>(row)?;
                let offset = DB::optional_integer(row, 5)?;
                match all.last_mut().filter(|last| last.partition_key() == next.partition_key()) {
                    Some(last) => last.offsets.extend(offset),
                    None => all.push(JournalStatus { offsets: Vec::from_iter(offset), ..next }),
                }
            }
            Ok(all)
        };
        read.await.map_err(unavailable("read the journal"))
    }

    /// Makes the journal forget what `group` has done in `topic`, so that **whatever comes next is handled afresh**, by
    /// whichever Kafka cluster comes first. It leaves other [namespaces](Self::journal_namespace) alone.
    ///
    /// Call it after recreating the topic or moving the group's offsets back, which stalls a listener until then.
    ///
    /// # Errors
    ///
    /// [`Unavailable`](kafka_tx::ErrorKind::Unavailable) caused by sqlx's error. It is all or nothing, even if
    /// cancelled.
    pub async fn reset_journal(&self, group: &str, topic: &str) -> Result<(), Error> {
        let changes = ["DELETE FROM kafka_tx_journal", "UPDATE kafka_tx_journal_floors SET floor_offset = 0", RELEASE];
        self.change_journal(group, topic, &changes, "reset the journal").await
    }

    /// Like [`reset_journal`](Self::reset_journal), for one partition from `offset` on. Other partitions keep their
    /// entries, and the journal stays with its Kafka cluster.
    ///
    /// Call it while `group` is stopped, when you move its offset back to `offset`.
    ///
    /// # Errors
    ///
    /// Those of [`reset_journal`](Self::reset_journal).
    pub async fn reset_journal_from(&self, group: &str, topic: &str, partition: i32, offset: i64) -> Result<(), Error> {
        let key = self.topic_key(group, topic)?.in_partition(partition);
        let change = async {
            let mut transaction = self.pool.begin_writing().await?;
            let delete =
                sql(format!("DELETE FROM kafka_tx_journal WHERE {PARTITION_CONDITION} AND record_offset >= ?"));
            delete.key(&key).bind(offset).run::<DB>(&mut *transaction).await?;
            let lower = sql(format!(
                "UPDATE kafka_tx_journal_floors SET floor_offset = ? WHERE {PARTITION_CONDITION} AND floor_offset > ?"
            ));
            lower.bind(offset).key(&key).bind(offset).run::<DB>(&mut *transaction).await?;
            transaction.commit().await
        };
        change.await.map_err(unavailable("reset the journal"))
    }

    /// Deletes a partition's entries below `offset`, and lets no instance write rows for those records any more.
    ///
    /// Call it only once `group` has committed `offset`. A listener does so by itself for the offsets that it commits.
    ///
    /// # Errors
    ///
    /// Those of [`reset_journal`](Self::reset_journal).
    pub async fn prune_journal(&self, group: &str, topic: &str, partition: i32, offset: i64) -> Result<(), Error> {
        let key = self.topic_key(group, topic)?.in_partition(partition);
        let pruned = self.delete_below(&key, None, offset).await;
        pruned.map_err(|cause| Error::new(ErrorKind::Unavailable, "cannot prune the journal").with_source(cause))
    }

    /// Lets another Kafka cluster take over what `group` has done in `topic`, with its entries.
    ///
    /// Call it once the former cluster's listeners have stopped, and only if the new cluster has the same records at the
    /// same offsets, as a replica of the whole cluster does.
    ///
    /// # Errors
    ///
    /// Those of [`reset_journal`](Self::reset_journal).
    pub async fn release_journal(&self, group: &str, topic: &str) -> Result<(), Error> {
        self.change_journal(group, topic, &[RELEASE], "release the journal").await
    }

    async fn change_journal(&self, group: &str, topic: &str, changes: &[&str], action: &str) -> Result<(), Error> {
        let key = self.topic_key(group, topic)?;
        let change = async {
            let mut transaction = self.pool.begin_writing().await?;
            for change in changes {
                sql(format!("{change} WHERE {TOPIC_CONDITION}")).topic_key(&key).run::<DB>(&mut *transaction).await?;
            }
            transaction.commit().await
        };
        change.await.map_err(unavailable(action))
    }
}

impl JournalStatus {
    fn partition_key(&self) -> (&str, &str, Option<&str>, i32) {
        (&self.group, &self.topic, self.namespace.as_deref(), self.partition)
    }
}
