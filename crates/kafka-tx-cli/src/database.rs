//! Connects to a database of any kind by its URL. The URL may hold a password, so it is never printed.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, anyhow};
use kafka_tx::ErrorKind;
use kafka_tx_sqlx::{Backend, Database, JournalStatus};
use sqlx::mysql::MySqlConnectOptions;
use sqlx::pool::PoolOptions;
use sqlx::postgres::PgConnectOptions;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection};

use crate::exit::{full_message, usage};

#[derive(clap::Args)]
pub(crate) struct DatabaseUrl {
    /// postgres://, mysql:// or sqlite:; the variable keeps a password out of `ps`
    #[arg(long = "database-url", value_name = "URL", env = "KAFKA_TX_DATABASE_URL", hide_env_values = true)]
    url: Option<String>,
}

/// The part of a command that is generic over the kind of database. The [`Database`] is named after its address or
/// file.
pub(crate) trait DatabaseJob {
    type Output;

    async fn run<DB: Backend>(self, database: Database<DB>) -> Result<Self::Output>;
}

/// Reads all that the journal holds.
pub(crate) struct ReadJournal;

impl DatabaseJob for ReadJournal {
    type Output = Vec<JournalStatus>;

    async fn run<DB: Backend>(self, database: Database<DB>) -> Result<Vec<JournalStatus>> {
        Ok(database.journal_status().await?)
    }
}

impl DatabaseUrl {
    pub(crate) fn is_given(&self) -> bool {
        self.url.is_some()
    }

    pub(crate) async fn run<J: DatabaseJob>(&self, timeout: Duration, job: J) -> Result<J::Output> {
        let url = self.url.as_deref().ok_or_else(|| usage("set KAFKA_TX_DATABASE_URL, or pass --database-url"))?;
        let place = |host: &str, port, name: Option<&str>| format!("{host}:{port}/{}", name.unwrap_or_default());
        let result = match url.split_once(':').map(|(scheme, _)| scheme) {
            Some("postgres" | "postgresql") => {
                let options: PgConnectOptions = parse(url)?;
                let name = place(options.get_host(), options.get_port(), options.get_database());
                job.run(open::<sqlx::Postgres>(&name, options, timeout).await?).await
            }
            Some("mysql" | "mariadb") => {
                let options: MySqlConnectOptions = parse(url)?;
                let name = place(options.get_host(), options.get_port(), options.get_database());
                job.run(open::<sqlx::MySql>(&name, options, timeout).await?).await
            }
            Some("sqlite") => {
                let options = parse::<SqliteConnectOptions>(url)?.create_if_missing(false);
                let name = options.get_filename().display().to_string();
                job.run(open::<sqlx::Sqlite>(&name, options, timeout).await?).await
            }
            _ => return Err(usage("the database URL has to start with postgres://, mysql:// or sqlite:")),
        };
        result.map_err(|error| match error.downcast_ref().map(kafka_tx::Error::kind) {
            Some(ErrorKind::Config) => usage(format!("{} (`kafka-tx schema` prints the SQL)", full_message(&error))),
            _ => error,
        })
    }
}

fn parse<O: FromStr>(url: &str) -> Result<O> {
    // With a bare '/', '?' or '#' in a password, part of it would be taken for the address, and shown.
    let authority_end = url.find("://").and_then(|start| Some(start + 3 + url[start + 3..].find(['/', '?', '#'])?));
    let is_ambiguous = !url.starts_with("sqlite:") && authority_end.is_some_and(|end| url[end..].contains('@'));
    let options = url.parse().ok().filter(|_| !is_ambiguous);
    options
        .ok_or_else(|| usage("the database URL is malformed: check its parts, and percent-encode any @ / ? # in them"))
}

async fn open<DB: Backend>(
    name: &str,
    options: <DB::Connection as Connection>::Options,
    timeout: Duration,
) -> Result<Database<DB>> {
    // One connection is tried first, because a pool would keep retrying and then report only a time-out, without the
    // cause.
    match tokio::time::timeout(timeout, options.connect()).await {
        Ok(Ok(connection)) => {
            let _ = connection.close().await;
        }
        Ok(Err(error)) => {
            let message = format!("cannot connect to the database {name:?}");
            return Err(kafka_tx::Error::new(ErrorKind::Unavailable, message).with_source(error).into());
        }
        Err(_) => return Err(anyhow!("the database {name:?} did not answer within {timeout:?}")),
    }
    Ok(Database::new(name, PoolOptions::new().max_connections(1).acquire_timeout(timeout).connect_lazy_with(options)))
}

impl fmt::Debug for DatabaseUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DatabaseUrl").finish_non_exhaustive()
    }
}
