//! Moves the offsets of stopped groups, in one transaction.
//!
//! A coordinator accepts a TxnOffsetCommit that names no member even while the group has members. So the groups are
//! checked here, and last of all after the offsets have been added. From then on a member that joins is not told its
//! offsets until the transaction has ended (KIP-447), and one that joined earlier shows in that check.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use tokio::time::{Instant, sleep};

use super::Topic;
use super::cluster::Cluster;
use crate::config::check_name;
use crate::error::{Error, ErrorKind};
use crate::listener::cluster::start_offsets::offset_metadata::OffsetMetadata;
use crate::producer::{Pool, Session};
use crate::record::{ConsumerOffsets, EncodedRecord, GroupOffset, Position, Sends, TopicPartition};
use crate::wire::{TopicId, has_code};

/// Enough for a dead letter that is too large to be sent again compressed, and for a leader or coordinator that moves.
const MAX_RETRIES: u32 = 3;
const PENDING_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Where a group stands in one partition.
#[derive(Debug, Clone)]
pub struct CommittedOffset {
    pub group: String,
    pub partition: TopicPartition,
    /// `None` if the group has no offset, or only one for an earlier topic of the same name.
    pub offset: Option<i64>,
    /// A listener has found the offset past the end of the log, and does not use it however long the log has grown.
    pub was_past_the_end: bool,
    stored: Option<GroupOffset>,
    /// The metadata to commit with a new offset.
    next_metadata: Option<Arc<str>>,
}

/// A new offset, to be committed only if the group still stands where it did.
#[derive(Debug, Clone)]
pub struct OffsetMove {
    pub from: CommittedOffset,
    pub to: i64,
}

impl OffsetMove {
    /// False if the group has this very offset, and its metadata needs no change either.
    pub fn is_change(&self) -> bool {
        let is_same = |it: &GroupOffset| it.position.offset == self.to && it.metadata == self.from.next_metadata;
        !self.from.stored.as_ref().is_some_and(is_same)
    }
}

impl Cluster {
    /// Fails if `group` has members.
    pub fn ensure_stopped(&self, group: &str) -> Result<(), Error> {
        check_name("group", group)?;
        if self.inspector.admin.groups(&[group.to_owned()]).remove(0)?.has_members {
            return Err(Error::config(format!(
                "the group {group:?} has members, so nothing was changed: stop its instances first. One that was killed, \
                 or is a static member, leaves only when its session times out"
            )));
        }
        Ok(())
    }

    /// Where `group` stands in each partition of `topics`.
    pub fn committed_offsets(&self, group: &str, topics: &[Topic]) -> Result<Vec<CommittedOffset>, Error> {
        let names = Vec::from_iter(topics.iter().map(|topic| &*topic.name));
        let (cluster_id, mut all) = (self.id()?, self.inspector.admin.stored_offsets(group, &names, false)?);
        let mut offsets = Vec::new();
        for (id, partition) in topics.iter().flat_map(|topic| topic.partitions.iter().map(|it| (TopicId(topic.id), it)))
        {
            let stored = all.remove(&partition.name);
            let text = stored.as_ref().and_then(|stored| stored.metadata.clone());
            let ours = text.as_deref().and_then(OffsetMetadata::parse);
            let is_usable = !ours.as_ref().is_some_and(|ours| ours.is_of_deleted_topic(&cluster_id, id));
            offsets.push(CommittedOffset {
                group: group.to_owned(),
                partition: partition.name.clone(),
                offset: stored.as_ref().filter(|_| is_usable).map(|stored| stored.position.offset),
                was_past_the_end: is_usable && ours.as_ref().is_some_and(|ours| ours.is_past_the_end),
                // Parsing drops the fields that are about the record at the old offset. Another client's text is kept.
                next_metadata: ours.map(|ours| ours.for_chosen_offset(&cluster_id, id).to_string().into()).or(text),
                stored,
            });
        }
        Ok(offsets)
    }

