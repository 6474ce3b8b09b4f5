//! The flags and the checks that `seek` and `skip` share.

use std::time::Duration;

use anyhow::Result;
use kafka_tx::operator::{Cluster, GroupProgress, OffsetMove, Topic};
use kafka_tx::{EncodedRecord, ErrorKind};

use crate::confirmation::Confirmation;
use crate::exit::{Exit, full_message, usage};
use crate::globals::Globals;

#[derive(Debug, clap::Args)]
pub(super) struct GroupFlags {
    /// The group, which must have no members [default: the service's]
    #[arg(long)]
    group: Option<String>,
    /// Say what would change, and change nothing
    #[arg(long)]
    pub(super) dry_run: bool,
    /// One that no service uses [default: <GROUP>-seek]
    #[arg(long, value_name = "ID")]
    transactional_id: Option<String>,
    #[command(flatten)]
    pub(super) confirmation: Confirmation,
}

/// A group that had no members when the command began.
pub(super) struct StoppedGroup {
    pub(super) name: String,
    pub(super) cluster: Cluster,
    pub(super) brokers: String,
    pub(super) progress: GroupProgress,
    /// Every run for this group uses the same one, so that a run ends the transaction of one that was killed.
    transactional_id: String,
    /// How long each answer of the database may take.
    pub(super) timeout: Duration,
}

impl StoppedGroup {
    pub(super) fn open(flags: &GroupFlags, globals: &Globals) -> Result<Self> {
        let service = globals.connection.service_for_commits()?;
        let name = flags.group.as_deref().or(service.group()).ok_or_else(|| usage("name a group: --group GROUP"))?;
        let cluster = service.connect()?;
        cluster.ensure_stopped(name)?;
        Ok(Self {
            name: name.to_owned(),
            brokers: service.bootstrap_servers().to_owned(),
            progress: cluster.progress(name)?,
            transactional_id: flags.transactional_id.clone().unwrap_or_else(|| format!("{name}-seek")),
            timeout: globals.connection.timeout,
            cluster,
        })
    }

    /// Describes a topic in which this group is to get an offset, with only `partition` if that is given.
    pub(super) fn topic(&self, name: &str, partition: Option<i32>) -> Result<Topic> {
        // An offset in the main group would move nothing, and a listener does not start if both groups have one.
        if !self.progress.failure_topics.contains(name)
            && let Some(other) = self.progress.reads.iter().find(|it| it.topic == name && it.group != self.name)
        {
            return Err(usage(format!("{name:?} is read in a group of its own: pass --group {:?}", other.group)));
        }
        let mut topic = self.cluster.topic(name)?;
        let last = topic.partitions.len().saturating_sub(1);
        topic.partitions.retain(|it| partition.is_none_or(|partition| partition == it.name.partition()));
        match partition.filter(|_| topic.partitions.is_empty()) {
            Some(partition) => Err(usage(format!("{name:?} has no partition {partition}: give one from 0 to {last}"))),
            None => Ok(topic),
        }
    }

    /// As [`Cluster::move_offsets`], with advice for the errors that need it.
    pub(super) async fn commit(
        &self,
        moves: &[OffsetMove],
        letter: Option<&EncodedRecord>,
        before_commit: impl AsyncFnOnce() -> Result<()>,
    ) -> Result<()> {
        let result = self.cluster.move_offsets(&self.transactional_id, moves, letter, before_commit).await;
        result.map_err(|error| match error.downcast_ref().map(kafka_tx::Error::kind) {
            Some(ErrorKind::OutcomeUnknown) => Exit::Failed.because(format!(
                "{}. All of it has committed or none has, and it is safe to run again",
                full_message(&error)
            )),
            Some(ErrorKind::Fenced) => Exit::Failed.because(format!(
                "another seek or skip has taken the transactional id {:?}, so this one moved no offset",
                self.transactional_id
            )),
            _ => error,
        })
    }
}
