//! `kafka-tx fence`.

use std::fmt;

use anyhow::Result;
use kafka_tx::ErrorKind;
use kafka_tx::operator::{Service, UsedIds};
use serde::Serialize;

use crate::confirmation::Confirmation;
use crate::exit::{Exit, usage};
use crate::globals::Globals;
use crate::output::{self, count, safe};

const EXAMPLES: &str = "\
Examples:
  kafka-tx fence billing-pod-3-                   Its ids billing-pod-3-0, billing-pod-3-1 and so on
  kafka-tx fence billing-5f0c9a1e7b3d2468-        One instance of a service with unique prefixes
  kafka-tx fence --id tx-41 --id tx-42 --yes      Exactly these ids, without asking";

/// End the open transactions of a dead instance
///
/// Each is aborted, unless its commit had begun, and its readers go on at once. An instance that turns out to be alive
/// has to do its uncommitted work again.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Fence {
    /// The instance's whole transaction id prefix, with its random part if it has one
    #[arg(required_unless_present = "ids", conflicts_with = "ids")]
    prefix: Option<String>,
    /// The size of its pool [default: the service's; or 256 if the prefix ends in a separator, and 8 otherwise]
    #[arg(long, value_name = "N", conflicts_with = "ids")]
    max_cache: Option<usize>,
    /// A whole transactional id, in place of a prefix; can be repeated
    #[arg(long = "id", value_name = "ID")]
    ids: Vec<String>,
    /// A group whose offsets may have lost a marker of these ids; can be repeated
    #[arg(long = "group", value_name = "GROUP")]
    groups: Vec<String>,
    #[command(flatten)]
    confirmation: Confirmation,
}

#[derive(Default, Serialize)]
struct FenceReport {
    fenced: Vec<String>,
    /// Those of `fenced` that had a transaction open.
    ended: Vec<String>,
    failed: Vec<FenceFailure>,
}

#[derive(Serialize)]
struct FenceFailure {
    id: String,
    error: String,
    #[serde(skip)]
    kind: ErrorKind,
}

impl Fence {
    pub(crate) fn run(mut self, globals: &Globals) -> Result<Exit> {
        let mut builder = globals.connection.builder()?;
        if let Some(size) = self.max_cache {
            builder = builder.max_cache(size);
        }
        let service = Service::new(builder)?;
        self.groups.iter().for_each(|group| service.expect_group(group));
        self.ids.sort();
        self.ids.dedup();
        let ids = match &self.prefix {
            Some(prefix) => pool_ids(&service, prefix)?,
            None => service.check_producers().map(|()| self.ids.clone())?,
        };
        let plan = format!(
            "This aborts what is open under {} on {}:\n  {}\nMake sure that their instance is dead.",
            count(ids.len(), "transactional id"),
            safe(service.bootstrap_servers()),
            safe(ids.join(", ")),
        );
        self.confirmation.require(plan, "Fence them?")?;

        let mut report = FenceReport::default();
        for (id, result) in ids.iter().cloned().zip(service.fence(&ids)) {
            match result {
                Ok(was_open) => {
                    report.ended.extend(was_open.then(|| id.clone()));
                    report.fenced.push(id);
                }
                Err(error) => report.failed.push(FenceFailure { id, error: format!("{error:#}"), kind: error.kind() }),
            }
        }
        globals.output.print(&report)?;
        Ok(match &report.failed[..] {
            [] => Exit::Done,
            failed if failed.iter().all(|it| it.kind == ErrorKind::Config) => Exit::Usage,
            _ => Exit::Failed,
        })
    }
}

/// The transactional ids that an instance with this prefix has used.
fn pool_ids(service: &Service, prefix: &str) -> Result<Vec<String>> {
    if !service.has_exclusive_ids(prefix)? {
        return Err(usage(format!(
            "{prefix:?} ends in a digit, so with a pool of this size its ids can be another instance's: \
             \"{prefix}10\" is also \"{prefix}1\" and 0. Name each id that you are sure of with --id"
        )));
    }
    if prefix.ends_with(|it: char| it.is_ascii_digit()) {
        output::warning("the prefix ends in a digit: these ids are its own only if no instance has more producers");
    }
    service.check_producers()?;
    let UsedIds { in_pool, beyond_pool, unique_instances } = service.used_ids(prefix)?;
    if unique_instances > 0 {
        // A coordinator cannot tell a live producer from a dead one, so there is no safe way to pick among them.
        let message = format!(
            "{prefix:?} is the name of a service with unique prefixes. The ids of its {} are left alone, since some may be \
             running. Give one instance's whole prefix, which `kafka-tx stuck` shows and the instance logs as it connects",
            count(unique_instances, "instance")
        );
        if in_pool.is_empty() {
            return Err(usage(message));
        }
        output::warning(&message);
    }
    if !beyond_pool.is_empty() {
        output::warning(&format!(
            "these ids are left alone, as their numbers are too high for the pool: {}. If they are this instance's, give \
             its pool's size with --max-cache, or name each with --id",
            beyond_pool.join(", ")
        ));
    }
    if in_pool.is_empty() {
        return Err(usage(format!(
            "no transactional id is {prefix:?} followed by a place in the pool: give the whole prefix, which is an id that \
             `kafka-tx stuck` shows without its last number, or name each id with --id. Ids for which this client has no \
             ACL are not listed"
        )));
    }
    Ok(in_pool)
}

impl fmt::Display for FenceReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for FenceFailure { id, error, .. } in &self.failed {
            writeln!(f, "Not fenced: {}: {}", safe(id), safe(error))?;
        }
        for id in &self.ended {
            writeln!(f, "Ended the open transaction of {}.", safe(id))?;
        }
        if self.fenced.is_empty() {
            return Ok(());
        }
        let ended = if self.ended.is_empty() { ", and none had a transaction open" } else { "" };
        writeln!(
            f,
            "Fenced {}{ended}. `kafka-tx stuck` shows whether readers still wait.",
            count(self.fenced.len(), "id")
        )
    }
}
