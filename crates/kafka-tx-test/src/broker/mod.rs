//! Apache Kafka as a child process.

mod builder;
mod jars;

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

pub use self::builder::BrokerBuilder;
use crate::Cluster;
use crate::process::{Ports, Sandbox};
use crate::wait::{Deadline, PATIENCE, unblock};

const PORT_ATTEMPTS: u32 = 5;
const PROPERTIES_FILE: &str = "server.properties";
const JVM_FLAGS: &[&str] = &[
    "-Xmx1g",
    // A short-lived broker never earns back the optimising compiler or a concurrent collector.
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    // A killed JVM cannot tidy up, so it must write nothing outside the sandbox.
    "-XX:-UsePerfData",
    "-Djava.io.tmpdir=.",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
];

/// Why a [`Broker`] did not start, with the end of its log if it got that far.
#[derive(thiserror::Error)]
#[error("Kafka did not start: {0:#}")]
pub struct StartError(anyhow::Error);

// `unwrap` prints this form, and the log needs its line breaks.
impl std::fmt::Debug for StartError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

/// A single Apache Kafka node in KRaft mode, on free loopback ports.
///
/// Dropping it kills the JVM and removes its data, which blocks for some milliseconds. The same happens if this
/// process ends without dropping it, even by `SIGKILL`.
#[derive(Debug)]
pub struct Broker {
    sandbox: Sandbox,
    jars: PathBuf,
    cluster: Cluster,
    cluster_id: String,
    settings: BrokerBuilder,
}

impl Broker {
    /// Starts a broker with the default settings, and waits until it can serve transactions and groups.
    pub async fn start() -> Result<Self, StartError> {
        Self::builder().start().await
    }

    /// Configures a broker.
    pub fn builder() -> BrokerBuilder {
        BrokerBuilder::default()
    }

    /// The address for `bootstrap.servers`.
    pub fn bootstrap(&self) -> &str {
        self.cluster.bootstrap()
    }

    /// A client for this broker. It does not keep the broker running.
    pub fn cluster(&self) -> Cluster {
        self.cluster.clone()
    }

    /// Crashes the broker with `SIGKILL` and waits until it is gone. Its data stays for [`restart`](Self::restart).
    pub async fn kill(&mut self) {
        self.sandbox.kill().await.expect("could not kill the broker");
    }

    /// Kills the broker if it is running, then starts it on the same ports and data.
    pub async fn restart(&mut self) -> Result<(), StartError> {
        self.kill().await;
        self.serve().await.map_err(StartError)
    }

    async fn launch(settings: BrokerBuilder) -> Result<Self> {
        let jars = jars::locate(settings.version.as_deref()).await?;
        let mut attempt = 1;
        loop {
            let mut broker = Self::format(settings.clone(), jars.clone()).await?;
            match broker.serve().await {
                Ok(()) => return Ok(broker),
                // The ports were free when chosen, but the JVM takes seconds to bind them.
                Err(_) if attempt < PORT_ATTEMPTS && broker.sandbox.log().contains("Address already in use") => {
                    attempt += 1;
                    unblock(move || drop(broker)).await;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Chooses ports and prepares an empty log directory.
    async fn format(settings: BrokerBuilder, jars: PathBuf) -> Result<Self> {
        let ports = Ports::free()?;
        let mut sandbox = Sandbox::new(&env::temp_dir())?;
        std::fs::write(sandbox.path().join(PROPERTIES_FILE), settings.server_properties(ports))?;

        let cluster_id = format!("kafka-tx-{:013x}", fastrand::u64(..1 << 52));
        let mut command = java(&jars, &["kafka.tools.StorageTool", "format", "-t", &cluster_id, "-c", PROPERTIES_FILE]);
        command
            .extend(settings.transaction_version.map(|level| format!("--feature=transaction.version={level}").into()));
        sandbox.run(command).await.context("could not format its storage (Kafka needs Java 17 or later)")?;

        Ok(Self { sandbox, jars, cluster: Cluster::new(ports.bootstrap()), cluster_id, settings })
    }

    /// Starts the JVM and waits until it is ready.
    async fn serve(&mut self) -> Result<()> {
        self.sandbox.spawn(java(&self.jars, &["kafka.Kafka", PROPERTIES_FILE]))?;
        let deadline = Deadline::start();
        loop {
            let probe = self.cluster.check_ready(&self.cluster_id, self.settings.coordinators());
            let Err(unready) = probe.await else { return Ok(()) };
            if let Some(status) = self.sandbox.exit_status()? {
                bail!("the JVM ended with {status}\n{}", self.sandbox.log_tail());
            }
            if !deadline.pause().await {
                bail!("it was not ready after {PATIENCE:?}: {unready:#}\n{}", self.sandbox.log_tail());
            }
        }
    }
}

fn java(jars: &Path, arguments: &[&str]) -> Vec<OsString> {
    let home = env::var_os("JAVA_HOME").filter(|home| !home.is_empty());
    let mut command = vec![home.map_or("java".into(), |home| Path::new(&home).join("bin/java").into())];
    command.extend(["-cp".into(), jars.join("*").into()]);
    command.extend(JVM_FLAGS.iter().chain(arguments).map(OsString::from));
    command
}
