//! The tables of the journal and the outbox. Their versions are kept apart from sqlx's own, and so from the user's.

use kafka_tx::{Error, ErrorKind, Resource};

use crate::backend::Dialect;
use crate::database::unavailable;
use crate::statement::sql;
use crate::{Backend, Database};

/// A released migration never changes. Each records its own version, and can be run twice.
fn migrations(dialect: Dialect) -> &'static [&'static str] {
    match dialect {
        Dialect::Postgres => &[include_str!("../migrations/postgres/1.sql")],
        Dialect::MySql => &[include_str!("../migrations/mysql/1.sql")],
        Dialect::Sqlite => &[include_str!("../migrations/sqlite/1.sql")],
    }
}

async fn version<DB: Backend>(connection: &mut DB::Connection) -> sqlx::Result<usize> {
    let tables = match DB::DIALECT {
        Dialect::Postgres => "SELECT count(to_regclass('kafka_tx_schema'))",
        Dialect::MySql => {
            "SELECT count(*) FROM information_schema.tables WHERE table_schema = database() AND table_name = 'kafka_tx_schema'"
        }
        Dialect::Sqlite => "SELECT count(*) FROM sqlite_master WHERE name = 'kafka_tx_schema'",
    };
    if sql(tables).integer::<DB>(connection).await? == Some(0) {
        return Ok(0);
    }
    let version = sql("SELECT max(version) FROM kafka_tx_schema").integer::<DB>(connection).await?;
    Ok(version.and_then(|version| version.try_into().ok()).unwrap_or(0))
}

impl<DB: Backend> Database<DB> {
    /// The SQL of each migration, oldest first, for teams that apply it with tools of their own.
    pub fn migrations() -> &'static [&'static str] {
        migrations(DB::DIALECT)
    }

    /// Creates or updates the `kafka_tx_` tables. Instances may call it at the same time, and it is safe to cancel.
    ///
    /// # Errors
    ///
    /// [`Config`](ErrorKind::Config) if a later release has migrated them, or [`Unavailable`](ErrorKind::Unavailable)
    /// with the database's message.
    pub async fn migrate(&self) -> Result<(), Error> {
        let migrate = async {
            let mut transaction = self.begin_writing().await?;
            if DB::DIALECT == Dialect::Postgres {
                // `IF NOT EXISTS` is not safe against a race there. The number is "kafka_tx" in ASCII.
                DB::script(&mut *transaction, "SELECT pg_advisory_xact_lock(7737578246180402296)").await?;
            }
            for migration in Self::migrations().iter().skip(version::<DB>(&mut *transaction).await?) {
                DB::script(&mut *transaction, migration).await?;
            }
            transaction.commit().await
        };
        migrate.await.map_err(unavailable("migrate kafka-tx's tables"))?;
        self.check_schema().await
    }

    pub(crate) async fn check_schema(&self) -> Result<(), Error> {
        let read = async { version::<DB>(&mut *self.pool.acquire().await?).await };
        let (found, wanted) =
            (read.await.map_err(unavailable("read kafka-tx's schema version"))?, Self::migrations().len());
        let fix = match found.cmp(&wanted) {
            std::cmp::Ordering::Equal => return Ok(()),
            std::cmp::Ordering::Less => "call `Database::migrate`, or apply the SQL of `Database::migrations`",
            std::cmp::Ordering::Greater => "upgrade kafka-tx-sqlx to the release that migrated it",
        };
        let message =
            format!("{:?} has version {found} of kafka-tx's tables, and this needs {wanted}: {fix}", self.name());
        Err(Error::new(ErrorKind::Config, message))
    }
}
