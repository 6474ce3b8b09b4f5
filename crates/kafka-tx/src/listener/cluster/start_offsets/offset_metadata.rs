//! What a listener writes into the metadata of the offsets that it commits. This is a stored format.
//!
//! Version 1 is `kafka-tx:1` and then fields, each after a space. A field that is not known is ignored, and so is the
//! metadata of other clients.

use std::fmt;

use crate::wire::TopicId;

const VERSION_1: &str = "kafka-tx:1";

/// Says which log an offset belongs to, and which partitions and topics existed when the group first started.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct OffsetMetadata {
    /// The CRC-32 of the cluster's id. A tool that mirrors a group's offsets copies their metadata too, and the topic
    /// ids in it are wrong for the other cluster.
    pub(super) cluster: u32,
    /// The topic that the offset is a position in.
    pub(super) topic: TopicId,
    /// How many partitions that topic had when the group first started. 0 if the topic was created later.
    pub(super) initial_partition_count: i32,
    /// Carried only by partition 0, and only if the subscription can cover more than one topic.
    pub(super) initial_topic_list: Option<TopicList>,
    /// The offset has been found past the end of its log, so it is wrong even once the log has grown that long.
    pub(crate) is_past_the_end: bool,
}

/// The topics that a subscription covered when the group started with it, or a part of them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct TopicList {
    /// The CRC-32 of the subscription's names or pattern.
    pub(super) subscription: u32,
    /// The CRC-32 of each topic's id, in ascending order. A part may start anywhere, and wrap around.
    pub(super) ids: Vec<u32>,
    /// The CRC-32 of the whole list, if this is only a part. A part leaves out no id between its first and its last.
    pub(super) whole_list_digest: Option<u32>,
}

impl TopicList {
    /// Whether the topic with this hash is in the whole list. `None` if this is a part that does not cover the hash.
    pub(super) fn contains(&self, id: u32) -> Option<bool> {
        let is_covered = self.whole_list_digest.is_none() || {
            let (&first, &last) = self.ids.first().zip(self.ids.last())?;
            id.wrapping_sub(first) <= last.wrapping_sub(first)
        };
        is_covered.then(|| self.ids.contains(&id))
    }
}

impl OffsetMetadata {
    /// `None` for metadata that another client wrote.
    pub(crate) fn parse(metadata: &str) -> Option<Self> {
        let fields: Vec<_> = metadata.strip_prefix(VERSION_1)?.strip_prefix(' ')?.split(' ').collect();
        let field = |name: &str| fields.iter().find_map(|field| field.strip_prefix(name)?.strip_prefix('='));
        let hash = |text| u32::from_str_radix(text, 16).ok();
        let initial_topic_list = || {
            let ids = field("topics")?.split_terminator(',').map(hash).collect::<Option<_>>()?;
            let whole_list_digest = if let Some(whole) = field("part-of") { Some(hash(whole)?) } else { None };
            Some(TopicList { subscription: hash(field("subscription")?)?, ids, whole_list_digest })
        };
        Some(Self {
            cluster: hash(field("cluster")?)?,
            topic: TopicId(u128::from_str_radix(field("topic")?, 16).ok()?),
            initial_partition_count: field("partitions")?.parse().ok()?,
            initial_topic_list: initial_topic_list(),
            is_past_the_end: fields.contains(&"past-the-end"),
        })
    }
}

#[cfg(feature = "operator")]
impl OffsetMetadata {
    /// Whether the offset was committed in the cluster `cluster_id` for an earlier topic with the name of `topic`.
    pub(crate) fn is_of_deleted_topic(&self, cluster_id: &str, topic: TopicId) -> bool {
        self.cluster == crc32fast::hash(cluster_id.as_bytes()) && self.topic != topic
    }

    /// The metadata for an offset that an operator has chosen in `topic`. A listener would not start there if it still
    /// said that the offset is wrong, or named a deleted topic.
    pub(crate) fn for_chosen_offset(self, cluster_id: &str, topic: TopicId) -> Self {
        match self.is_of_deleted_topic(cluster_id, topic) {
            true => Self { topic, initial_partition_count: 0, is_past_the_end: false, ..self },
            false => Self { is_past_the_end: false, ..self },
        }
    }
}

impl fmt::Display for OffsetMetadata {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cluster, topic: TopicId(topic), initial_partition_count, .. } = self;
        write!(f, "{VERSION_1} cluster={cluster:x} topic={topic:x} partitions={initial_partition_count}")?;
        if let Some(TopicList { subscription, ids, whole_list_digest }) = &self.initial_topic_list {
            let ids: Vec<_> = ids.iter().map(|id| format!("{id:x}")).collect();
            write!(f, " subscription={subscription:x} topics={}", ids.join(","))?;
            if let Some(digest) = whole_list_digest {
                write!(f, " part-of={digest:x}")?;
            }
        }
        if self.is_past_the_end { f.write_str(" past-the-end") } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read_and_written_as_it_was_released() {
        let plain = OffsetMetadata {
            cluster: 0xab,
            topic: TopicId(0x1f),
            initial_partition_count: 12,
            initial_topic_list: None,
            is_past_the_end: false,
        };
        let with = |ids, whole_list_digest| OffsetMetadata {
            initial_topic_list: Some(TopicList { subscription: 7, ids, whole_list_digest }),
            ..plain.clone()
        };
        let cases = [
            ("", plain.clone()),
            (" subscription=7 topics=a,ff", with(vec![10, 255], None)),
            (" subscription=7 topics=ff,a part-of=c", with(vec![255, 10], Some(12))),
            (
                " subscription=7 topics= past-the-end",
                OffsetMetadata { is_past_the_end: true, ..with(Vec::new(), None) },
            ),
        ];
        for (rest, metadata) in cases {
            let text = format!("kafka-tx:1 cluster=ab topic=1f partitions=12{rest}");
            assert_eq!(metadata.to_string(), text);
            assert_eq!(OffsetMetadata::parse(&format!("{text} added=later")), Some(metadata));
        }
    }

    #[test]
    fn the_metadata_of_other_clients_is_not_parsed() {
        let others = ["", "AgAAAYw=", "kafka-tx:1", "kafka-tx:10 cluster=1 topic=1 partitions=1", "kafka-tx:1 topic=é"];
        assert_eq!(others.map(OffsetMetadata::parse), [const { None }; 5]);
    }
}
