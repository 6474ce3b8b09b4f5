//! The model: three partitions, a group with another member in it, and answers that arrive in any order.
//!
//! Like the real broker, it checks that a committer is a member, and not that it owns the partition.

mod crashes;
mod group;
mod moves;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::crashes::OtherListener;
use super::handler::{self, RecordKind};
use super::hooks::HookChecker;
use super::scenario::Scenario;
use crate::error::{Error, ErrorKind};
use crate::listener::config::Order;
use crate::listener::crash_mark::{CrashMark, ProcessId};
use crate::listener::engine::Engine;
use crate::listener::engine::ids::{AssignmentId, MoveId};
use crate::listener::engine::isolation_gate::Process;
use crate::listener::engine::job::Job;
use crate::listener::engine::messages::{
    Action, CommitRequest, CrashHistory, InlineVec, JobReport, JobRequest, JobStatus, Now, StartCommit, StartPosition,
};
use crate::listener::engine::partition::AssignedPartition;
use crate::listener::paused_partitions::PausedPartitions;
use crate::listener::status::{StallKind, Status};
use crate::outcome::Outcome;
use crate::producer::CommitError;
use crate::record::{Fetched, Partitioning, Position, RecordChunk, RecordFields, TimestampType, TopicPartition};

const PARTITIONS: i32 = 3;
/// The last offset of each partition is a marker, as is every tenth.
const END: i64 = 60;

pub(super) const FAULTS: [&str; 19] = [
    "aborted",
    "committed unknowingly",
    "fenced",
    "killed",
    "lost",
    "missing topic",
    "move cancelled",
    "moved",
    "no leader",
    "other member",
    "outage",
    "read again",
    "refused",
    "replaced",
    "revoked",
    "revoked twice",
    "start not committed",
    "unknown and aborted",
    "unreadable",
];

fn records(from: i64) -> impl Iterator<Item = i64> {
    (from..END).filter(|offset| offset % 10 != 9)
}

/// The leader changes every 16 offsets.
fn position(offset: i64) -> Position {
    Position { offset, leader_epoch: Some(offset as i32 / 16) }
}

fn name(partition: i32) -> TopicPartition {
    TopicPartition::new("in", partition)
}

pub(super) struct Simulation {
    seed: u64,
    scenario: Scenario,
    engine: Engine,
    now: Now,
    wake_at: Option<Instant>,
    injects_faults: bool,
    /// The kinds of fault that have been injected.
    pub(super) faults: BTreeSet<&'static str>,
    /// Counted in input records.
    pub(super) largest_transaction: usize,
    /// What the engine has asked for and has had no answer to.
    pending: Vec<Action>,
    hooks: HookChecker,
    readers: BTreeMap<AssignmentId, i32>,
    /// The offset that the consumer fetches next in each partition.
    positions: BTreeMap<i32, i64>,
    owned: BTreeSet<i32>,
    paused: PausedPartitions,
    rebalance: Option<Rebalance>,
    /// The group's committed offsets.
    offsets: BTreeMap<i32, i64>,
    /// The crash marks that are stored with them.
    marks: BTreeMap<i32, CrashMark>,
    /// How often the process has died.
    pub(super) crashes: u32,
    process: Arc<Process>,
    other_listener: OtherListener,
    /// The partitions of each seek that has had no answer.
    requested_moves: Vec<(MoveId, Vec<i32>)>,
    /// For each partition, the offsets from and to which seeks have moved it.
    moves: BTreeMap<i32, Vec<(i64, i64)>>,
    /// The partition and offset of each record that the handler or the recoverer has succeeded with.
    handled: BTreeSet<(i32, i64)>,
    /// By input partition: the topic and the input's offset.
    visible: BTreeMap<i32, Vec<(String, i64)>>,
}

enum Rebalance {
    Assigning,
    Revoking(Vec<i32>),
    Lost,
}

/// Prints the seed when an assertion fails, so that the run can be repeated.
impl Drop for Simulation {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the simulation failed with seed {}", self.seed);
        }
    }
}

