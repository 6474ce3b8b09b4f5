//! The Kafka half of an outbox's relay.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::backend::{CommitError, Health};
use super::context::ProducerContext;
use super::pool::{Lease, Pool};
use crate::client::{Admin, NewTopicSpec, read_latest};
use crate::config::Role;
use crate::error::{Error, ErrorKind};
use crate::record::{EncodedRecord, Header, NewRecord, Partitioning, Sends, check_topic_name};

/// Small segments, since only closed ones are compacted and a new relay reads them all.
const MARK_TOPIC: [(&str, &str); 2] = [("cleanup.policy", "compact"), ("segment.bytes", "4194304")];
/// A header, since readers take the whole of a mark's value for its number.
const NOTE: &str = "kafka_tx_note";

/// Publishes numbered batches so that none is published twice, for an outbox of your own. `kafka-tx-sqlx` has one.
///
/// Each batch commits together with its number, the *mark*. Opening a publisher fences every other with its name, and
/// then reads the mark. So open it first, and only then read what is waiting.
///
/// A number alone does not say *which* batch it was: a database that has been copied or restored uses its numbers again.
/// So store what identifies the batch in a [note](Self::publish_noted), and delete rows only if that matches.
pub struct OutboxPublisher {
    /// Never replaced: a new epoch needs a new look at the mark. The mutex is never locked, and only makes this type `Sync`.
    lease: Box<Mutex<Lease>>,
    name: String,
    outbox: String,
    mark: Option<i64>,
    note: Option<Box<[u8]>>,
}

/// What became of a batch. Anything else is an error, so there will be no further variant.
#[derive(Debug)]
#[must_use = "the batch may have been refused"]
pub enum Publication {
    /// It has committed. The publisher is handed back, unless a new one has to be opened.
    Committed(Option<OutboxPublisher>),
    /// Nothing has committed, because the broker refuses one record.
    #[non_exhaustive]
    Refused {
        /// Its place in the batch.
        index: usize,
        /// Why it is refused.
        error: Error,
    },
}

/// Why a batch has not committed, or may not have.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PublishError {
    /// As [`OutboxPublisher::publish`] would have returned it.
    pub error: Error,
    /// The place of a record whose topic is missing or may not be written, if that is the cause. Nothing has committed
    /// then.
    pub index: Option<usize>,
}

impl From<Error> for PublishError {
    fn from(error: Error) -> Self {
        Self { error, index: None }
    }
}

impl fmt::Display for PublishError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl std::error::Error for PublishError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.error.source()
    }
}

impl OutboxPublisher {
    /// A mark's topic that is missing is replicated like `source`, if there is one.
    pub(crate) async fn open(
        context: Arc<ProducerContext>,
        name: &str,
        outbox: &str,
        source: Option<&str>,
    ) -> Result<Self, Error> {
        check_topic_name(name).map_err(Error::config)?;
        let _in_flight = context.shutdown.admit()?;
        let lease = Pool::with_one_id(Arc::clone(&context), name).lease(context.settings.operation_timeout).await?;
        let (topic, key, source) = (name.to_owned(), outbox.to_owned(), source.map(str::to_owned));
        let reading = tokio::task::spawn_blocking(move || {
            let (settings, client_id) = (&context.settings, context.client_id("outbox"));
            let admin = Admin::connect(settings, Role::Producer, &client_id)?;
            let replicas = source.map_or(Ok(None), |source| admin.replicas(&source))?;
            admin.ensure_topic(NewTopicSpec { name: &topic, partitions: 1, replicas, config: &MARK_TOPIC })?;
            read_latest(settings, &client_id, &topic, key.as_bytes())
        });
        let number = |bytes: &[u8]| {
            let number = str::from_utf8(bytes).ok().and_then(|text| text.parse().ok());
            number
                .ok_or_else(|| Error::config(format!("{name:?} holds something other than marks: choose another name")))
        };
        let latest = reading
            .await
            .map_err(|cause| Error::caused_by(ErrorKind::Unavailable, "cannot read the mark", cause))??;
        let mark = latest.as_ref().and_then(|record| record.value()).map(number).transpose()?;
        let note = latest.as_ref().filter(|_| mark.is_some()).and_then(|record| record.header(NOTE)).map(Box::from);
        Ok(Self { lease: Box::new(Mutex::new(lease)), name: name.into(), outbox: outbox.into(), mark, note })
    }

