//! `kafka-tx doctor`.

mod brokers;
mod findings;
mod groups;
mod topics;

use std::collections::BTreeSet;

use anyhow::Result;
use kafka_tx::operator::{Cluster, Service};
use kafka_tx::{ErrorKind, Resource};
use kafka_tx_sqlx::{Backend, Database};

use self::findings::Findings;
use crate::database::{DatabaseJob, DatabaseUrl};
use crate::exit::{Exit, full_message};
use crate::globals::Globals;

const EXAMPLES: &str = "\
Examples:
  kafka-tx doctor                             Beside the service's application.yml
  kafka-tx doctor orders --writes invoices    Also orders, orders-dlt and invoices
  kafka-tx doctor --group billing --strict    The topics where billing has offsets";

/// Check the service's settings against the cluster
///
/// It changes nothing, and does not disturb a running service. Exits with 1 if it finds a problem.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Doctor {
    /// Topics that the service reads [default: those where its group has offsets]
    #[arg(value_name = "TOPIC")]
    reads: Vec<String>,
    /// A topic that it writes; can be repeated
    #[arg(long, value_name = "TOPIC")]
    writes: Vec<String>,
    /// Its consumer group [default: the service's]
    #[arg(long)]
    group: Option<String>,
    /// What its dead-letter topics add to a name; empty if it has none
    #[arg(long, value_name = "SUFFIX", default_value = "-dlt", allow_hyphen_values = true)]
    dlt_suffix: String,
    /// Exit with 1 for a warning too
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    database: DatabaseUrl,
}

impl Doctor {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        let service = globals.connection.service()?;
        let mut findings = Findings::default();
        for warning in service.warnings() {
            findings.warning("settings", warning, "correct or remove it; `kafka-tx config` shows what is in force");
        }
        check_prefix(&service, &mut findings)?;
        match service.check_producers().and_then(|()| service.connect()) {
            Ok(cluster) => {
                findings.ok("connection", format!("{} answers, and lets this client in", service.bootstrap_servers()));
                if let Err(error) = self.check_cluster(&service, &cluster, &mut findings) {
                    findings.problem(
                        "cluster",
                        full_message(&error),
                        "mend that and run this again, since some checks were left out",
                    );
                }
            }
            Err(error) if error.kind() == ErrorKind::Config => return Err(error.into()),
            Err(error) => findings.failure("connection", &error),
        }
        if self.database.is_given() {
            match self.database.run(globals.connection.timeout, CheckTables).await {
                Ok(name) => findings.ok("database", format!("{name} has kafka-tx's tables, in this release's version")),
                Err(error) => findings.problem(
                    "database",
                    full_message(&error),
                    "check the URL, and that the service has migrated it",
                ),
            }
        }
        globals.output.print(&findings)?;
        Ok(Exit::attention_if(findings.problems > 0 || self.strict && findings.warnings > 0))
    }

    fn check_cluster(&self, service: &Service, cluster: &Cluster, findings: &mut Findings) -> Result<()> {
        brokers::check(service, cluster, findings)?;
        let group = self.group.as_deref().or(service.group());
        let progress =
            group.map(|group| groups::check_offsets(cluster, group, findings)).transpose()?.unwrap_or_default();
        // A listener that reads dead letters has nowhere further to put them, and a retry topic has its main topic's.
        let is_input = |topic: &&str| !self.is_dlt(topic) && !progress.failure_topics.contains(*topic);
        let reads: BTreeSet<_> = match &self.reads[..] {
            [] => progress.offsets.keys().map(|name| name.topic()).filter(is_input).collect(),
            named => named.iter().map(String::as_str).collect(),
        };
        if reads.is_empty() && self.writes.is_empty() {
            findings.skipped("topics", "none is known", "name them: kafka-tx doctor TOPIC... --writes TOPIC");
        }
        for topic in reads {
            topics::check_input(service, cluster, topic, &self.dlt_suffix, findings)?;
            if let Some(group) = group {
                groups::check_retry_groups(cluster, group, topic, findings);
            }
        }
        for topic in &self.writes {
            topics::check_named(cluster, topic, findings);
        }
        Ok(())
    }

    fn is_dlt(&self, topic: &str) -> bool {
        !self.dlt_suffix.is_empty() && topic.ends_with(&self.dlt_suffix)
    }
}

fn check_prefix(service: &Service, findings: &mut Findings) -> Result<()> {
    let Some(prefix) = service.prefix() else {
        let fix = "set kafka-tx.unique-prefix to the service's name, or run this beside the service's files";
        findings.warning("prefix", "no transaction id prefix is set, so nothing would be exactly once", fix);
        return Ok(());
    };
    if service.has_unique_prefix() {
        findings.ok("prefix", format!("each instance makes its own, which an ACL for the prefix {prefix:?} covers"));
        return Ok(());
    }
    for warning in service.shared_prefix_warnings() {
        findings.warning("prefix", warning, "set kafka-tx.unique-prefix=true, unless only one instance ever runs");
    }
    let fix = "end it with a separator, such as '-'";
    if !service.has_exclusive_ids(prefix)? {
        findings.problem("prefix", format!("{prefix:?} ends in a digit, and its ids can be another instance's"), fix);
    } else if prefix.ends_with(|it: char| it.is_ascii_digit()) {
        findings.warning("prefix", format!("{prefix:?} ends in a digit, so a larger pool would overlap others"), fix);
    } else if service.shared_prefix_warnings().is_empty() {
        let message =
            format!("{prefix:?}, which has to be this instance's alone; if it is not, set kafka-tx.unique-prefix");
        findings.ok("prefix", message);
    }
    Ok(())
}

struct CheckTables;

impl DatabaseJob for CheckTables {
    type Output = String;

    async fn run<DB: Backend>(self, database: Database<DB>) -> Result<String> {
        Ok(database.outbox().await.map(|_| database.name().into())?)
    }
}