impl Simulation {
    pub(super) fn new(seed: u64, scenario: Scenario) -> Self {
        let now = Now { instant: Instant::now(), unix_millis: 0 };
        let process = Process::new(ProcessId(0));
        Self {
            seed,
            engine: scenario.engine(Arc::clone(&process), now),
            scenario,
            now,
            wake_at: None,
            injects_faults: true,
            faults: BTreeSet::new(),
            largest_transaction: 0,
            pending: Vec::new(),
            hooks: HookChecker::default(),
            readers: BTreeMap::new(),
            positions: BTreeMap::new(),
            owned: BTreeSet::new(),
            paused: PausedPartitions::default(),
            rebalance: None,
            offsets: BTreeMap::new(),
            marks: BTreeMap::new(),
            crashes: 0,
            other_listener: OtherListener::new(&process),
            process,
            requested_moves: Vec::new(),
            moves: BTreeMap::new(),
            handled: BTreeSet::new(),
            visible: BTreeMap::new(),
        }
    }

    pub(super) fn run_with_faults(&mut self, steps: usize) {
        for _ in 0..steps {
            match fastrand::u8(..100) {
                0..2 => self.revoke(),
                2..8 => self.assign(),
                8..10 => self.run_other_member(),
                10..20 => self.set_time(self.now.instant + Duration::from_millis(fastrand::u64(..100))),
                20 => self.engine.set_paused(fastrand::u8(..4) == 0),
                21 => self.pause_partitions((0..PARTITIONS).filter(|_| fastrand::u8(..4) == 0)),
                22 if self.inject_fault("killed", 3) => self.crash(),
                23 => self.request_move(),
                24..28 => self.other_listener.start_or_finish_a_job(self.now),
                _ => {
                    self.step();
                }
            }
            self.advance();
        }
        self.engine.set_paused(false);
        self.pause_partitions([]);
        self.other_listener.finish_its_job();
    }

    fn pause_partitions(&mut self, partitions: impl IntoIterator<Item = i32>) {
        self.paused.partitions = partitions.into_iter().map(name).collect();
        self.engine.set_paused_partitions(self.paused.clone());
    }

    pub(super) fn restart(&mut self, scenario: Scenario) {
        self.engine.stop(None);
        self.run_until(|simulation| simulation.engine.final_result().is_some());
        assert!(
            !self.pending.iter().any(|it| matches!(it, Action::RunJob(_))),
            "seed {}: a handler outlived",
            self.seed
        );
        self.assert_all_hooks_ran();
        self.scenario = scenario;
        self.start_process(ProcessId(u32::MAX));
    }

    fn start_process(&mut self, id: ProcessId) {
        self.process = Process::new(id);
        self.other_listener = OtherListener::new(&self.process);
        self.engine = self.scenario.engine(Arc::clone(&self.process), self.now);
        self.paused = PausedPartitions::default();
        self.requested_moves.clear();
        self.pending.clear();
        self.readers.clear();
        self.owned.clear();
        self.rebalance = None;
    }

    pub(super) fn run_to_the_end(&mut self) {
        self.injects_faults = false;
        self.run_until(|simulation| {
            simulation.assign();
            simulation.requested_moves.is_empty()
                && (0..PARTITIONS).all(|partition| simulation.offsets.get(&partition) == Some(&END))
        });
        self.run_until(|simulation| {
            simulation.pending.is_empty() && matches!(simulation.engine.status(), Status::Running)
        });
        self.assert_all_hooks_ran();
    }

    fn assert_all_hooks_ran(&mut self) {
        let hooks =
            |action: &Action| if let Action::Commit(commit) = action { commit.hooks.clone() } else { Vec::new() };
        self.hooks.close(&self.pending.iter().flat_map(hooks).collect::<Vec<_>>(), self.seed);
    }

