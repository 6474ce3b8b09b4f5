//! The methods that move a running listener's partitions.

use tokio::sync::oneshot;

use super::{ConsumerHandle, ListenerHandle};
use crate::error::{Error, ErrorKind};
use crate::listener::driver_event::{DriverEvent, SeekRequest};
use crate::listener::seek::{MovedOffset, SeekTo};
use crate::listener::status::Status;
use crate::record::TopicPartition;

/// # Seeking
impl ListenerHandle {
    /// Moves the partitions that this instance has, other than those of its retry and dead-letter topics.
    ///
    /// Their running records finish and commit first, within the [`stop_timeout`](crate::ListenerBuilder::stop_timeout). The
    /// new offsets then commit in one transaction, or in one for each listener that was joined with [`and`](crate::Listener::and),
    /// so they outlast a restart. Records that are read again are handled again, and their sends are repeated. A paused
    /// partition stays paused.
    ///
    /// Cancelling this may or may not cancel the seek.
    ///
    /// # Errors
    ///
    /// - [`Config`](ErrorKind::Config) for a time in the future, or an offset that is not in the log. Also if a
    ///   [`journal`](crate::ListenerBuilder::journal) would be moved back, or past a record whose sends have not committed.
    /// - [`Rebalanced`](ErrorKind::Rebalanced) if this instance has no such partition, or loses one meanwhile.
    /// - Those of a commit. Only after [`OutcomeUnknown`](ErrorKind::OutcomeUnknown) can the offsets have moved.
    /// - [`PartlyCommitted`](ErrorKind::PartlyCommitted) if one of several joined listeners has moved and a later one has
    ///   failed. It names the partitions that have moved.
    pub async fn seek(&self, to: SeekTo) -> Result<Vec<MovedOffset>, Error> {
        self.seek_where("any partition", to, |consumer, _| consumer.is_main).await
    }

    /// Like [`seek`](Self::seek), for one topic, which may be a retry or dead-letter topic. Its errors are the same.
    pub async fn seek_topic(&self, topic: &str, to: SeekTo) -> Result<Vec<MovedOffset>, Error> {
        self.check_reads(topic)?;
        self.seek_where(&format!("any partition of {topic:?}"), to, |_, name| name.topic() == topic).await
    }

    /// Like [`seek_topic`](Self::seek_topic), for one partition. Its errors are the same.
    pub async fn seek_partition(&self, topic: &str, partition: i32, to: SeekTo) -> Result<Vec<MovedOffset>, Error> {
        self.check_reads(topic)?;
        let wanted = TopicPartition::new(topic, partition);
        self.seek_where(&wanted.to_string(), to, |_, name| *name == wanted).await
    }

    async fn seek_where(
        &self,
        description: &str,
        to: SeekTo,
        is_chosen: impl Fn(&ConsumerHandle, &TopicPartition) -> bool,
    ) -> Result<Vec<MovedOffset>, Error> {
        to.unix_millis()?;
        if matches!(self.status(), Status::Stopping | Status::Stopped(_)) {
            return Err(stopped_before_seek());
        }
        let assignments = self.0.channels.assignments.lock().clone();
        let mut chosen = Vec::new();
        for (consumer, assignment) in self.0.consumers.iter().zip(assignments) {
            let partitions = Vec::from_iter(assignment.into_iter().filter(|name| is_chosen(consumer, name)));
            chosen.extend((!partitions.is_empty()).then_some((consumer, partitions)));
        }
        if chosen.is_empty() {
            let fix = "wait until its `assignment` does, or stop the group and use `kafka-tx seek`";
            return Err(Error::new(ErrorKind::Rebalanced, format!("this instance does not have {description}: {fix}")));
        }
        // A destination that is wrong for one partition must not disturb any of them.
        for (consumer, partitions) in &chosen {
            consumer.ask(DriverEvent::CheckSeek, partitions.clone(), to).await?;
        }
        let mut moves = Vec::<MovedOffset>::new();
        for (consumer, partitions) in chosen {
            match consumer.ask(DriverEvent::Seek, partitions, to).await {
                Ok(more) => moves.extend(more),
                Err(error) if moves.is_empty() => return Err(error),
                Err(error) => {
                    let moved = Vec::from_iter(moves.iter().map(|it| it.partition.to_string())).join(", ");
                    let message = format!("the seek has moved {moved}, and then failed in another listener");
                    return Err(Error::caused_by(ErrorKind::PartlyCommitted, message, error));
                }
            }
        }
        Ok(moves)
    }
}

impl ConsumerHandle {
    async fn ask<Reply>(
        &self,
        event: fn(SeekRequest<Reply>) -> DriverEvent,
        partitions: Vec<TopicPartition>,
        to: SeekTo,
    ) -> Result<Reply, Error> {
        let (reply, answer) = oneshot::channel();
        self.sender.send(event(SeekRequest { partitions, to, reply }));
        answer.await.unwrap_or_else(|_| Err(stopped_before_seek()))
    }
}

fn stopped_before_seek() -> Error {
    let message = "the listener has stopped, so no offset has been moved. Use `kafka-tx seek` for a stopped group";
    Error::new(ErrorKind::Rebalanced, message)
}
