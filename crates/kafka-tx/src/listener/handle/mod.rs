//! Starting, pausing and stopping listeners.

mod seeking;

use std::collections::BTreeSet;
use std::fmt;
use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;

use super::consumer_spec::{ListenerSpec, make_static_member_ids_unique};
use super::control::{Channels, ControlChannel, DesiredState, request_state};
use super::driver::Driver;
use super::driver_event::DriverSender;
use super::health::{DriverHealth, Health};
use super::paused_partitions::PausedPartitions;
use super::status::Status;
use crate::config::Subscription;
use crate::error::Error;
use crate::record::TopicPartition;

/// One or more listeners that are ready to start. They start, pause and stop together, and if one fails, all stop.
#[must_use = "a listener does nothing until `start` or `until` is awaited"]
pub struct Listener(pub(super) Result<Vec<ListenerSpec>, Error>);

impl Listener {
    /// Adds another listener to this one.
    pub fn and(self, other: Self) -> Self {
        Self(self.0.and_then(|these| Ok(these.into_iter().chain(other.0?).collect())))
    }

    /// Checks the settings and the topics, and starts in the background. Cancelling this leaves nothing running.
    ///
    /// # Errors
    ///
    /// [`Config`](crate::ErrorKind::Config), [`MissingTopic`](crate::ErrorKind::MissingTopic),
    /// [`Unauthorized`](crate::ErrorKind::Unauthorized), [`Unavailable`](crate::ErrorKind::Unavailable) or
    /// [`Closed`](crate::ErrorKind::Closed). No record has been handled then.
    pub async fn start(self) -> Result<ListenerHandle, Error> {
        let mut specs = Vec::new();
        for listener in self.0? {
            specs.extend(listener.into_consumers().await?);
        }
        make_static_member_ids_unique(&mut specs);
        let channels = Channels::new(specs.len());
        let mut running = Vec::new();
        for spec in &specs {
            let desired_state = channels.desired_state.clone();
            let request_stop = move || request_state(&desired_state, DesiredState::Stopped);
            running.push(spec.producers.context().shutdown.admit_listener(spec.config.stop_timeout, request_stop)?);
        }
        // Every check is made before any consumer joins its group, so a listener that cannot start causes no rebalance.
        let mut partition_counts = Vec::new();
        for spec in &specs {
            partition_counts.push(spec.prepare().await?);
        }
        let mut drivers = Vec::new();
        let mut consumers = Vec::new();
        for (spec, partition_count) in specs.into_iter().zip(partition_counts) {
            let (subscription, is_main) = (spec.config.consumer.subscription.clone(), spec.is_main);
            let driver = Driver::join_group(spec, partition_count).await?;
            consumers.push(ConsumerHandle { subscription, is_main, health: driver.health(), sender: driver.sender() });
            drivers.push(driver);
        }
        for (index, (driver, running)) in drivers.into_iter().zip(running).enumerate() {
            tokio::spawn(driver.run(ControlChannel::new(index, &channels)).map(|()| drop(running)));
        }
        Ok(ListenerHandle(Arc::new(Controls { channels, consumers })))
    }

    /// Runs until `signal` completes, such as `tokio::signal::ctrl_c()`, and then [stops](ListenerHandle::stop).
    ///
    /// The signal's output is ignored, even an error. If this future is dropped, the listener stops in the background.
    ///
    /// # Errors
    ///
    /// Those of [`start`](Self::start) and [`ListenerHandle::stopped`].
    pub async fn until(self, signal: impl IntoFuture) -> Result<(), Error> {
        let mut signal = pin!(signal.into_future());
        let handle = tokio::select! {
            started = self.start() => started?,
            _ = &mut signal => return Ok(()),
        };
        tokio::select! {
            result = handle.stopped() => return result,
            _ = signal => {}
        }
        handle.stop().await
    }
}

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let groups = self.0.as_ref().map(|specs| Vec::from_iter(specs.iter().map(|spec| &spec.config.consumer.group)));
        f.debug_tuple("Listener").field(&groups).finish()
    }
}

/// A running listener. When the last clone is dropped, it stops in the background.
#[derive(Debug, Clone)]
#[must_use = "the listener stops when its handle is dropped"]
pub struct ListenerHandle(Arc<Controls>);

#[derive(Debug)]
struct Controls {
    channels: Channels,
    /// In the order of the channels' lists.
    consumers: Vec<ConsumerHandle>,
}

#[derive(Debug)]
struct ConsumerHandle {
    subscription: Subscription,
    /// False for the consumer of a retry or dead-letter topic.
    is_main: bool,
    health: Arc<DriverHealth>,
    sender: DriverSender,
}

impl ListenerHandle {
    /// What it is doing now.
    pub fn status(&self) -> Status {
        Status::combined(&self.0.channels.statuses.borrow())
    }

