//! One transactional id from transaction to transaction: how each ends, and what has to happen before the next.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use kafka_protocol::protocol::StrBytes;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::coordinator::{Requests, init_idempotent};
use super::dispatch::Sequences;
use super::markers::{History, MarkerCheck, pending_offsets};
use super::placement::place;
use super::recovery::{Goal, LAST_USABLE_EPOCH, Recovery};
use super::shared::Shared;
use super::transaction::OpenTransaction;
use crate::error::{Error, ErrorKind};
use crate::producer::backend::{CommitError, Deliveries, Health, Producer, Reply};
use crate::record::{ConsumerOffsets, SendRange};
use crate::wire::{Client, Coordinator, ProducerEpoch, TopicId, TransactionVersion};

pub(super) struct ProtocolProducer {
    shared: Arc<Shared>,
    client: Client,
    id: Option<StrBytes>,
    transaction_timeout: Duration,
    /// The producer id and epoch for the next transaction, or why there are none.
    epoch: Result<ProducerEpoch, Health>,
    sequences: Sequences,
    open: Option<OpenTransaction>,
    /// The check of the last transaction's markers, until its result has gone into `history`.
    check: Option<MarkerCheck>,
    history: History,
    needs_recovery: Arc<Notify>,
}

impl ProtocolProducer {
    pub(super) fn new(
        shared: Arc<Shared>,
        id: Option<&str>,
        transaction_timeout: Duration,
        needs_recovery: Arc<Notify>,
    ) -> Self {
        Self {
            client: shared.client.clone(),
            shared,
            id: id.map(|id| id.to_owned().into()),
            transaction_timeout,
            epoch: Err(if id.is_some() { Health::NeedsRecovery } else { Health::NeedsEpoch }),
            sequences: Sequences::default(),
            open: None,
            check: None,
            history: History::default(),
            needs_recovery,
        }
    }

    /// The open transaction, which begins if there is none.
    fn open(&mut self) -> Result<&mut OpenTransaction, Error> {
        let open = match self.open.take() {
            Some(open) => open,
            None => {
                let is_settled = self.check.as_ref().is_none_or(|check| check.result() == Some(true));
                let producer = self.epoch.ok().filter(|_| is_settled);
                let producer =
                    producer.ok_or_else(|| Error::new(ErrorKind::Unavailable, "the producer is not ready"))?;
                self.check = None;
                self.history.confirm_markers();
                OpenTransaction::new(self.client.clone(), self.id.clone(), producer, self.transaction_timeout)
            }
        };
        Ok(self.open.insert(open))
    }

    async fn send_records(&mut self, ranges: &[SendRange]) -> Result<Deliveries, CommitError> {
        let shared = Arc::clone(&self.shared);
        let placed = place(&self.client, ranges, &mut self.client.attempts(shared.operation_timeout)).await?;
        if placed.is_empty() {
            return Ok(Vec::new());
        }
        let mut sequences = std::mem::take(&mut self.sequences);
        let result = self.open()?.send(&shared, &mut sequences, placed).await;
        self.sequences = sequences;
        result
    }

