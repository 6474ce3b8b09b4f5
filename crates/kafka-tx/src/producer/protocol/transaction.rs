//! One open transaction: what it has sent, and what has become of that.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use tokio::time::Instant;

use super::coordinator::Requests;
use super::dispatch::{Dispatcher, Report, Sender, Sequences};
use super::markers::Writes;
use super::placement::Placed;
use super::shared::Shared;
use crate::error::{Error, ErrorKind};
use crate::producer::backend::{CommitError, Deliveries};
use crate::record::{ConsumerOffsets, Delivery, TopicPartition};
use crate::wire::{Attempts, Client, ProducerEpoch, TransactionVersion, has_code, is_about_topic};

pub(super) type PlacedRecords<'a> = Vec<(TopicPartition, Vec<Placed<'a>>)>;

pub(super) struct OpenTransaction {
    client: Client,
    /// `None` for a producer without transactions, whose sends only share this until its `commit`.
    id: Option<StrBytes>,
    pub(super) producer: ProducerEpoch,
    /// It cannot change within a transaction.
    pub(super) version: TransactionVersion,
    pub(super) began: Instant,
    /// After this long, the broker aborts it.
    timeout: Duration,
    /// The partitions and groups that need a marker.
    pub(super) writes: Writes,
    /// The coordinator has said that it knows of the transaction.
    pub(super) is_registered: bool,
    /// A request may still arrive or may have been carried out, or sequence numbers may differ from a leader's. Only a new
    /// epoch keeps that from harming the next transaction.
    pub(super) needs_new_epoch: bool,
    pub(super) has_late_offsets: bool,
    /// Set once Kafka has let a whole time-out pass, or has fenced the producer. Asking it to abort would be in vain.
    pub(super) fatal_error: Option<Error>,
}

impl OpenTransaction {
    pub(super) fn new(client: Client, id: Option<StrBytes>, producer: ProducerEpoch, timeout: Duration) -> Self {
        let version = if id.is_some() { client.features().transaction_version } else { TransactionVersion::V1 };
        Self {
            client,
            id,
            producer,
            version,
            began: Instant::now(),
            timeout,
            writes: Writes::default(),
            is_registered: false,
            needs_new_epoch: false,
            has_late_offsets: false,
            fatal_error: None,
        }
    }

    pub(super) async fn send(
        &mut self,
        shared: &Shared,
        sequences: &mut Sequences,
        placed: PlacedRecords<'_>,
    ) -> Result<Deliveries, CommitError> {
        self.register_partitions(shared, &placed).await?;
        let sender = Sender {
            client: self.client.clone(),
            limits: Arc::clone(&shared.limits),
            producer: self.producer,
            transactional_id: self.id.clone(),
            version: self.version,
            delivery_timeout: self.client.settings().produce.delivery_timeout.min(shared.operation_timeout),
        };
        let (mut dispatcher, now) = (Dispatcher::new(sender, std::mem::take(sequences)), Instant::now());
        for (partition, records) in placed {
            self.writes.partitions.entry(partition.clone()).or_default();
            dispatcher.push(partition, records, now);
        }
        let (mut deliveries, mut failure) = (Vec::new(), None);
        while failure.is_none() && !dispatcher.is_empty() {
            failure = self.read_reports(dispatcher.next_reports().await, &mut deliveries);
        }
        self.read_reports(dispatcher.stop().await, &mut deliveries);
        self.needs_new_epoch |= dispatcher.any_unanswered || failure.is_some();
        let has_timed_out = dispatcher.has_timed_out;
        *sequences = dispatcher.sequences;
        match failure {
            None => Ok(deliveries),
            Some(mut failure) => {
                if failure.error.kind() == ErrorKind::Fenced {
                    failure.error = self.failed_to("send", failure.error);
                }
                Err(CommitError { error: self.note_failure(failure.error, has_timed_out), ..failure })
            }
        }
    }

    /// Returns the first failure.
    fn read_reports(&mut self, reports: Vec<Report<Placed<'_>>>, deliveries: &mut Deliveries) -> Option<CommitError> {
        let mut failure = None;
        for report in reports {
            match report {
                Report::Stored { partition, base_offset, records } => {
                    let awaited = (0..).zip(&records).filter(|(_, record)| record.has_receipt);
                    let delivery = |at| Delivery::in_batch(partition.partition(), base_offset, at);
                    deliveries.extend(awaited.map(|(at, record)| (record.index as usize, delivery(at))));
                    self.writes.note_stored(&partition, base_offset);
                    self.is_registered = true;
                }
                Report::Failed { records, error, .. } => {
                    let is_to_blame = error.kind() == ErrorKind::Refused || is_about_topic(&error);
                    let failed_send_index = records.first().filter(|_| is_to_blame).map(|record| record.index as usize);
                    failure.get_or_insert(CommitError { error, failed_send_index });
                }
            }
        }
        failure
    }

