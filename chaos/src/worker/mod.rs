//! The program under test: one process that uses the library in every mode at once.

mod callers;
mod context;
mod listeners;
mod pauses;

use std::io::stdin;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use kafka_tx::{ErrorKind, Kafka};
use kafka_tx_sqlx::Database;
use serde::{Deserialize, Serialize};
use sqlx::Postgres;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tracing_subscriber::EnvFilter;

use self::context::ModeContext;
use crate::workload::{Event, EventLog, Mode};

// These time-outs are short, so that faults of a few seconds outlast each of them now and then. The session time-out is
// well below the operation time-out, so that a frozen worker can resume after it has lost its partitions and while its
// commit is still being tried.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
pub(crate) const SESSION_TIMEOUT: Duration = Duration::from_secs(4);
pub(crate) const OPERATION_TIMEOUT: Duration = Duration::from_secs(9);
pub(crate) const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(12);

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub(crate) enum Protocol {
    Eager,
    Cooperative,
    /// KIP-848, from Kafka 4 on
    Consumer,
}

/// The settings of one worker process, which it gets as JSON on its command line.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct WorkerConfig {
    pub(crate) seed: u64,
    /// The worker's index. It stays the same across restarts, and so do the worker's transactional ids.
    pub(crate) worker: usize,
    /// Unique to this process among all the worker processes of the run.
    pub(crate) incarnation: u32,
    pub(crate) bootstrap: String,
    pub(crate) database: String,
    pub(crate) directory: PathBuf,
    pub(crate) modes: Vec<Mode>,
    pub(crate) protocol: Protocol,
    pub(crate) static_member: bool,
    pub(crate) transaction_timeout: Duration,
}

impl WorkerConfig {
    /// The file that the worker creates before a deadly record aborts it. It tells that from any other abort.
    pub(crate) fn abort_notice(&self) -> PathBuf {
        self.directory.join(format!("incarnation-{}.aborted", self.incarnation))
    }
}

/// How far a worker is with stopping. Each line on its standard input moves it on to the next phase.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Working,
    /// Callers start no more transactions. Listeners and the outbox relay go on.
    Draining,
    Stopping,
}

pub(crate) async fn run(config: WorkerConfig) -> Result<()> {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| "info".into());
    tracing_subscriber::fmt().with_env_filter(filter).with_ansi(false).with_writer(std::io::stderr).init();
    let event_log = Arc::new(EventLog::open(&config.directory)?);
    let panic_log = Arc::clone(&event_log);
    let incarnation = config.incarnation;
    // Planned panics use `resume_unwind`, which bypasses this hook, so only unexpected ones are logged.
    std::panic::set_hook(Box::new(move |panic| {
        panic_log.append(&Event::Crashed(format!("incarnation {incarnation} {panic}")))
    }));

    let database = database(&config.database)?;
    let phase = follow_phase();
    let mut modes = JoinSet::new();
    for &mode in &config.modes {
        modes.spawn(run_mode(Arc::new(ModeContext::new(&config, mode, &event_log, &database, &phase))));
    }
    modes.join_all().await;
    Ok(())
}

fn database(url: &str) -> Result<Database<Postgres>> {
    // Without this time-out, a frozen worker would hold its database locks for as long as it is frozen.
    let options = url.parse::<PgConnectOptions>()?.options([("idle_in_transaction_session_timeout", "5s")]);
    let pool = PgPoolOptions::new().max_connections(12).acquire_timeout(OPERATION_TIMEOUT).connect_lazy_with(options);
    Ok(Database::new("work", pool))
}

/// Follows the phase on standard input. That pipe closes however the parent process dies, and the worker then exits so
/// as not to outlive it.
fn follow_phase() -> watch::Receiver<Phase> {
    let (sender, phase) = watch::channel(Phase::Working);
    std::thread::spawn(move || {
        let mut phases = [Phase::Draining, Phase::Stopping].into_iter();
        for _line in stdin().lines().map_while(Result::ok) {
            let _ = sender.send(phases.next().unwrap_or(Phase::Stopping));
        }
        std::process::exit(2);
    });
    phase
}

async fn run_mode(context: Arc<ModeContext>) {
    // Each mode has its own clients, so that the proxy can tell by the client id which mode a network fault has hit.
    let prefix = context.mode.prefix(context.config.worker);
    let builder = Kafka::builder(&context.config.bootstrap)
        .transaction_id_prefix(&prefix)
        .client_id(&prefix)
        .max_cache(3)
        .producer_property("socket.timeout.ms", REQUEST_TIMEOUT.as_millis().to_string())
        .producer_wait(OPERATION_TIMEOUT)
        .operation_timeout(OPERATION_TIMEOUT)
        .transaction_timeout(context.config.transaction_timeout);
    let Some(kafka) = retry_start_up(&context, || builder.clone().connect()).await else { return };
    match context.mode.is_listener() {
        true => listeners::run(&context, &kafka).await,
        false => callers::run(&context, &kafka).await,
    }
}

/// Repeats a step of the start-up until it succeeds, since a server may be down or a topic deleted just then. Returns
/// `None` if the worker is stopped first.
async fn retry_start_up<T, F>(context: &ModeContext, step: impl Fn() -> F) -> Option<T>
where
    F: Future<Output = Result<T, kafka_tx::Error>>,
{
    loop {
        let result = tokio::select! {
            biased;
            result = step() => result,
            () = context.wait_for_phase(Phase::Stopping) => return None,
        };
        match result {
            Ok(value) => return Some(value),
            Err(error) if matches!(error.kind(), ErrorKind::Unavailable | ErrorKind::MissingTopic) => {
                eprintln!("{:?} cannot start yet, and will try again: {error:#}", context.mode)
            }
            Err(error) => context.log_crash(&error),
        }
        tokio::select! {
            () = sleep(Duration::from_millis(250)) => {}
            () = context.wait_for_phase(Phase::Stopping) => return None,
        }
    }
}