    /// Commits `moves` and `letter` together, unless a group has members or has moved meanwhile. It blocks.
    ///
    /// `before_commit` runs while no member can start in those partitions, and its error aborts the transaction. The
    /// error is of the kind `Refused` if the letter's topic does not take it.
    pub async fn move_offsets<E: From<Error>>(
        &self,
        transactional_id: &str,
        moves: &[OffsetMove],
        letter: Option<&EncodedRecord>,
        before_commit: impl AsyncFnOnce() -> Result<(), E>,
    ) -> Result<(), E> {
        check_name("transactional id", transactional_id)?;
        let mut by_group = BTreeMap::<_, Vec<_>>::new();
        moves.iter().for_each(|it| by_group.entry(&*it.from.group).or_default().push(it));
        let mut retries = 0;
        loop {
            // Taking the id ends the transaction of a run that was killed, and fences one that is still going.
            let pool = Pool::with_one_id(Arc::clone(&self.service.context), transactional_id);
            let mut lease = pool.lease(self.service.settings().operation_timeout).await?;
            for (group, moves) in &by_group {
                self.await_stable(group, moves).await?;
            }
            let mut session = lease.begin();
            let prepared = match self.stage(&mut session, &by_group, letter).await {
                Err(error) if error.kind() == ErrorKind::Unavailable && retries < MAX_RETRIES => {
                    retries += 1;
                    let _ = session.abort(None).await;
                    lease.settle_or_recover().await;
                    continue;
                }
                Err(error) => Err(error.into()),
                Ok(()) => before_commit().await,
            };
            let result = match prepared {
                Ok(()) => session.commit(None).await.map_err(E::from),
                Err(error) => {
                    // If the abort does not get through, the next run or the transaction's time-out ends it.
                    let _ = session.abort(None).await;
                    Err(error)
                }
            };
            // The lease goes back to no pool, so nothing else would repair the transaction's markers.
            lease.settle_or_recover().await;
            return result;
        }
    }

    async fn stage(
        &self,
        session: &mut Session<'_>,
        by_group: &BTreeMap<&str, Vec<&OffsetMove>>,
        letter: Option<&EncodedRecord>,
    ) -> Result<(), Error> {
        if let Some(letter) = letter {
            let mut sends = Sends::default();
            letter.with_new_record(|draft| sends.push(draft))?;
            session.send(&sends.into_range()).await?;
        }
        for (&group, moves) in by_group {
            let offset = |OffsetMove { from, to }: &&OffsetMove| {
                let offset =
                    GroupOffset { position: Position::without_epoch(*to), metadata: from.next_metadata.clone() };
                (from.partition.clone(), offset)
            };
            let offsets = moves.iter().map(offset).collect();
            session.send_offsets(&ConsumerOffsets { offsets, ..ConsumerOffsets::for_group(group) }).await?;
        }
        for (group, moves) in by_group {
            // In this order, a member that commits and then leaves shows in one check or the other.
            self.ensure_stopped(group)?;
            self.ensure_unmoved(group, moves, false)?;
        }
        Ok(())
    }

    /// Waits for the transaction that a dead member may have left open, since that could still commit other offsets.
    async fn await_stable(&self, group: &str, moves: &[&OffsetMove]) -> Result<(), Error> {
        let deadline = Instant::now() + self.service.settings().connect_timeout;
        loop {
            match self.ensure_unmoved(group, moves, true) {
                Err(error) if is_pending(&error) && Instant::now() < deadline => sleep(PENDING_POLL_INTERVAL).await,
                Err(error) if is_pending(&error) => {
                    let message = format!(
                        "an open transaction holds offsets of the group {group:?}, so nothing was changed: wait for its \
                         time-out, or end it with `kafka-tx stuck` and `kafka-tx fence`"
                    );
                    return Err(Error::new(ErrorKind::Unavailable, message));
                }
                result => return result,
            }
        }
    }

    fn ensure_unmoved(&self, group: &str, moves: &[&OffsetMove], stable: bool) -> Result<(), Error> {
        let topics = Vec::from_iter(moves.iter().map(|it| it.from.partition.topic()));
        let now = self.inspector.admin.stored_offsets(group, &topics, stable)?;
        let offset = |stored: Option<&GroupOffset>| stored.map(|stored| stored.position.offset);
        let mut before = moves.iter().map(|it| &it.from);
        match before.find(|before| offset(now.get(&before.partition)) != offset(before.stored.as_ref())) {
            Some(CommittedOffset { partition, .. }) => Err(Error::new(
                ErrorKind::Conflict,
                format!(
                    "the group {group:?} has moved in {partition} meanwhile, so nothing was changed: run this again"
                ),
            )),
            None => Ok(()),
        }
    }
}

fn is_pending(error: &Error) -> bool {
    has_code(error, Code::UnstableOffsetCommit)
}
