//! A batch's life in the table: stamped, read, and cleared.
//!
//! Ids are not in commit order, so rows are always named one by one. There is at most one stamped batch at a time.

use super::lease::{Interruption, Lease};
use crate::Backend;
use crate::backend::Dialect;
use crate::statement::sql;

const MOST_ROWS: usize = 10_000;
const MOST_BYTES: i64 = 8 << 20;

pub(super) struct Batch {
    pub(super) number: i64,
    pub(super) ids: Vec<i64>,
}

impl Batch {
    /// Integers from the database itself, so they can stand in the text.
    fn condition<DB: Backend>(&self) -> String {
        let ids = self.ids.iter().map(i64::to_string).collect::<Vec<_>>().join(",");
        match DB::DIALECT {
            Dialect::Postgres => format!("id = ANY ('{{{ids}}}')"),
            _ if ids.is_empty() => "id < 0".into(),
            _ => format!("id IN ({ids})"),
        }
    }
}

/// MySQL locks every row that it scans, and would wait for users' open transactions.
fn by_id<DB: Backend>() -> &'static str {
    if DB::DIALECT == Dialect::MySql { "kafka_tx_outbox FORCE INDEX (PRIMARY)" } else { "kafka_tx_outbox" }
}

impl<DB: Backend> Lease<DB> {
    /// The batch that an earlier turn left stamped. It also makes sure that no number up to `mark` is used again, even
    /// if the database has been restored from a backup.
    pub(super) async fn resume(&self, mark: i64) -> Result<Option<Batch>, Interruption> {
        let mut transaction = self.begin().await?;
        let catch_up = sql("UPDATE kafka_tx_relay SET last_batch = ? WHERE last_batch < ?").bind(mark).bind(mark);
        catch_up.run::<DB>(&mut *transaction).await?;
        let stamped = sql("SELECT id, batch FROM kafka_tx_outbox WHERE batch IS NOT NULL ORDER BY id");
        let rows = stamped.rows::<DB>(&mut *transaction).await?;
        transaction.commit().await?;
        let ids = rows.iter().map(|row| DB::integer(row, 0)).collect::<sqlx::Result<_>>()?;
        Ok(rows.first().map(|row| DB::integer(row, 1)).transpose()?.map(|number| Batch { number, ids }))
    }

    /// Gives the oldest waiting rows the next batch number, if there are any.
    pub(super) async fn stamp(&self) -> Result<Option<Batch>, Interruption> {
        let select = format!(
            "SELECT id, length(record) + CAST(0 AS {}) FROM kafka_tx_outbox WHERE batch IS NULL AND parked IS NULL \
             ORDER BY id LIMIT {MOST_ROWS}",
            if DB::DIALECT == Dialect::MySql { "SIGNED" } else { "BIGINT" },
        );
        let (mut ids, mut bytes) = (Vec::new(), 0);
        for row in sql(select).rows::<DB>(&mut *self.database.pool.acquire().await?).await? {
            ids.push(DB::integer(&row, 0)?);
            bytes += DB::integer(&row, 1)?;
            if bytes >= MOST_BYTES {
                break;
            }
        }
        if ids.is_empty() { Ok(None) } else { self.number(ids).await.map(Some) }
    }

    pub(super) async fn number(&self, ids: Vec<i64>) -> Result<Batch, Interruption> {
        let mut transaction = self.begin().await?;
        sql("UPDATE kafka_tx_relay SET last_batch = last_batch + 1").run::<DB>(&mut *transaction).await?;
        let number = sql("SELECT last_batch FROM kafka_tx_relay").integer::<DB>(&mut *transaction).await?;
        let batch = Batch { number: number.ok_or(sqlx::Error::RowNotFound)?, ids };
        let stamp = sql(format!("UPDATE {} SET batch = ? WHERE {}", by_id::<DB>(), batch.condition::<DB>()));
        stamp.bind(batch.number).uncached().run::<DB>(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(batch)
    }

    /// Each row's id and packed record, in order.
    pub(super) async fn read(&self, batch: &Batch) -> Result<Vec<(i64, Vec<u8>)>, Interruption> {
        let select = format!(
            "SELECT id, record FROM kafka_tx_outbox WHERE {} AND batch = ? ORDER BY id",
            batch.condition::<DB>()
        );
        let rows =
            sql(select).bind(batch.number).uncached().rows::<DB>(&mut *self.database.pool.acquire().await?).await?;
        rows.iter().map(|row| Ok((DB::integer(row, 0)?, DB::bytes(row, 1)?))).collect()
    }

    /// Takes a row out of its batch, and returns its topic.
    pub(super) async fn park(&self, id: i64, reason: &str) -> Result<String, Interruption> {
        let mut transaction = self.begin().await?;
        let park = sql("UPDATE kafka_tx_outbox SET batch = NULL, parked = ? WHERE id = ?").bind(reason).bind(id);
        park.run::<DB>(&mut *transaction).await?;
        let rows = sql("SELECT topic FROM kafka_tx_outbox WHERE id = ?").bind(id).rows::<DB>(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(rows.first().map(|row| DB::text(row, 0)).transpose()?.unwrap_or_default())
    }

    pub(super) async fn clear(&self, batch: &Batch) -> Result<(), Interruption> {
        // MySQL takes an index hint only in this form of the statement.
        let target = if DB::DIALECT == Dialect::MySql { "kafka_tx_outbox " } else { "" };
        let delete = format!("DELETE {target}FROM {} WHERE {} AND batch = ?", by_id::<DB>(), batch.condition::<DB>());
        let mut transaction = self.begin().await?;
        sql(delete).bind(batch.number).uncached().run::<DB>(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }
}
