//! Builds the Kafka settings from the service's files and the global flags.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fmt};

use anyhow::Result;
use kafka_tx::operator::{Cluster, Service};
use kafka_tx::{Kafka, KafkaBuilder, SpringConfig};

use crate::exit::{full_message, usage};
use crate::time;

const NO_CONFIG_HINT: &str = "To do without, pass --no-config -b HOST:PORT";
/// The least time allowed for a commit. The default `--timeout` is meant for connecting, and is too short for that.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub(crate) struct Connection {
    /// Where the service's application.yml is [default: here]
    #[arg(short = 'C', long, global = true, value_name = "DIR")]
    directory: Option<PathBuf>,
    /// Ignore the service's files and variables
    #[arg(long, global = true, conflicts_with = "directory")]
    no_config: bool,
    /// The brokers, with commas between [default: the service's]
    #[arg(short, long, global = true, value_name = "HOST:PORT")]
    bootstrap_servers: Option<String>,
    /// A librdkafka property; can be repeated
    #[arg(short = 'X', long = "property", global = true, value_name = "NAME=VALUE")]
    properties: Vec<String>,
    /// How long to wait for each answer
    #[arg(long, global = true, value_name = "DURATION", default_value = "5s", value_parser = time::parse_wait)]
    pub(crate) timeout: Duration,
}

impl Connection {
    /// Loads the service's settings from its files and from this process's environment.
    pub(crate) fn spring_config(&self) -> Result<SpringConfig> {
        let directory = self.directory.clone().unwrap_or_default();
        if self.directory.is_some() && !directory.is_dir() {
            return Err(usage(format!("{directory:?} is not a directory: -C takes the service's working directory")));
        }
        let text = |text: OsString| text.to_string_lossy().into_owned();
        let mut variables: BTreeMap<_, _> = env::vars_os().map(|(name, value)| (text(name), text(value))).collect();
        // `-b` is passed as a variable, so that loading succeeds without any files, or with a placeholder for the
        // brokers that cannot be resolved.
        variables.extend(self.bootstrap_servers.clone().map(|it| ("SPRING_KAFKA_BOOTSTRAP_SERVERS".into(), it)));
        Ok(SpringConfig::load_from(directory, variables)?)
    }

    pub(crate) fn spring_config_if_used(&self) -> Result<Option<SpringConfig>> {
        (!self.no_config).then(|| self.spring_config()).transpose()
    }

    /// The service's settings, overridden by the flags.
    pub(crate) fn builder(&self) -> Result<KafkaBuilder> {
        let load =
            || self.spring_config().map_err(|error| usage(format!("{}. {NO_CONFIG_HINT}", full_message(&error))));
        let mut builder = match &self.bootstrap_servers {
            Some(brokers) if self.no_config => Kafka::builder(brokers),
            Some(brokers) => load()?.builder().bootstrap_servers(brokers),
            None if self.no_config => return Err(usage("--no-config needs the brokers: pass -b HOST:PORT")),
            None => load()?.builder(),
        };
        for property in &self.properties {
            // Split here, since clap's own error would quote what may be a secret.
            let (name, value) = property.split_once('=').ok_or_else(|| usage("-X takes NAME=VALUE, and got no '='"))?;
            builder = builder.property(name, value);
        }
        Ok(builder.connect_timeout(self.timeout).operation_timeout(self.timeout))
    }

    pub(crate) fn service(&self) -> Result<Service> {
        Ok(Service::new(self.builder()?)?)
    }

    /// For a command that commits transactions.
    pub(crate) fn service_for_commits(&self) -> Result<Service> {
        Ok(Service::new(self.builder()?.operation_timeout(self.timeout.max(COMMIT_TIMEOUT)))?)
    }

    pub(crate) fn cluster(&self) -> Result<Cluster> {
        Ok(self.service()?.connect()?)
    }
}

/// Leaves out the properties, which may be secret.
impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").field("bootstrap_servers", &self.bootstrap_servers).finish_non_exhaustive()
    }
}
