//! Makes a transactional id safe to use again, whatever a failure or an earlier run has left on it.
//!
//! InitProducerId makes the coordinator forget how the last transaction ended, so it is never sent blindly. Each step begins
//! by asking the coordinator, and so the steps can be cut off anywhere and taken up by another process.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;

use super::coordinator::Requests;
use super::markers::{History, Writes, noted_outcome, pending_offsets, probe, timeouts_noting, without_note};
use super::shared::Shared;
use crate::error::{Error, ErrorKind};
use crate::producer::backend::SetAside;
use crate::telemetry::catalogue::MARKER_REPAIRS;
use crate::wire::TransactionState::{Aborted, Ending, Ongoing};
use crate::wire::TransactionVersion::V1;
use crate::wire::{Attempts, OFFSETS_TOPIC, ProducerEpoch, TransactionDescription, has_code, offsets_partition};

/// At epoch 32,766 the coordinator gives the id a new producer id, whose markers cannot repair the old one's records. So no
/// transaction begins above this epoch, which leaves some for its repairs.
pub(super) const LAST_USABLE_EPOCH: i16 = 32_740;

/// This many names for each partition of `__consumer_offsets` are more than enough for one of them to land in each.
const STAND_IN_TRIES: usize = 1_000;

pub(super) struct Recovery<'a> {
    shared: &'a Shared,
    requests: Requests<'a>,
    history: &'a mut History,
    attempts: Attempts,
    goal: Goal,
    /// What a new epoch's transactions get, unless it is for a repair.
    transaction_timeout: Duration,
    /// The unconfirmed writes have been repaired once. If they still look undecided, repeating that at once will not help.
    has_repaired: bool,
}

/// What a recovery is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Goal {
    /// To end with a new epoch for transactions, which fences whoever has the id.
    Use,
    /// To free the readers. An id that another producer has taken from this one is left alone.
    Sweep,
    /// The same for an operator, who may see less of the cluster than the id's owner does. So the outcome stays known, and the
    /// owner can repair the rest.
    #[cfg_attr(not(feature = "operator"), expect(dead_code))]
    Repair,
    /// Like `Repair`, and fences whoever has the id.
    #[cfg_attr(not(feature = "operator"), expect(dead_code))]
    Fence,
}

impl Goal {
    fn takes_id(self) -> bool {
        matches!(self, Self::Use | Self::Fence)
    }
}

enum Step {
    Again,
    /// With the new epoch, if one has been taken.
    Done(Option<ProducerEpoch>),
}

impl<'a> Recovery<'a> {
    pub(super) fn new(
        shared: &'a Shared,
        requests: Requests<'a>,
        history: &'a mut History,
        attempts: Attempts,
        goal: Goal,
        transaction_timeout: Duration,
    ) -> Self {
        Self { shared, requests, history, attempts, goal, transaction_timeout, has_repaired: false }
    }

    pub(super) async fn run(mut self) -> Result<Option<ProducerEpoch>, Error> {
        loop {
            match self.step().await {
                Ok(Step::Done(taken)) => return Ok(taken),
                Ok(Step::Again) => {}
                Err(error) if SetAside::is(&error) => return Err(error),
                Err(error) => self.attempts.back_off(error).await?,
            }
        }
    }

    async fn step(&mut self) -> Result<Step, Error> {
        let Requests { client, id } = self.requests;
        // This also makes the first connection, which shows what the cluster can do.
        client.find_coordinator(&self.requests.coordinator(), self.attempts.deadline).await?;
        if !self.shared.describes_transactions() {
            return self.init().await;
        }
        let described = client.describe_transaction(id, &mut self.attempts).await;
        if described.as_ref().is_err_and(is_refused_by_policy) && self.shared.allows_describing.set(false).is_ok() {
            tracing::warn!("the cluster refuses DescribeTransactions, so transaction markers are not checked");
        }
        if !self.shared.describes_transactions() {
            return Ok(Step::Again);
        }
        let described = described?;
        let _ = self.shared.allows_describing.set(true);
        let Some(description) = described else {
            let needs_new_epoch = self.history.needs_new_epoch;
            *self.history = History::of_new_id();
            return if self.goal.takes_id() || needs_new_epoch { self.init().await } else { Ok(Step::Done(None)) };
        };
        if self.history.is_taken_over(&description)
            && !self.history.note_takeover(&description)
            && !self.goal.takes_id()
        {
            return Ok(Step::Done(None));
        }
        match description.state {
            Ending => Err(Error::new(ErrorKind::Unavailable, "the coordinator is still ending its last transaction")),
            Ongoing => self.end_open_transaction(&description).await.map(|()| Step::Again),
            _ if self.shared.guards_markers() && !self.confirm_markers(&description).await? => Ok(Step::Again),
            _ => self.finish(&description).await,
        }
    }

