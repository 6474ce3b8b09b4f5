//! Commits letters together with their entries in the ledger.
//!
//! All replays and dismissals of a topic share one `transactional.id`. Initialising a producer with it ends any
//! transaction that the last run left open, and fences one that still runs (KIP-98). So a ledger that is read afterwards
//! stays accurate for as long as that producer can commit.

use anyhow::{Result, ensure};
use kafka_tx::operator::{Cluster, ConfigOf, Service, Topic};
use kafka_tx::{EncodedRecord, Error, ErrorKind, OutboxPublisher, Publication};

use super::ledger::{LetterState, MARK_KEY, ReplayLedger};
use super::positions::Position;
use crate::exit::usage;

/// Enough retries for a batch to be compressed and then split until its topic accepts it. After these, the command
/// fails.
const MAX_RETRIES: u32 = 6;

pub(super) struct Sender<'a> {
    service: &'a Service,
    cluster: &'a Cluster,
    letters: Topic,
    /// The producer, and the ledger as read after it had fenced the others. A failure drops both, since a new producer
    /// has to read the ledger again.
    active: Option<(OutboxPublisher, ReplayLedger)>,
    /// How many letters have been replayed or dismissed.
    pub(super) committed: u64,
    pub(super) refused: u64,
}

impl<'a> Sender<'a> {
    pub(super) fn new(service: &'a Service, cluster: &'a Cluster, letters: Topic) -> Self {
        Self { service, cluster, letters, active: None, committed: 0, refused: 0 }
    }

    /// The ledger is read only after fencing, or another replay could still add to it.
    async fn fence_and_read_ledger(&self) -> Result<(OutboxPublisher, ReplayLedger)> {
        let name = ReplayLedger::empty(&self.letters).name;
        let publisher = self.service.publisher(&name, MARK_KEY, &self.letters.name).await?;
        let config = self.cluster.config(ConfigOf::Topic(&name)).unwrap_or_default();
        if config.get("cleanup.policy").is_some_and(|policy| policy != "compact") {
            return Err(usage(format!("{name:?} would forget what was replayed: set its cleanup.policy to compact")));
        }
        let ledger = ReplayLedger::read(self.cluster, &self.letters)?;
        // The publisher has read up to the high watermark, and every transaction ends with its mark.
        ensure!(ledger.mark >= publisher.mark(), "{name:?} could not be read to its end");
        Ok((publisher, ledger))
    }

    /// Sends those letters of `batch` whose state `is_due` accepts. A letter that its topic refuses is passed to
    /// `on_refusal`, and skipped.
    pub(super) async fn replay(
        &mut self,
        batch: Vec<(Position, EncodedRecord)>,
        is_due: impl Fn(LetterState) -> bool,
        on_refusal: impl Fn(Position, &Error),
    ) -> Result<()> {
        let batch = batch.into_iter().map(|(position, record)| (position, Some(record))).collect();
        self.commit(batch, LetterState::Replayed, is_due, on_refusal).await
    }

    /// Dismisses those of the letters that are still waiting.
    pub(super) async fn dismiss(&mut self, letters: impl Iterator<Item = Position>) -> Result<()> {
        let batch = letters.map(|position| (position, None)).collect();
        self.commit(batch, LetterState::Dismissed, |state| state == LetterState::Waiting, |_, _| {}).await
    }

    /// Either every letter of `batch` has a record to send, or none has.
    async fn commit(
        &mut self,
        mut batch: Vec<(Position, Option<EncodedRecord>)>,
        new_state: LetterState,
        is_due: impl Fn(LetterState) -> bool,
        on_refusal: impl Fn(Position, &Error),
    ) -> Result<()> {
        let mut retries = 0;
        while !batch.is_empty() {
            let (publisher, mut ledger) = match self.active.take() {
                Some(active) => active,
                None => self.fence_and_read_ledger().await?,
            };
            batch.retain(|&(position, _)| is_due(ledger.state(position)));
            let mut records: Vec<_> = batch.iter().filter_map(|(_, record)| record.clone()).collect();
            let letter_count = records.len();
            records.extend(ledger.set(&Vec::from_iter(batch.iter().map(|&(position, _)| position)), new_state)?);
            let number = publisher.mark().unwrap_or(0).saturating_add(1);
            match publisher.publish(number, &records).await {
                Ok(Publication::Committed(publisher)) => {
                    self.active = publisher.map(|publisher| (publisher, ledger));
                    self.committed += batch.drain(..).len() as u64;
                }
                Ok(Publication::Refused { index, error, .. }) if index < letter_count => {
                    on_refusal(batch.remove(index).0, &error);
                    self.refused += 1;
                }
                Err(error) if error.kind() == ErrorKind::Unavailable && retries < MAX_RETRIES => retries += 1,
                // Initialising the producer again would only make two replays fence each other in turn.
                Err(error) if error.kind() == ErrorKind::Fenced => {
                    anyhow::bail!("another replay or dismissal of this topic has taken over, or this one was fenced")
                }
                Ok(Publication::Refused { error, .. }) | Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}
