//! The kafka-tx program that the benchmarks measure. The judge in `bench/yardstick` starts it, sets it up through
//! environment variables, and kills it at the end.
//!
//! It uses the public API alone, and default settings apart from ordering and concurrency.

use std::env;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use kafka_tx::{CommitMode, Failure, GroupProtocol, Kafka, KeyStore, Order, Record, State, Tls, Tx};
use kafka_tx_sqlx::{Database, Db};
use metrics_exporter_prometheus::PrometheusBuilder;
use sqlx::{PgPool, Postgres};
use tokio::task::JoinSet;

/// The listener's concurrency when each record sleeps for `WAIT_MS`, which stands in for a remote call.
const SLOW_HANDLER_CONCURRENCY: usize = 2048;

fn optional<T: FromStr<Err: std::fmt::Display>>(name: &str) -> Result<Option<T>> {
    let text = env::var(name).ok().filter(|text| !text.is_empty());
    text.map(|text| text.parse().map_err(|error| anyhow::anyhow!("{name}={text:?}: {error}"))).transpose()
}

fn required(name: &str) -> Result<String> {
    optional(name)?.with_context(|| format!("set {name}"))
}

#[tokio::main]
async fn main() -> Result<()> {
    if env::var_os("METRICS").is_some() {
        let recorder = PrometheusBuilder::new().install_recorder()?;
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                std::hint::black_box(recorder.render());
            }
        });
    }
    if env::var_os("RUST_LOG").is_some() {
        let filter = tracing_subscriber::EnvFilter::from_default_env();
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).init();
    }
    let mut kafka = Kafka::builder(required("BOOTSTRAP")?).transaction_id_prefix(required("PREFIX")?);
    if let Some(millis) = optional("TX_TIMEOUT_MS")? {
        kafka = kafka.transaction_timeout(Duration::from_millis(millis));
    }
    if let Some(bootstrap) = optional::<String>("TLS_BOOTSTRAP")? {
        let trusted = KeyStore::file(required("TRUST_STORE")?).password(required("TRUST_STORE_PASSWORD")?);
        kafka = kafka.bootstrap_servers(bootstrap).tls(Tls::new().trust(trusted));
    }
    if let Some(codec) = optional::<String>("COMPRESSION")? {
        kafka = kafka.producer_property("compression.type", codec);
    }
    let kafka = kafka.connect().await?;
    match required("JOB")?.as_str() {
        "relay" => relay(kafka).await,
        "send" => send(kafka).await,
        other => bail!("JOB={other:?}: use relay or send"),
    }
}

struct RelaySettings {
    out: String,
    wait: Duration,
    poison_every: u64,
    poison_aborts: bool,
}

fn id(record: &Record) -> Result<u64> {
    Ok(str::from_utf8(record.value().and_then(|value| value.get(..10)).context("no id")?)?.parse()?)
}

async fn relay_one(record: Record, State(relay): State<&'static RelaySettings>, tx: Tx) -> Result<()> {
    let value = record.value().context("a tombstone")?;
    if !relay.wait.is_zero() {
        tokio::time::sleep(relay.wait).await;
    }
    if relay.poison_every != 0 && id(&record)? % relay.poison_every == relay.poison_every - 1 {
        if relay.poison_aborts {
            std::process::abort();
        }
        return Err(Failure::permanent("poison").into());
    }
    tx.send(&relay.out, record.key(), value.to_ascii_uppercase())?;
    Ok(())
}

async fn insert_and_relay_one(
    record: Record,
    relay: State<&'static RelaySettings>,
    mut db: Db<Postgres>,
    tx: Tx,
) -> Result<()> {
    sqlx::query("INSERT INTO booked VALUES ($1)").bind(i64::try_from(id(&record)?)?).execute(&mut *db).await?;
    relay_one(record, relay, tx).await
}

async fn relay(kafka: Kafka) -> Result<()> {
    let wait = Duration::from_millis(optional("WAIT_MS")?.unwrap_or(0));
    let relay = RelaySettings {
        out: required("OUT")?,
        wait,
        poison_every: optional("POISON_EVERY")?.unwrap_or(0),
        poison_aborts: env::var_os("POISON_ABORTS").is_some(),
    };
    let protocol = match optional::<String>("GROUP_PROTOCOL")?.as_deref() {
        None => GroupProtocol::default(),
        Some("eager") => GroupProtocol::Eager,
        Some("cooperative") => GroupProtocol::Cooperative,
        Some("consumer") => GroupProtocol::Consumer,
        Some(other) => bail!("GROUP_PROTOCOL={other:?}: use eager, cooperative or consumer"),
    };
    let mut listener = kafka.listener(required("GROUP")?, [required("IN")?]).group_protocol(protocol);
    if let Some(millis) = optional("SESSION_MS")?.filter(|_| protocol != GroupProtocol::Consumer) {
        listener = listener.session_timeout(Duration::from_millis(millis));
    }
    if !wait.is_zero() {
        listener = listener.order(Order::Key).concurrency(SLOW_HANDLER_CONCURRENCY);
    }
    let relay: &'static RelaySettings = Box::leak(Box::new(relay));
    let listener = listener.state(relay);
    let listener = match optional::<String>("DATABASE_URL")? {
        None => listener.run(relay_one),
        Some(url) => {
            let shared = match optional::<String>("DB_COMMITS")?.as_deref() {
                None | Some("each") => false,
                Some("shared") => true,
                Some(other) => bail!("DB_COMMITS={other:?}: use each or shared"),
            };
            let database = Database::new("booked", PgPool::connect(&url).await.context("cannot use DATABASE_URL")?);
            database.migrate().await?;
            listener.journal(database).shared_database_commits(shared).run(insert_and_relay_one)
        }
    };
    Ok(listener.until(std::future::pending::<()>()).await?)
}

async fn send(kafka: Kafka) -> Result<()> {
    let mode = if env::var_os("COMMIT_ALONE").is_some() { CommitMode::Alone } else { CommitMode::Grouped };
    let template = kafka.template().commit_mode(mode);
    let out = required("OUT")?;
    let ids = Arc::new(AtomicU64::new(0));
    let mut callers = JoinSet::<Result<()>>::new();
    for _ in 0..optional("CALLERS")?.unwrap_or(1) {
        let template = template.clone();
        let out = out.clone();
        let ids = Arc::clone(&ids);
        callers.spawn(async move {
            loop {
                let id = ids.fetch_add(1, Ordering::Relaxed);
                let value = format!("{id:010}{:x<90}", "");
                let send_both = async |tx: Tx| {
                    tx.send(&out, format!("a{id}"), &value)?;
                    tx.send(&out, format!("b{id}"), &value)
                };
                template.execute_in_transaction(send_both).await?;
            }
        });
    }
    callers.join_next().await.context("CALLERS is 0")??
}
