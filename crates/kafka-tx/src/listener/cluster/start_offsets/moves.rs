//! Finds the offsets that a seek of the user's leads to. It blocks.

use super::offset_metadata::OffsetMetadata;
use super::{REQUEST_TIMEOUT, StartOffsets};
use crate::client::Consumer;
use crate::error::{Error, ErrorKind};
use crate::listener::seek::{LogOffsets, MovedOffset, SeekTo};
use crate::record::{GroupOffset, Position, TopicPartition};

/// The result is in the order of `names`.
pub(in crate::listener::cluster) fn find_positions(
    consumer: &Consumer,
    names: &[TopicPartition],
    to: SeekTo,
) -> Result<Vec<Position>, Error> {
    // The ends are read first. A record that is written between the two requests is then not passed over for its time.
    let logs = consumer.log_ranges(&Vec::from_iter(names), REQUEST_TIMEOUT);
    let at_time = to.unix_millis()?.map(|millis| consumer.offsets_at_time(names, millis, REQUEST_TIMEOUT));
    let position = |name: &TopicPartition| {
        let no_answer = || {
            let message = format!("the leader of {name} has not answered, so no offset has been moved. Try again");
            Error::new(ErrorKind::Unavailable, message).in_partition(name.topic(), name.partition())
        };
        let log = logs.get(name).ok_or_else(no_answer)?;
        let at_time = at_time.as_ref().map_or(Some(None), |found| found.get(name).copied()).ok_or_else(no_answer)?;
        let offset = to.offset_in(name, LogOffsets { start: log.start, end: log.end.offset, at_time })?;
        Ok(log.position_at(offset))
    };
    names.iter().map(position).collect()
}

impl StartOffsets {
    /// Each partition's move, and the offset to commit for it.
    pub(in crate::listener::cluster) fn plan_move(
        &self,
        consumer: &Consumer,
        names: &[TopicPartition],
        to: SeekTo,
    ) -> Result<Vec<(MovedOffset, (TopicPartition, GroupOffset))>, Error> {
        let all_inputs = self.gather_inputs(consumer, names)?;
        let mut planned = Vec::new();
        for (inputs, position) in all_inputs.into_iter().zip(find_positions(consumer, names, to)?) {
            let inputs = inputs?;
            let partition = inputs.name.clone();
            let from = inputs.committed.map(|(committed, _)| committed.offset);
            // What was found about the old offset, and any crash mark, does not hold for the new one.
            let metadata = OffsetMetadata { is_past_the_end: false, ..inputs.metadata };
            let offset = GroupOffset { position, metadata: Some(metadata.to_string().into()) };
            planned
                .push((MovedOffset { partition: partition.clone(), from, to: position.offset }, (partition, offset)));
        }
        Ok(planned)
    }
}