    async fn add_offsets(&mut self, offsets: &ConsumerOffsets) -> Result<(), Error> {
        if offsets.offsets.is_empty() {
            return Ok(());
        }
        let shared = Arc::clone(&self.shared);
        // This transaction's marker would decide an earlier run's pending offsets too. Naming the group has those repaired.
        if self.history.may_have_left_offsets(|| shared.expect_group(&offsets.group))
            && pending_offsets(&self.client, &offsets.group, None).await.unwrap_or(true)
        {
            let message = "the group has pending offsets, which may be from before this instance restarted: run the \
                           transaction again";
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        self.open()?.send_offsets(&shared, offsets).await
    }

    async fn end(&mut self, commit: bool) -> Result<(), Error> {
        let Some(mut open) = self.open.take() else { return Ok(()) };
        let Some(id) = self.id.clone() else {
            self.epoch = self.epoch.ok().filter(|_| !open.needs_new_epoch).ok_or(Health::NeedsEpoch);
            return Ok(());
        };
        if open.version == TransactionVersion::V1
            && !open.is_registered
            && !open.needs_new_epoch
            && open.fatal_error.is_none()
        {
            // The coordinator has refused all that it was asked, so there is nothing to end.
            return Ok(());
        }
        self.epoch = Err(Health::NeedsRecovery);
        self.history.note_end(std::mem::take(&mut open.writes), (!commit).then_some(false));
        let result = match open.fatal_error.clone() {
            Some(error) => Err(error),
            // The coordinator may not know of it, and would take the abort for a fault. Recovery ends it if it does.
            None if open.version == TransactionVersion::V1 && !open.is_registered => Ok(()),
            None => self.send_end(&id, &mut open, commit).await,
        };
        if open.fatal_error.is_some_and(|error| error.kind() == ErrorKind::Fenced) {
            self.epoch = Err(Health::Fenced);
        } else if open.has_late_offsets {
            self.epoch = Err(Health::LateOffsets);
        }
        result
    }

    async fn send_end(&mut self, id: &StrBytes, open: &mut OpenTransaction, commit: bool) -> Result<(), Error> {
        let shared = Arc::clone(&self.shared);
        let requests = Requests { client: &self.client, id };
        let watched = match shared.guards_markers() {
            true => shared.watch.before_end(&requests.coordinator(), self.history.unconfirmed()).await,
            false => None,
        };
        let mut attempts = self.client.attempts(shared.operation_timeout);
        let next = match requests.end(open.producer, commit, open.version, &mut attempts).await {
            Ok(next) => next,
            Err(error) => {
                // Only these errors show that the coordinator has not acted on the request.
                let is_refusal =
                    matches!(error.kind(), ErrorKind::Fenced | ErrorKind::Unauthorized | ErrorKind::Config);
                let is_unknown = commit && (attempts.any_in_doubt || !(is_refusal || attempts.has_expired()));
                let error = open.failed_to(if commit { "commit" } else { "abort" }, error);
                let error = open.note_failure(error, attempts.has_expired());
                if is_unknown {
                    return Err(Error::outcome_unknown(error));
                }
                self.history.note_outcome(false);
                return Err(error);
            }
        };
        self.history.note_outcome(commit);
        // Without a new epoch, a late request would end the next transaction, add to it, or open one that nobody ends.
        let has_new_epoch = open.version == TransactionVersion::V2;
        if has_new_epoch || !(open.needs_new_epoch || attempts.any_unanswered) {
            self.history.hold(next);
            self.epoch = if next.epoch <= LAST_USABLE_EPOCH { Ok(next) } else { Err(Health::NeedsEpoch) };
        }
        if has_new_epoch {
            self.sequences.clear();
        }
        if shared.guards_markers() {
            let writes = Arc::clone(self.history.unconfirmed());
            self.check = Some(shared.watch.check(watched, id, writes, commit, Arc::clone(&self.needs_recovery)));
        }
        Ok(())
    }

    pub(super) async fn run_recovery(&mut self, goal: Goal, timeout: Duration) -> Result<(), Error> {
        let takes_id = goal == Goal::Use;
        let Some(id) = self.id.clone() else {
            (self.open, self.epoch) = (None, Err(Health::NeedsEpoch));
            if takes_id {
                self.epoch = Ok(init_idempotent(&self.client, &mut self.client.attempts(timeout)).await?);
                self.sequences.clear();
            }
            return Ok(());
        };
        let attempts = self.client.attempts(timeout);
        if let Some(open) = self.open.take() {
            self.history.note_end(open.writes, Some(false));
        }
        self.epoch = Err(Health::NeedsRecovery);
        self.sequences.clear();
        if let Some(check) = &self.check
            && check.wait().await
        {
            self.history.confirm_markers();
        }
        self.check = None;
        let requests = Requests { client: &self.client, id: &id };
        let taken = Recovery::new(&self.shared, requests, &mut self.history, attempts, goal, self.transaction_timeout)
            .run()
            .await;
        let action = if takes_id { "initialise" } else { "recover" };
        let taken =
            taken.map_err(|error| error.prefixed(format_args!("producer {:?} could not {action}", id.as_str())))?;
        self.epoch = taken.filter(|_| takes_id).ok_or(Health::NeedsEpoch);
        Ok(())
    }

    async fn describe_topics(&self, group: &str, topics: &[Arc<str>]) -> Result<Vec<(Arc<str>, TopicId)>, Error> {
        let (coordinator, deadline) = (Coordinator::of_group(group), Instant::now() + self.shared.operation_timeout);
        let address = self.client.find_coordinator(&coordinator, deadline).await?;
        let topics = self.client.topics_at(&address, topics, deadline).await?;
        Ok(topics.into_iter().filter_map(|(name, topic)| Some((name, topic.ok()?.id))).collect())
    }
}

impl Producer for ProtocolProducer {
    fn health(&self) -> Health {
        let markers = self.check.as_ref().map_or(Some(true), MarkerCheck::result);
        let has_groups_to_repair = || self.history.may_have_left_offsets_in_any(&self.shared.groups.lock());
        match (self.epoch, markers) {
            _ if self.open.is_some() => Health::NeedsRecovery,
            (Err(health @ (Health::Fenced | Health::LateOffsets)), _) => health,
            (_, Some(false)) => Health::NeedsRecovery,
            _ if has_groups_to_repair() => Health::NeedsRecovery,
            (Err(health), _) => health,
            (Ok(_), Some(true)) => Health::Ready,
            (Ok(_), None) => Health::Settling,
        }
    }

    fn init<'a>(&'a mut self, client_id: &'a str, timeout: Duration) -> Reply<'a, ()> {
        self.client = self.client.with_client_id(client_id);
        Box::pin(self.run_recovery(Goal::Use, timeout))
    }

    fn recover(&mut self) -> Reply<'_, ()> {
        Box::pin(self.run_recovery(Goal::Sweep, self.shared.operation_timeout))
    }

    fn settle(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            if let Some(check) = &self.check {
                check.wait().await;
            }
        })
    }

    fn send<'a>(&'a mut self, ranges: &'a [SendRange]) -> Reply<'a, Deliveries, CommitError> {
        Box::pin(self.send_records(ranges))
    }

    fn send_offsets<'a>(&'a mut self, offsets: &'a ConsumerOffsets) -> Reply<'a, ()> {
        Box::pin(self.add_offsets(offsets))
    }

    fn topic_ids<'a>(&'a mut self, group: &'a str, topics: &'a [Arc<str>]) -> Reply<'a, Vec<(Arc<str>, TopicId)>> {
        Box::pin(self.describe_topics(group, topics))
    }

    fn commit(&mut self) -> Reply<'_, ()> {
        Box::pin(self.end(true))
    }

    fn abort(&mut self) -> Reply<'_, ()> {
        Box::pin(self.end(false))
    }
}