    /// The number of the last batch that was published, if any was.
    pub fn mark(&self) -> Option<i64> {
        self.mark
    }

    /// What was stored with the [`mark`](Self::mark), if anything was.
    pub fn note(&self) -> Option<&[u8]> {
        self.note.as_deref()
    }

    /// Publishes `records` as the batch `number`, which must be above the mark. Once polled, it runs to its end.
    ///
    /// # Errors
    ///
    /// [`Conflict`](ErrorKind::Conflict) if `number` is not above the mark, or any failure of Kafka. After an error or
    /// a dropped future, the next publisher's [`mark`](Self::mark) says whether the batch committed.
    pub async fn publish(self, number: i64, records: &[EncodedRecord]) -> Result<Publication, Error> {
        self.commit(number, None, records).await.map_err(|failure| failure.error)
    }

    /// Like [`publish`](Self::publish), and stores a few bytes of your own with the mark, as its [`note`](Self::note).
    ///
    /// # Errors
    ///
    /// The same, with the record that is to blame if one is.
    pub async fn publish_noted(
        self,
        number: i64,
        note: &[u8],
        records: &[EncodedRecord],
    ) -> Result<Publication, PublishError> {
        self.commit(number, Some(note), records).await
    }

    async fn commit(
        mut self,
        number: i64,
        note: Option<&[u8]>,
        records: &[EncodedRecord],
    ) -> Result<Publication, PublishError> {
        if self.mark.is_some_and(|mark| number <= mark) {
            return Err(
                Error::new(ErrorKind::Conflict, format!("batch {number} is not above the outbox's mark")).into()
            );
        }
        let mut sends = Sends::default();
        for (index, record) in records.iter().enumerate() {
            if let Err(error) = record.with_new_record(|draft| sends.push(draft)) {
                return Ok(Publication::Refused { index, error });
            }
        }
        let (text, partitioning) = (number.to_string(), Partitioning::Exactly(0));
        let (key, value) = (Some(self.outbox.as_bytes()), Some(text.as_bytes()));
        let header = note.map(|note| Header { name: NOTE.as_bytes(), value: Some(note) });
        sends.push(NewRecord {
            topic: &self.name,
            partitioning,
            timestamp: None,
            key,
            value,
            headers: header.as_slice(),
        })?;
        let in_flight = self.lease.get_mut().context().shutdown.admit()?;
        let committing = tokio::spawn(async move {
            let _in_flight = in_flight;
            let result = self.lease.get_mut().begin().commit_with(&[sends.into_range()], None).await;
            // The lease never goes back to a pool, so nothing else would repair the batch's markers.
            self.lease.get_mut().settle_or_recover().await;
            (self, result)
        });
        let (mut publisher, result) = committing.await.map_err(Error::outcome_unknown)?;
        let Err(CommitError { error, failed_send_index }) = result else {
            (publisher.mark, publisher.note) = (Some(number), note.map(Box::from));
            return Ok(Publication::Committed(
                (publisher.lease.get_mut().health() == Health::Ready).then_some(publisher),
            ));
        };
        match failed_send_index.filter(|&index| index < records.len()) {
            Some(index) if error.kind() == ErrorKind::Refused => Ok(Publication::Refused { index, error }),
            index => Err(PublishError { error, index }),
        }
    }
}

impl fmt::Debug for OutboxPublisher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OutboxPublisher").field("name", &self.name).field("mark", &self.mark).finish_non_exhaustive()
    }
}