    /// Under version 2 each leader registers its own partitions. But the coordinator takes one registration at a time, and a
    /// leader that is turned away waits 20 ms. So with several leaders it is quicker to register them all first.
    async fn register_partitions(&mut self, shared: &Shared, placed: &PlacedRecords<'_>) -> Result<(), CommitError> {
        let Some(id) = &self.id else { return Ok(()) };
        let new = placed.iter().map(|(partition, _)| partition).filter(|it| !self.writes.partitions.contains_key(it));
        let new: Vec<_> = new.collect();
        if new.is_empty() || (self.version == TransactionVersion::V2 && !self.has_several_leaders(&new)) {
            return Ok(());
        }
        let mut attempts = self.client.attempts(shared.operation_timeout);
        let result = Requests { client: &self.client, id }.add_partitions(self.producer, &new, &mut attempts).await;
        self.note_registration(result, &attempts, "add partitions to its transaction").map_err(|error| {
            let refused = placed.iter().filter(|(partition, _)| error.topic() == Some(partition.topic()));
            let failed_send_index = refused.flat_map(|(_, records)| records.first()).map(|it| it.index as usize).min();
            if let Some(topic) = error.topic() {
                self.client.forget_topic(topic);
            }
            CommitError { error, failed_send_index }
        })
    }

    fn has_several_leaders(&self, sorted: &[&TopicPartition]) -> bool {
        let mut leaders = HashSet::default();
        sorted.chunk_by(|a, b| a.topic() == b.topic()).any(|partitions| {
            let topic = self.client.cached_topic(partitions[0].topic());
            let mut known = partitions.iter().filter_map(|it| topic.as_ref()?.leader(it.partition()));
            known.any(|leader| !leaders.contains(leader) && leaders.insert(leader.clone()) && leaders.len() > 1)
        })
    }

    pub(super) async fn send_offsets(&mut self, shared: &Shared, offsets: &ConsumerOffsets) -> Result<(), Error> {
        let Some(id) = self.id.clone() else { return Err(Error::config("offsets can be sent only in a transaction")) };
        if self.has_late_offsets {
            let message = "earlier offsets of this transaction had to be sent twice, and the first copy could still \
                           overwrite these: run the transaction again";
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        let client = self.client.clone();
        let requests = Requests { client: &client, id: &id };
        let action = format!("add the offsets of group {:?}", offsets.group);
        let mut attempts = client.attempts(shared.operation_timeout);
        if self.version == TransactionVersion::V1 && !self.writes.groups.contains_key(&offsets.group) {
            let result = requests.add_group(self.producer, &offsets.group, &mut attempts).await;
            self.note_registration(result, &attempts, &action)?;
            attempts.any_unanswered = false;
        }
        self.writes.note_offsets(offsets);
        let result = requests.commit_offsets(self.producer, offsets, self.version, &mut attempts).await;
        self.has_late_offsets = attempts.any_unanswered;
        self.note_registration(result, &attempts, &action)
    }

    /// For a request that registers something with the coordinator, itself or through another broker.
    fn note_registration(&mut self, result: Result<(), Error>, attempts: &Attempts, action: &str) -> Result<(), Error> {
        self.is_registered |= result.is_ok();
        self.needs_new_epoch |= attempts.any_unanswered || (attempts.any_in_doubt && result.is_err());
        result.map_err(|error| self.note_failure(self.failed_to(action, error), attempts.has_expired()))
    }

    pub(super) fn failed_to(&self, action: &str, error: Error) -> Error {
        error.prefixed(format_args!("producer {:?} could not {action}", self.id.as_deref().unwrap_or_default()))
    }

    /// Tells a time-out from the fence that it looks like, and remembers an error that leaves nothing to be done.
    pub(super) fn note_failure(&mut self, error: Error, has_timed_out: bool) -> Error {
        let limit = self.timeout;
        let error = if error.kind() == ErrorKind::Fenced && self.began.elapsed() >= limit {
            let message = format!("the broker aborted the transaction after its `transaction_timeout` of {limit:?}");
            Error::new(ErrorKind::TimedOut, message)
        } else {
            error
        };
        // A static member's fence is about the consumer, and leaves the transaction open.
        let is_consumers = has_code(&error, ResponseError::FencedInstanceId);
        if has_timed_out || (matches!(error.kind(), ErrorKind::Fenced | ErrorKind::TimedOut) && !is_consumers) {
            self.fatal_error = Some(error.clone());
        }
        error
    }
}
