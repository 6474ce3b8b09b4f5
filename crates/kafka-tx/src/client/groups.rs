//! Asking a group's coordinator for its members and offsets, with an admin client or a consumer. Everything here
//! blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::ptr;
use std::time::Duration;

use rdkafka::bindings as rd;
use rdkafka::consumer::{BaseConsumer, Consumer as _};

use super::admin::Admin;
use super::admin_request::{AdminRequest, array, check_error};
use super::errors;
use super::native::{Owned, c_string};
use super::partitions::{self, Answers};
use super::secure::Secured;
use super::standalone_consumer::{LoggingContext, create_reader};
use crate::error::Error;
use crate::record::{GroupOffset, TopicPartition};

/// How many groups have their requests in flight at the same time.
const MAX_GROUPS_IN_FLIGHT: usize = 32;

pub(crate) type GroupOffsets = BTreeMap<TopicPartition, i64>;
pub(crate) type StoredOffsets = BTreeMap<TopicPartition, GroupOffset>;

/// What a group's coordinator reports about the group.
#[derive(Debug, Clone, Default)]
pub(crate) struct GroupState {
    /// A group that has neither members nor offsets exists only until the broker next cleans up.
    pub(crate) exists: bool,
    pub(crate) has_members: bool,
    /// While this is true, `partitions` may be incomplete.
    pub(crate) is_rebalancing: bool,
    /// The partitions that are assigned to the group's members.
    pub(crate) partitions: BTreeSet<TopicPartition>,
    pub(crate) offsets: GroupOffsets,
}

impl GroupState {
    /// Whether a member is assigned a partition of any of `topics`.
    pub(crate) fn is_assigned(&self, topics: &[impl AsRef<str>]) -> bool {
        self.partitions.iter().any(|name| topics.iter().any(|topic| topic.as_ref() == name.topic()))
    }

    /// Whether the group has committed an offset in any of `topics`.
    pub(crate) fn has_offsets(&self, topics: &[String]) -> bool {
        self.offsets.keys().any(|name| topics.iter().any(|topic| topic == name.topic()))
    }
}

/// Merges `others` into `offsets`, keeping the higher offset of each partition.
pub(crate) fn keep_furthest(offsets: &mut GroupOffsets, others: impl IntoIterator<Item = (TopicPartition, i64)>) {
    for (name, other) in others {
        offsets.entry(name).and_modify(|offset| *offset = other.max(*offset)).or_insert(other);
    }
}

impl Admin {
    /// One result for each group, in order.
    pub(crate) fn groups(&self, groups: &[String]) -> Vec<Result<GroupState, Error>> {
        self.request_for_each_group(
            groups,
            |client, group| Ok((client.request_members(group)?, client.request_offsets(group, false)?)),
            |(members, offsets)| {
                Ok(GroupState { offsets: await_offsets(offsets, |_| true)?, ..await_members(members)? })
            },
        )
    }

    /// One result for each group, in order. Offsets that are pending in a transaction do not count.
    #[cfg(feature = "operator")]
    pub(crate) fn committed(&self, groups: &[String]) -> Vec<Result<GroupOffsets, Error>> {
        self.request_for_each_group(
            groups,
            |client, group| client.request_offsets(group, false),
            |offsets| await_offsets(offsets, |_| true),
        )
    }

    /// The group's offsets in `topics`. It fails while an open transaction could still change one of them (KIP-447).
    pub(crate) fn stable_offsets(&self, group: &str, topics: &[String]) -> Result<GroupOffsets, Error> {
        let client = GroupClient::new(self)?;
        await_offsets(client.request_offsets(group, true)?, |topic| topics.iter().any(|wanted| wanted == topic))
    }

    /// The group's offsets in `topics`, with their metadata. If `stable`, it fails while an open transaction could still
    /// change one of them.
    #[cfg(feature = "operator")]
    pub(crate) fn stored_offsets(&self, group: &str, topics: &[&str], stable: bool) -> Result<StoredOffsets, Error> {
        let client = GroupClient::new(self)?;
        await_stored_offsets(client.request_offsets(group, stable)?, |topic| topics.contains(&topic))
    }

    /// Returns one result for each group, in order. It sends the requests of several groups before it waits for the first
    /// response, which saves round trips.
    fn request_for_each_group<Request, Response>(
        &self,
        groups: &[String],
        ask: impl Fn(&GroupClient, &str) -> Result<Request, Error>,
        read: impl Fn(Request) -> Result<Response, Error>,
    ) -> Vec<Result<Response, Error>> {
        if groups.is_empty() {
            return Vec::new();
        }
        let client = GroupClient::new(self);
        let ask = |group: &String| ask(client.as_ref().map_err(Error::clone)?, group);
        let requests = groups.chunks(MAX_GROUPS_IN_FLIGHT).flat_map(|chunk| Vec::from_iter(chunk.iter().map(ask)));
        requests.map(|request| request.and_then(&read)).collect()
    }
}

/// A client for one call's requests to groups' coordinators. The admin client is unfit for them in librdkafka 2.16.
///
/// A client without a `group.id` crashes the process if OffsetFetch is answered with `NOT_COORDINATOR`
/// (<https://github.com/confluentinc/librdkafka/issues/5040>). And any client goes on sending admin requests to a
/// coordinator that has moved, so none is kept from one call to the next.
struct GroupClient {
    consumer: Secured<BaseConsumer<LoggingContext>>,
    timeout: Duration,
}

impl GroupClient {
    fn new(admin: &Admin) -> Result<Self, Error> {
        Ok(Self { consumer: create_reader(&admin.reader_config, &admin.access)?, timeout: admin.timeout })
    }