    /// No transaction is open, and no marker that this client can see is missing.
    async fn finish(&mut self, last: &TransactionDescription) -> Result<Step, Error> {
        let outcome = self.history.outcome(last).filter(|_| self.shared.guards_markers());
        match (self.goal, outcome) {
            (Goal::Repair, _) => Ok(Step::Done(None)),
            (Goal::Fence, Some(committed)) => {
                Ok(self.init_with_note(last, committed).await?.map_or(Step::Again, |_| Step::Done(None)))
            }
            (Goal::Sweep, _) if !self.history.needs_new_epoch && noted_outcome(last.timeout).is_none() => {
                self.history.hold(last.producer);
                Ok(Step::Done(None))
            }
            _ => {
                self.report_aborted_repair(last);
                self.init().await
            }
        }
    }

    async fn init(&mut self) -> Result<Step, Error> {
        self.history.release();
        let timeout = without_note(self.transaction_timeout);
        // It fails like this if another producer has begun a transaction meanwhile, which this has aborted.
        let producer = self.requests.init_once(timeout, &mut self.attempts).await.inspect_err(|error| {
            if has_code(error, Code::ConcurrentTransactions) {
                self.history.note_open_transaction();
            }
        })?;
        self.history.hold(producer);
        self.history.confirm_markers();
        // The last few epochs of a producer id are used up in this way.
        self.history.needs_new_epoch = producer.epoch > LAST_USABLE_EPOCH;
        Ok(if self.history.needs_new_epoch { Step::Again } else { Step::Done(Some(producer)) })
    }

    async fn end_open_transaction(&mut self, open: &TransactionDescription) -> Result<(), Error> {
        if noted_outcome(open.timeout) == Some(true) {
            tracing::warn!(id = self.requests.id.as_str(), "finishing a repair of markers that was cut off");
            return self.requests.end(open.producer, true, V1, &mut self.attempts).await.map(drop);
        }
        if self.history.has_committed_in(open.producer) {
            // A late request has opened this, and it has no records. An abort would discard those that have lost a marker.
            return self.requests.end(open.producer, true, V1, &mut self.attempts).await.map(drop);
        }
        if !self.history.needs_new_epoch {
            tracing::info!(id = self.requests.id.as_str(), "aborting a transaction that was left open");
        }
        self.history.note_open_transaction();
        self.history.release();
        self.history.needs_new_epoch = true;
        // EndTxn would not fence a producer that is still alive, and that one could commit the rest of its transaction. This
        // answers CONCURRENT_TRANSACTIONS once the abort has begun, so the next step comes after a back-off.
        self.requests.init_once(without_note(self.transaction_timeout), &mut self.attempts).await.map(drop)
    }

    /// Returns true if no marker is missing, and false if it has repaired some and the id has to be looked at again.
    async fn confirm_markers(&mut self, completed: &TransactionDescription) -> Result<bool, Error> {
        let client = self.requests.client;
        if !self.history.is_complete() {
            self.history.observe(completed.producer);
            let scan = self.shared.scanner.scan(client).await?;
            match self.history.outcome(completed) {
                Some(committed) => self.history.note_scan(scan.suspects.clone(), committed, scan.includes_offsets),
                // The id has been initialised, as most unused ones have. Only a leader's word shows that this was too early.
                None => self
                    .history
                    .note_erased_outcome(probe(client, &scan.suspects, completed.producer.id).await?.certain),
            }
        }
        let undecided = probe(client, self.history.unconfirmed(), completed.producer.id).await?;
        let remaining = self.history.unconfirmed_mut();
        *remaining = undecided.reachable.clone();
        remaining.partitions.extend(undecided.unreachable.partitions.clone());
        remaining.groups.extend(undecided.unreachable.groups.clone());
        if remaining.is_empty() {
            self.history.confirm_markers();
            self.has_repaired = false;
            return Ok(!self.history.suspect_new_groups(&self.shared.groups.lock()));
        }
        match self.history.outcome(completed) {
            outcome if undecided.reachable.is_empty() => {
                // A late request must not open a transaction while the id waits, since its abort would decide the records.
                if let Some(committed) = outcome.filter(|_| self.history.needs_new_epoch) {
                    self.history.note_outcome(committed);
                    self.init_with_note(completed, committed).await?;
                }
                Err(set_aside(format!("{} has no leader, or does not answer", undecided.unreachable)))
            }
            None => Err(set_aside(format!(
                "{} may hang, and another producer's InitProducerId has erased the outcome. See the runbook",
                undecided.reachable
            ))),
            Some(_) if self.has_repaired => Err(set_aside(format!("{} is still undecided", undecided.reachable))),
            Some(committed) => {
                self.history.note_outcome(committed);
                self.repair(completed, undecided.reachable, committed, !undecided.certain.is_empty())
                    .await
                    .map(|()| false)
            }
        }
    }