    /// Time passes only when the engine has asked to be woken, so a wake-up that it has forgotten fails the test.
    fn run_until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        for _ in 0..100_000 {
            let finished = done(self);
            self.advance();
            if finished || done(self) {
                return;
            }
            let crashes = self.crashes;
            let has_stepped = self.step();
            if self.crashes > crashes {
                continue;
            }
            if !has_stepped && self.rebalance.is_none() {
                self.set_time(self.wake_at.unwrap_or_else(|| panic!("seed {}: stalled", self.seed)));
            } else if self.pending.is_empty() && self.rebalance.is_some() {
                self.advance();
                self.set_time(self.wake_at.filter(|_| self.pending.is_empty()).unwrap_or(self.now.instant));
            }
        }
        panic!("seed {}: no end", self.seed);
    }

    pub(super) fn assert_each_input_has_one_output_in_order(&self) {
        for partition in 0..PARTITIONS {
            let offsets = self.offsets_to_handle(partition);
            let expected = Vec::from_iter(offsets.into_iter().map(|at| (self.topic_for(partition, at).to_owned(), at)));
            let visible = self.visible.get(&partition).cloned().unwrap_or_default();
            assert_eq!(visible, expected, "seed {}, partition {partition}", self.seed);
        }
    }

    fn topic_for(&self, partition: i32, offset: i64) -> &'static str {
        if (self.scenario.is_deadly)(partition, offset) { "dead" } else { RecordKind::of(partition, offset).topic() }
    }

    fn set_time(&mut self, instant: Instant) {
        self.now.instant = instant;
        self.engine.set_time(self.now);
    }

    fn advance(&mut self) {
        let (actions, wake_at) = self.engine.advance();
        self.wake_at = wake_at;
        for action in actions {
            match action {
                Action::StartReading(id, name) => {
                    self.readers.insert(id, name.partition());
                }
                Action::StopReading(id) => {
                    self.readers.remove(&id);
                }
                Action::CancelJob(id) => {
                    self.pending.retain(|it| !matches!(it, Action::RunJob(request) if request.id == id))
                }
                Action::Discard(ids) => self.hooks.on_hooks_run(&ids, Outcome::Aborted, self.seed),
                Action::Publish(_) | Action::SignalStop(_) => {}
                Action::CancelMove(id) => self.on_move_cancelled(id),
                Action::RunHooks(ref ids, ref completion) => {
                    self.hooks.on_hooks_run(ids, completion.outcome, self.seed);
                    self.pending.push(action);
                }
                Action::RunJob(ref request) => {
                    let is_paused = request.records.iter().any(|record| self.paused.contains(record.source()));
                    assert!(!is_paused, "seed {}: a record of a paused partition has started", self.seed);
                    self.assert_suspect_runs_alone(request);
                    self.pending.push(action);
                }
                action => self.pending.push(action),
            }
        }
        if matches!(self.engine.status(), Status::Stalled(all) if all.iter().any(|it| it.kind == StallKind::Outage)) {
            self.faults.insert("outage");
        }
        self.engine.assert_invariants();
        self.check_bounds();
    }

    fn check_bounds(&self) {
        let Self { seed, scenario: Scenario { config, concurrency, limits, .. }, .. } = self;
        let running =
            self.pending.iter().filter_map(|it| if let Action::RunJob(request) = it { Some(request) } else { None });
        assert!(running.clone().count() <= *concurrency, "seed {seed}: too many handlers");
        let mut turns = BTreeSet::new();
        for request in running.filter(|request| request.recover.is_none()) {
            let key = |record: &'_ crate::Record| record.key().filter(|_| config.order == Order::Key).map(Vec::from);
            let own: BTreeSet<_> = request.records.iter().map(|record| (record.partition(), key(record))).collect();
            assert!(own.into_iter().all(|turn| turns.insert(turn)), "seed {seed}: two handlers share a turn");
        }
        for job in self.engine.scheduler.running_jobs() {
            let partition = &self.engine.partitions[job.records[0].assignment];
            let lead = job.records[job.records.len() - 1].seq.saturating_sub(partition.window().seqs().start);
            assert!(
                config.effective_journal_lead().is_none_or(|most| lead < most.into()),
                "seed {seed}: too far ahead"
            );
            if config.order == Order::Key && job.attempt == 1 && job.recover.is_none() {
                self.check_key_order(job, partition);
            }
        }
        let read: usize = self.engine.partitions.values().map(|partition| partition.window().input_bytes()).sum();
        // A partition that was the only one assigned may have filled the whole limit, and passed it by one read of up to
        // eight records.
        let budget = limits.for_partitions(PARTITIONS as usize).input_bytes;
        assert!(read <= PARTITIONS as usize * (budget + 8 * 170), "seed {seed}: too much read");
    }

    /// An earlier record with the same key is in the same job, or has been handled.
    fn check_key_order(&self, job: &Job, partition: &AssignedPartition) {
        let has_started = |seq| {
            job.records.iter().any(|record_ref| record_ref.seq == seq) || self.has_run(partition.window().record(seq))
        };
        for record_ref in &job.records {
            let same_key =
                |&seq: &u64| partition.window().record(seq).key() == partition.window().record(record_ref.seq).key();
            let mut earlier = (partition.window().seqs().start..record_ref.seq).filter(same_key);
            assert!(earlier.all(has_started), "seed {}: a record has overtaken one of its key", self.seed);
        }
    }

    fn has_run(&self, record: &crate::Record) -> bool {
        self.handled.contains(&(record.partition(), record.offset()))
    }

    /// Delivers records or completes one pending action, at random. Returns false if it can do neither.
    fn step(&mut self) -> bool {
        let unread = |id: &AssignmentId| self.readers.get(id).is_some_and(|partition| self.positions[partition] <= END);
        let fetchable = fastrand::choice(self.engine.fetchable().filter(unread).collect::<Vec<_>>());
        if let Some(id) = fetchable.filter(|_| self.pending.is_empty() || fastrand::u8(..4) == 0) {
            self.deliver_records(id);
            return true;
        }
        let Some(index) = fastrand::choice(0..self.pending.len()) else { return false };
        match self.pending.remove(index) {
            Action::CompleteRebalance => self.complete_rebalance(),
            Action::SeekToCommitted(names) => self.seek_to_committed(&names),
            Action::MoveOffsets(id) => self.move_offsets(id),
            Action::RunJob(request) if self.is_deadly(&request) => self.crash(),
            Action::RunJob(request) => self.handle(request),
            Action::Commit(commit) => {
                self.largest_transaction = self.largest_transaction.max(commit.inputs);
                let (id, result) = (commit.id, self.commit(&commit));
                self.engine.on_commit_result(id, result);
            }
            Action::RunHooks(..) => self.engine.on_hooks_finished(),
            _ => unreachable!("only requests are kept"),
        }
        true
    }

    fn inject_fault(&mut self, name: &'static str, one_in: u8) -> bool {
        let fires = self.injects_faults && fastrand::u8(..one_in) == 0;
        self.faults.extend(fires.then_some(name));
        fires
    }

    fn deliver_records(&mut self, id: AssignmentId) {
        let partition = self.readers[&id];
        let mut from = self.positions[&partition];
        let has_read = !self.engine.partitions[id].window().is_empty();
        if has_read && self.inject_fault("read again", 30) {
            from = (from - 3).max(0);
        }
        let mut chunk = RecordChunk::with_capacity(name(partition), 0, 0);
        let offsets: Vec<_> = records(from).take(fastrand::usize(1..=8)).collect();
        for &offset in &offsets {
            let (key, timestamp_type) = (Some(&[(offset * offset % 5) as u8][..]), TimestampType::None);
            chunk.push(RecordFields { offset, timestamp: 1, timestamp_type, key, value: None, headers: &[] });
        }
        self.positions.insert(partition, offsets.last().unwrap_or(&END) + 1);
        let fetched = Fetched {
            records: chunk,
            epochs: offsets.iter().copied().map(position).collect(),
            end: offsets.is_empty().then(|| position(END)),
            error: self.inject_fault("unreadable", 30).then(|| Error::new(ErrorKind::Unavailable, "injected")),
        };
        self.engine.on_fetched(id, fetched);
    }

    fn handle(&mut self, request: JobRequest) {
        let records: Vec<_> = request.records.iter().map(|record| (record.partition(), record.offset())).collect();
        let (mut report, mut rest) =
            handler::run(request, self.scenario.config.commits_before_next_job(), self.injects_faults);
        if self.scenario.config.shares_database_commits
            && self.injects_faults
            && records.len() > 1
            && fastrand::u8(..30) == 0
        {
            report = JobReport { outputs: InlineVec::new(), successes: 0, status: JobStatus::Contended, ..report };
            rest = None;
        }
        self.handled.extend(&records[..report.outputs.len()]);
        self.hooks.attach_to_some(&mut report);
        self.pending.extend(rest.map(Action::RunJob));
        self.engine.on_job_report(report);
    }

    fn seek_to_committed(&mut self, names: &[TopicPartition]) {
        if self.injects_faults && fastrand::u8(..5) == 0 {
            return self.engine.on_seek_result(Err(Error::new(ErrorKind::Unavailable, "pending offsets")));
        }
        let mut starts = Vec::new();
        for name in names {
            if self.inject_fault("no leader", 8) {
                starts.push(Err(Error::new(ErrorKind::Unavailable, "no leader")));
                continue;
            }
            let (offset, start_commit) = match self.offsets.get(&name.partition()).copied() {
                Some(offset) if self.inject_fault("start not committed", 4) => (offset, StartCommit::BeforeReading),
                Some(offset) => (offset, StartCommit::NotNeeded),
                None => (0, StartCommit::AfterReading),
            };
            self.positions.insert(name.partition(), offset);
            let mark = self.marks.get(&name.partition()).copied().unwrap_or_default();
            let crash_history = Some(CrashHistory { mark, log_end: Some(END) });
            starts.push(Ok(StartPosition { crash_history, ..StartPosition::new(position(offset), start_commit) }));
        }
        self.engine.on_seek_result(Ok(starts));
    }

    fn commit(&mut self, commit: &CommitRequest) -> Result<(), CommitError> {
        let failure =
            |kind, failed_send_index| Err(CommitError { error: Error::new(kind, "injected"), failed_send_index });
        let sends = commit.sends.iter().flat_map(|span| span.records()).map(|send| {
            let Partitioning::Exactly(partition) = send.partitioning() else {
                unreachable!("each send names its input")
            };
            (partition, String::from_utf8_lossy(send.topic()).into_owned(), send.timestamp().unwrap() - 1)
        });
        let sends: Vec<_> = sends.collect();
        let oversize = |(partition, topic, at): &(_, String, _)| {
            topic == "out" && RecordKind::of(*partition, *at) == RecordKind::Oversize
        };
        if let Some(number) = sends.iter().rposition(oversize) {
            self.faults.insert("refused");
            return failure(ErrorKind::Refused, Some(number));
        }
        if matches!(self.rebalance, Some(Rebalance::Lost)) || self.inject_fault("aborted", 10) {
            return failure(ErrorKind::Rebalanced, None);
        }
        if !sends.is_empty() && self.inject_fault("missing topic", 15) {
            return failure(ErrorKind::MissingTopic, Some(fastrand::usize(..sends.len())));
        }
        if self.inject_fault("fenced", 25) {
            return failure(ErrorKind::Fenced, None);
        }
        if self.inject_fault("unknown and aborted", 25) {
            return failure(ErrorKind::OutcomeUnknown, None);
        }
        for (partition, topic, offset) in sends {
            self.visible.entry(partition).or_default().push((topic, offset));
        }
        for (name, next) in &commit.offsets {
            // An older epoch would look like a truncation, and a newer one would hide it.
            let true_epochs = [next.offset - 1, next.offset].map(|offset| position(offset).leader_epoch);
            assert!(true_epochs.contains(&next.leader_epoch), "seed {}: {next:?} has a wrong epoch", self.seed);
            self.offsets.insert(name.partition(), next.offset);
            self.marks.insert(name.partition(), commit.crash_marks.get(name).copied().unwrap_or_default());
        }
        self.hooks.committed(&commit.hooks);
        if self.inject_fault("committed unknowingly", 25) { failure(ErrorKind::OutcomeUnknown, None) } else { Ok(()) }
    }
}
