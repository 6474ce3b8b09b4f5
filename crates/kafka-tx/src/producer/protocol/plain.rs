//! Sends records outside transactions, idempotently. A partition that is in trouble holds up only its own records.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{Instant, timeout_at};

use super::coordinator::init_idempotent;
use super::dispatch::{Dispatcher, Outgoing, Report, Sender};
use super::placement::place;
use super::shared::Shared;
use crate::error::{BoxError, Error, ErrorKind};
use crate::producer::backend::{PlainProducer, Reply};
use crate::producer::shutdown::InFlight;
use crate::record::{BufferedRecord, Delivery, SendRange, TopicPartition};
use crate::wire::{Client, ProduceSettings, TransactionVersion};

/// The most records that wait for an acknowledgement, also if their senders have gone. More senders wait their turn.
const MAX_IN_FLIGHT: usize = 1024;
/// A producer id is given up long before a partition has used up its 32,767 epochs.
const MAX_RESTARTS: i16 = 30_000;

pub(super) struct ProtocolPlainProducer {
    shared: Arc<Shared>,
    client: Client,
    room: Arc<Semaphore>,
    /// To the task that sends. It starts with the first record, and again if it has ended.
    task: Mutex<Option<mpsc::UnboundedSender<(TopicPartition, Waiting)>>>,
}

struct Waiting {
    record: SendRange,
    reply: oneshot::Sender<Result<Delivery, Error>>,
    _room: OwnedSemaphorePermit,
    _in_flight: InFlight,
}

impl Outgoing for Waiting {
    fn record(&self) -> BufferedRecord<'_> {
        self.record.sends.get(self.record.range.start)
    }
}

impl ProtocolPlainProducer {
    pub(super) fn new(shared: Arc<Shared>, client_id: &str) -> Self {
        let client = shared.client.with_client_id(client_id);
        Self { shared, client, room: Arc::new(Semaphore::new(MAX_IN_FLIGHT)), task: Mutex::default() }
    }

    fn submit(&self, mut entry: (TopicPartition, Waiting)) {
        let mut task = self.task.lock();
        if let Some(running) = &*task {
            let Err(mpsc::error::SendError(unsent)) = running.send(entry) else { return };
            entry = unsent;
        }
        let (sender, receiver) = mpsc::unbounded_channel();
        let _ = sender.send(entry);
        tokio::spawn(run(Arc::clone(&self.shared), self.client.clone(), receiver));
        *task = Some(sender);
    }
}

impl PlainProducer for ProtocolPlainProducer {
    fn send(&self, record: SendRange, in_flight: InFlight) -> Reply<'_, Delivery> {
        Box::pin(async move {
            let limit = self.shared.operation_timeout;
            let mut attempts = self.client.attempts(limit);
            let unsent =
                || Error::new(ErrorKind::Unavailable, format!("the record could not be sent within {limit:?}"));
            let room = timeout_at(attempts.deadline, Arc::clone(&self.room).acquire_owned()).await;
            let _room = room.ok().and_then(Result::ok).ok_or_else(unsent)?;
            let placed = place(&self.client, std::slice::from_ref(&record), &mut attempts).await;
            let (partition, _) = placed.map_err(|failure| failure.error)?.pop().ok_or_else(unsent)?;
            let (reply, result) = oneshot::channel();
            self.submit((partition, Waiting { record, reply, _room, _in_flight: in_flight }));
            result.await.unwrap_or_else(|cause| Err(may_be_stored(cause)))
        })
    }
}

/// There is no abort to take such a record back.
fn may_be_stored(cause: impl Into<BoxError>) -> Error {
    Error::caused_by(ErrorKind::OutcomeUnknown, "the record may or may not have been stored", cause)
}

async fn run(shared: Arc<Shared>, client: Client, mut incoming: mpsc::UnboundedReceiver<(TopicPartition, Waiting)>) {
    let producer = match init_idempotent(&client, &mut client.attempts(shared.operation_timeout)).await {
        Ok(producer) => producer,
        Err(error) => {
            incoming.close();
            while let Some((_, waiting)) = incoming.recv().await {
                let _ = waiting.reply.send(Err(error.clone()));
            }
            return;
        }
    };
    let ProduceSettings { linger, delivery_timeout, .. } = client.settings().produce;
    let limits = Arc::clone(&shared.limits);
    let sender =
        Sender { client, limits, producer, transactional_id: None, version: TransactionVersion::V1, delivery_timeout };
    let mut dispatcher = Dispatcher::new(sender, Default::default());
    let mut arrived = Vec::new();
    loop {
        tokio::select! {
            // All that have arrived are queued before the next request is made, so that they share it.
            biased;
            1.. = incoming.recv_many(&mut arrived, MAX_IN_FLIGHT) => {
                let not_before = Instant::now() + linger;
                arrived.drain(..).for_each(|(partition, waiting)| dispatcher.push(partition, vec![waiting], not_before));
            }
            reports = dispatcher.next_reports(), if !dispatcher.is_empty() => {
                let has_failures = reports.iter().any(|report| matches!(report, Report::Failed { .. }));
                reports.into_iter().for_each(answer);
                if has_failures && dispatcher.sequences.values().any(|sequence| sequence.restarts > MAX_RESTARTS) {
                    incoming.close();
                }
            }
            else => return,
        }
    }
}

fn answer(report: Report<Waiting>) {
    match report {
        Report::Stored { partition, base_offset, records } => {
            for (index, waiting) in (0..).zip(records) {
                let _ = waiting.reply.send(Ok(Delivery::in_batch(partition.partition(), base_offset, index)));
            }
        }
        Report::Failed { records, error, may_be_stored: is_in_doubt } => {
            let error = if is_in_doubt { may_be_stored(error) } else { error };
            records.into_iter().for_each(|waiting| _ = waiting.reply.send(Err(error.clone())));
        }
    }
}