    /// Runs an empty transaction in the same partitions, with the same outcome. Where no marker was lost, it changes nothing.
    async fn repair(
        &mut self,
        last: &TransactionDescription,
        writes: Writes,
        committed: bool,
        is_certain: bool,
    ) -> Result<(), Error> {
        let (requests, id) = (self.requests, self.requests.id.as_str());
        let Some(producer) = self.init_with_note(last, committed).await? else { return Ok(()) };
        let watched = self.shared.watch.before_end(&requests.coordinator(), &writes).await;
        let is_open = self.register(producer, &writes, committed).await?;
        if is_open {
            requests.end(producer, committed, V1, &mut self.attempts).await?;
            MARKER_REPAIRS.add([], 1);
            let (outcome, places) = (if committed { "commit" } else { "abort" }, writes.to_string());
            match is_certain {
                true => tracing::warn!(id, outcome, places, "repaired markers that Kafka had lost (KAFKA-20734)"),
                false => tracing::info!(
                    id,
                    outcome,
                    places,
                    "wrote markers again, in case Kafka had lost them (KAFKA-20734)"
                ),
            }
        }
        self.has_repaired = true;
        for group in writes.groups_of_unknown_partitions() {
            if pending_offsets(requests.client, group, None).await.is_ok_and(|is_pending| !is_pending) {
                self.history.unconfirmed_mut().groups.remove(group);
            }
        }
        // Another producer's open transaction can keep a partition looking undecided. This shows that it is not.
        let partitions = Arc::new(Writes { groups: Default::default(), ..writes });
        let check = self.shared.watch.check(watched, requests.id, Arc::clone(&partitions), committed, Arc::default());
        if check.wait().await {
            self.history.unconfirmed_mut().partitions.retain(|name, _| !partitions.partitions.contains_key(name));
        }
        Ok(())
    }

    /// Adds all of `writes` that may be added to the repair's transaction, and says whether there were any.
    async fn register(&mut self, producer: ProducerEpoch, writes: &Writes, committed: bool) -> Result<bool, Error> {
        let (offsets, others): (Vec<_>, Vec<_>) = writes.partitions.keys().partition(|it| it.topic() == OFFSETS_TOPIC);
        // No client may add a partition of `__consumer_offsets` by name. Adding any group that it would hold does the same.
        let mut stand_ins = Vec::new();
        if !offsets.is_empty() {
            let count = self.requests.client.topic(OFFSETS_TOPIC, &mut self.attempts).await?.partitions.len();
            let names = || (0..count * STAND_IN_TRIES).map(|number| format!("kafka-tx-repair-{number}"));
            stand_ins.extend(
                offsets.iter().filter_map(|it| names().find(|name| offsets_partition(name, count) == it.partition())),
            );
        }
        let mut is_open = !others.is_empty();
        if is_open {
            self.requests.add_partitions(producer, &others, &mut self.attempts).await?;
        }
        for group in writes.groups.keys().chain(&stand_ins) {
            match self.requests.add_group(producer, group, &mut self.attempts).await {
                Err(error) if error.kind() != ErrorKind::Unauthorized => return Err(error),
                Err(_) if stand_ins.contains(group) => self.history.repair_offsets_by_group(committed),
                // Offsets cannot have been sent to a group that may not be read.
                Err(_) => {}
                Ok(()) => is_open = true,
            }
        }
        Ok(is_open)
    }

    /// Does nothing if the id has changed since `last`. Asking the partitions takes time, in which another process may have
    /// begun the same repair, and InitProducerId would abort that.
    async fn init_with_note(
        &mut self,
        last: &TransactionDescription,
        committed: bool,
    ) -> Result<Option<ProducerEpoch>, Error> {
        let now = self.requests.client.describe_transaction(self.requests.id, &mut self.attempts).await?;
        if now.is_none_or(|now| (now.producer, now.state) != (last.producer, last.state)) {
            return Ok(None);
        }
        self.history.release();
        let mut result = Err(Error::config("no time-out is short enough for a repair"));
        for timeout in timeouts_noting(committed, self.shared.transaction_timeout) {
            result = self.requests.init_once(timeout, &mut self.attempts).await;
            if !result.as_ref().is_err_and(|error| has_code(error, Code::InvalidTransactionTimeout)) {
                break;
            }
        }
        result.inspect(|&producer| self.history.hold(producer)).map(Some)
    }

    fn report_aborted_repair(&self, completed: &TransactionDescription) {
        if completed.state == Aborted && noted_outcome(completed.timeout) == Some(true) {
            tracing::error!(
                id = self.requests.id.as_str(),
                "a repair of a commit's markers was cut off, and then aborted by its time-out or by another client. \
                 Records whose marker Kafka had lost have been discarded: see the runbook"
            );
        }
    }
}

/// Apache Kafka describes an id to anyone who may write with it, and never gives these errors for that. A broker that does is
/// another product, and does not have Apache Kafka's fault either.
fn is_refused_by_policy(error: &Error) -> bool {
    let codes =
        [Code::ClusterAuthorizationFailed, Code::UnsupportedVersion, Code::InvalidRequest, Code::PolicyViolation];
    codes.into_iter().any(|code| has_code(error, code))
}

fn set_aside(reason: String) -> Error {
    let message = format!("its id is set aside, since Kafka may have lost a marker of its last transaction: {reason}");
    Error::new(ErrorKind::Unavailable, message).with_payload(SetAside)
}