    fn request_members(&self, group: &str) -> Result<AdminRequest, Error> {
        // SAFETY: the client outlives the answer, which this module awaits.
        unsafe { request_members(self.consumer.client().native_ptr(), self.timeout, group) }
    }

    fn request_offsets(&self, group: &str, stable: bool) -> Result<AdminRequest, Error> {
        // SAFETY: the client outlives the answer, which this module awaits.
        unsafe { request_offsets(self.consumer.client().native_ptr(), self.timeout, group, stable) }
    }
}

/// Sends a request that describes a group's state and members.
///
/// # Safety
/// As for [`AdminRequest::send`].
pub(super) unsafe fn request_members(
    client: *mut rd::rd_kafka_t,
    timeout: Duration,
    group: &str,
) -> Result<AdminRequest, Error> {
    let name = c_string(group)?;
    let context = format!("cannot describe the group {group:?}");
    // SAFETY: by this function's contract. The request copies the name.
    Ok(unsafe {
        AdminRequest::send(client, timeout, &context, |client, options, queue| {
            rd::rd_kafka_DescribeConsumerGroups(client, &mut name.as_ptr(), 1, options, queue);
        })
    })
}

/// Sends an OffsetFetch request for every offset of a group. `stable` is the `require_stable` flag of KIP-447.
///
/// # Safety
/// As for [`AdminRequest::send`], and `client` is a consumer with a `group.id`.
pub(super) unsafe fn request_offsets(
    client: *mut rd::rd_kafka_t,
    timeout: Duration,
    group: &str,
    stable: bool,
) -> Result<AdminRequest, Error> {
    let name = c_string(group)?;
    let context = format!("cannot read the offsets of the group {group:?}");
    // SAFETY: by this function's contract. The request copies the list.
    Ok(unsafe {
        AdminRequest::send(client, timeout, &context, |client, options, queue| {
            // This call fails only on options that were made for another kind of request, so its error is just freed.
            let refusal = rd::rd_kafka_AdminOptions_set_require_stable_offsets(options, stable.into());
            Owned::new(refusal, rd::rd_kafka_error_destroy);
            // No list means every partition.
            let mut request = rd::rd_kafka_ListConsumerGroupOffsets_new(name.as_ptr(), ptr::null());
            let _owned = Owned::new(request, rd::rd_kafka_ListConsumerGroupOffsets_destroy);
            rd::rd_kafka_ListConsumerGroupOffsets(client, &mut request, 1, options, queue);
        })
    })
}

/// Reads each partition's offset from `event`, the response to [`request_offsets`].
pub(super) fn offsets_in(event: &Owned<rd::rd_kafka_event_t>, context: &str) -> Result<Answers, Error> {
    let mut answers = Answers::new();
    // SAFETY: the results and their lists belong to the event.
    unsafe {
        for &group in array(|count| rd::rd_kafka_ListConsumerGroupOffsets_result_groups(event.ptr(), count)) {
            check_error(rd::rd_kafka_group_result_error(group), context)?;
            answers.append(&mut partitions::read(rd::rd_kafka_group_result_partitions(group)));
        }
    }
    Ok(answers)
}

fn await_members(pending: AdminRequest) -> Result<GroupState, Error> {
    let context = pending.context.clone();
    members_in(&pending.wait()?, &context)
}

/// Reads the group's state, without its offsets, from `event`, the response to [`request_members`].
pub(super) fn members_in(event: &Owned<rd::rd_kafka_event_t>, context: &str) -> Result<GroupState, Error> {
    use rd::rd_kafka_consumer_group_state_t::{
        RD_KAFKA_CONSUMER_GROUP_STATE_DEAD, RD_KAFKA_CONSUMER_GROUP_STATE_STABLE,
    };
    let mut state = GroupState::default();
    // SAFETY: the descriptions, their members and their lists belong to the event.
    unsafe {
        for &group in array(|count| rd::rd_kafka_DescribeConsumerGroups_result_groups(event.ptr(), count)) {
            check_error(rd::rd_kafka_ConsumerGroupDescription_error(group), context)?;
            let group_state = rd::rd_kafka_ConsumerGroupDescription_state(group);
            let members = rd::rd_kafka_ConsumerGroupDescription_member_count(group);
            state.exists = group_state != RD_KAFKA_CONSUMER_GROUP_STATE_DEAD;
            state.has_members = members > 0;
            state.is_rebalancing = members > 0 && group_state != RD_KAFKA_CONSUMER_GROUP_STATE_STABLE;
            for member in (0..members).map(|index| rd::rd_kafka_ConsumerGroupDescription_member(group, index)) {
                let Some(assignment) = rd::rd_kafka_MemberDescription_assignment(member).as_ref() else { continue };
                let partitions = partitions::read(rd::rd_kafka_MemberAssignment_partitions(assignment));
                state.partitions.extend(partitions.into_keys());
            }
        }
    }
    Ok(state)
}

fn await_offsets(pending: AdminRequest, is_wanted: impl Fn(&str) -> bool) -> Result<GroupOffsets, Error> {
    let stored = await_stored_offsets(pending, is_wanted)?;
    Ok(stored.into_iter().map(|(name, stored)| (name, stored.position.offset)).collect())
}

fn await_stored_offsets(pending: AdminRequest, is_wanted: impl Fn(&str) -> bool) -> Result<StoredOffsets, Error> {
    let context = pending.context.clone();
    let mut offsets = StoredOffsets::new();
    for (name, answer) in offsets_in(&pending.wait()?, &context)? {
        if is_wanted(name.topic()) {
            let stored = answer.map_err(|code| {
                errors::from_code(code, &format!("{context}, for {name}"), code)
                    .in_partition(name.topic(), name.partition())
            })?;
            offsets.extend(stored.map(|stored| (name, stored)));
        }
    }
    Ok(offsets)
}