    /// What to tell liveness and readiness probes. It asks nothing of Kafka, and never waits.
    pub fn health(&self) -> Health {
        Health::combined(self.0.consumers.iter().map(|it| &*it.health).zip(self.0.channels.statuses.borrow().iter()))
    }

    /// Waits until the status meets `condition`, or the listener has stopped, and returns that status.
    ///
    /// Cancelling this changes nothing.
    pub async fn wait_for(&self, mut condition: impl FnMut(&Status) -> bool) -> Status {
        let mut statuses = self.0.channels.statuses.subscribe();
        loop {
            let status = Status::combined(&statuses.borrow_and_update());
            if condition(&status) || matches!(status, Status::Stopped(_)) {
                return status;
            }
            // This cannot fail, because the handle holds a sender.
            let _ = statuses.changed().await;
        }
    }

    /// Starts no more records, but keeps its partitions. Those that have started finish and commit.
    pub fn pause(&self) {
        request_state(&self.0.channels.desired_state, DesiredState::Paused);
    }

    /// Undoes [`pause`](Self::pause).
    pub fn resume(&self) {
        request_state(&self.0.channels.desired_state, DesiredState::Running);
    }

    /// The partitions that the group has given this instance, those of its retry topics included, in order.
    pub fn assignment(&self) -> Vec<TopicPartition> {
        let all: BTreeSet<_> = self.0.channels.assignments.lock().iter().flatten().cloned().collect();
        all.into_iter().collect()
    }

    /// Like [`pause`](Self::pause), for one topic and its retry topics. It lasts through rebalances, but not past a stop.
    ///
    /// # Errors
    ///
    /// [`Config`](crate::ErrorKind::Config) if the listener does not read such a topic.
    pub fn pause_topic(&self, topic: &str) -> Result<(), Error> {
        self.change_pauses(topic, |paused| _ = paused.topics.insert(topic.to_owned()))
    }

    /// Undoes [`pause_topic`](Self::pause_topic), and the pauses of the topic's partitions. Its errors are the same.
    pub fn resume_topic(&self, topic: &str) -> Result<(), Error> {
        self.change_pauses(topic, |paused| {
            paused.topics.remove(topic);
            paused.partitions.retain(|partition| partition.topic() != topic);
        })
    }

    /// Like [`pause_topic`](Self::pause_topic), for one partition, whether or not it is assigned now. Its errors are the same.
    pub fn pause_partition(&self, topic: &str, partition: i32) -> Result<(), Error> {
        if partition < 0 {
            return Err(Error::config(format!(
                "there is no partition {partition}: give 0 or more, or use `pause_topic`"
            )));
        }
        self.change_pauses(topic, |paused| _ = paused.partitions.insert(TopicPartition::new(topic, partition)))
    }

    /// Undoes [`pause_partition`](Self::pause_partition), but not a pause of the whole topic. Its errors are the same.
    pub fn resume_partition(&self, topic: &str, partition: i32) -> Result<(), Error> {
        self.change_pauses(topic, |paused| _ = paused.partitions.remove(&TopicPartition::new(topic, partition)))
    }

    fn change_pauses(&self, topic: &str, change: impl FnOnce(&mut PausedPartitions)) -> Result<(), Error> {
        self.check_reads(topic)?;
        self.0.channels.paused_partitions.send_modify(change);
        Ok(())
    }

    fn check_reads(&self, topic: &str) -> Result<(), Error> {
        match self.0.consumers.iter().all(|it| it.subscription.matching(vec![topic.to_owned()]).is_empty()) {
            true => Err(Error::config(format!("the listener does not read {topic:?}: name one of its topics"))),
            false => Ok(()),
        }
    }

    /// Starts no more records, cuts back-offs short, commits what finishes within the
    /// [`stop_timeout`](crate::ListenerBuilder::stop_timeout), and cancels the rest. With
    /// [`Order::Key`](crate::Order::Key), a record still starts if a later one has, whose work could not commit without
    /// it, unless the rate limit or a pause holds it back.
    ///
    /// The stop begins with this call, and goes on if the future is dropped. Errors are those of
    /// [`stopped`](Self::stopped).
    pub fn stop(&self) -> impl Future<Output = Result<(), Error>> + Send + '_ {
        request_state(&self.0.channels.desired_state, DesiredState::Stopped);
        self.stopped()
    }

    /// Waits until it has stopped and no handler is running. Cancelling this changes nothing.
    ///
    /// # Errors
    ///
    /// Why it stopped by itself: a setting or a permission that the group refuses at the start, a failure that the
    /// client cannot recover from, or a stop that was chosen for fences or bad records.
    pub async fn stopped(&self) -> Result<(), Error> {
        if let Status::Stopped(Some(error)) = self.wait_for(|_| false).await { Err(error) } else { Ok(()) }
    }
}

impl Drop for Controls {
    fn drop(&mut self) {
        request_state(&self.channels.desired_state, DesiredState::Stopped);
    }
}
