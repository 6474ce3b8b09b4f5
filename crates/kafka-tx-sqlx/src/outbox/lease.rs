//! Whose turn it is to relay.
//!
//! Kafka's fencing keeps a batch from being published twice. The lease keeps two relays from each stamping one, where
//! the later mark would pass the earlier batch. So every change to rows is made under it, in the same transaction.

use std::time::Duration;

use crate::backend::Dialect;
use crate::statement::sql;
use crate::{Backend, Database};

/// Why a relay's turn has ended.
pub(super) enum Interruption {
    /// Another relay holds the lease.
    Deposed,
    Failed(kafka_tx::Error),
}

impl From<kafka_tx::Error> for Interruption {
    fn from(error: kafka_tx::Error) -> Self {
        Self::Failed(error)
    }
}

impl From<sqlx::Error> for Interruption {
    fn from(error: sqlx::Error) -> Self {
        Self::Failed(crate::database::unavailable("work on the outbox")(error))
    }
}

pub(super) struct Lease<DB: Backend> {
    pub(super) database: Database<DB>,
    /// New for each turn, so that a turn which was lost and won again is not taken for the same.
    holder: i64,
    millis: i64,
}

/// Registers the outbox if this is its first relay, and returns its name and id.
pub(super) async fn identify<DB: Backend>(database: &Database<DB>, name: &str) -> sqlx::Result<(String, String)> {
    let connection = &mut *database.pool.acquire().await?;
    let insert =
        sql(format!("INSERT INTO kafka_tx_relay VALUES (1, ?, ?, 0, 0, 0) {}", DB::DIALECT.unless_there("id")));
    insert.bind(name).bind(&*format!("{:016x}", random())).run::<DB>(connection).await?;
    let rows = sql("SELECT name, outbox FROM kafka_tx_relay WHERE id = 1").rows::<DB>(connection).await?;
    let row = rows.first().ok_or(sqlx::Error::RowNotFound)?;
    Ok((DB::text(row, 0)?, DB::text(row, 1)?))
}

/// Seeded by the operating system, so that instances which start together still differ.
fn random() -> i64 {
    (std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ()) >> 1) as i64
}

impl<DB: Backend> Lease<DB> {
    pub(super) fn new(database: Database<DB>, length: Duration) -> Self {
        Self { database, holder: random(), millis: length.as_millis() as i64 }
    }

    /// Begins a new turn, if the lease has run out or was ours.
    pub(super) async fn take(&mut self) -> Result<(), Interruption> {
        let (now, next) = (DB::DIALECT.now(), random());
        let take = format!(
            "UPDATE kafka_tx_relay SET holder = ?, lease_until = {now} + ? WHERE holder = ? OR lease_until < {now}"
        );
        let take = sql(take).bind(next).bind(self.millis).bind(self.holder);
        if take.run::<DB>(&mut *self.database.pool.acquire().await?).await? == 0 {
            return Err(Interruption::Deposed);
        }
        self.holder = next;
        Ok(())
    }

    /// Renews the lease in a transaction, which nobody can take it during.
    pub(super) async fn begin(&self) -> Result<sqlx::Transaction<'static, DB>, Interruption> {
        let mut transaction = self.database.begin_writing().await?;
        if DB::DIALECT == Dialect::Postgres {
            // Or a relay that froze in here would keep the row locked, and so the lease for ever.
            let limit = sql("SELECT set_config('idle_in_transaction_session_timeout', ?, true)");
            limit.bind(&*self.millis.to_string()).run::<DB>(&mut *transaction).await?;
        }
        let renew = sql(format!("UPDATE kafka_tx_relay SET lease_until = {} + ? WHERE holder = ?", DB::DIALECT.now()));
        match renew.bind(self.millis).bind(self.holder).run::<DB>(&mut *transaction).await? {
            0 => Err(Interruption::Deposed),
            _ => Ok(transaction),
        }
    }

    pub(super) async fn renew(&self) -> Result<(), Interruption> {
        Ok(self.begin().await?.commit().await?)
    }

    pub(super) async fn give_up(&self) -> sqlx::Result<u64> {
        let release = sql("UPDATE kafka_tx_relay SET lease_until = 0 WHERE holder = ?").bind(self.holder);
        release.run::<DB>(&mut *self.database.pool.acquire().await?).await
    }
}
