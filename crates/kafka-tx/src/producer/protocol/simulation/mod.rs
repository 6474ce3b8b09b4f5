//! Runs the real pool and producer against a simulated cluster, with seeded faults and a paused clock.
//!
//! Requests and responses are lost, late and refused, partitions lose their leaders and with them markers, and the process
//! is killed. Every transaction must end as its caller was told, and nothing may hang once the cluster has healed.

mod cluster;
mod coordinator;
mod log;
mod network;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::sleep;

use self::cluster::{BROKERS, Cluster, INVALID, PARTITIONS, TOPIC};
use self::network::{Network, World};
use super::backend::ProtocolBackend;
use crate::config::{KafkaConfig, PoolSize};
use crate::error::Error;
use crate::outcome::Outcome;
use crate::producer::context::ProducerContext;
use crate::producer::factory::ProducerPool;
use crate::producer::suffix::NumberedSuffixes;
use crate::record::{ConsumerOffsets, NewRecord, OutgoingRecord, Partitioning, Sends};
use crate::seeds::seeds;

const GROUP: &str = "billing";

/// What one transaction or plain send has written, and what its caller was told. That is unknown until it is told.
struct Claim {
    values: Vec<String>,
    has_offset: bool,
    outcome: Outcome,
}

struct Run {
    world: Arc<Mutex<World>>,
    claims: Mutex<Vec<Claim>>,
}

/// One run of the program. Dropping it kills it.
struct Process {
    is_killed: Arc<AtomicBool>,
    tasks: JoinSet<()>,
    producers: ProducerPool,
}

impl Drop for Process {
    fn drop(&mut self) {
        self.is_killed.store(true, Ordering::Relaxed);
    }
}

impl Run {
    fn new(seed: u64, damages_responses: bool) -> Arc<Self> {
        fastrand::seed(seed);
        let mut random = fastrand::Rng::with_seed(seed);
        let (cluster, fault_odds) = (Cluster::new(&mut random), random.u32(8..60));
        let world = World { cluster, random, fault_odds, damages_responses, faults: 0, trace: Vec::new() };
        Arc::new(Self { world: Arc::new(Mutex::new(world)), claims: Mutex::default() })
    }

    fn below(&self, limit: u64) -> u64 {
        self.world.lock().random.u64(..limit)
    }

    fn start_process(self: &Arc<Self>, callers: usize) -> Process {
        let mut config = KafkaConfig::new("broker:1,broker:2".into());
        config.prefix = Some("app-".into());
        config.pool_size = PoolSize::Exactly(3);
        config.operation_timeout = Duration::from_secs(2);
        config.transaction_timeout = Duration::from_secs(8);
        let is_killed = Arc::<AtomicBool>::default();
        let network = Network { world: Arc::clone(&self.world), is_killed: Arc::clone(&is_killed) };
        let backend = Box::new(ProtocolBackend::new(&config, Some(Box::new(network))).unwrap());
        let producers =
            ProducerPool::new(ProducerContext::new(config, backend, Arc::new(NumberedSuffixes), Vec::new()));
        producers.recover_group(GROUP);
        let mut tasks = JoinSet::new();
        for caller in 0..callers {
            let (run, producers) = (Arc::clone(self), producers.clone());
            tasks.spawn(async move {
                loop {
                    let _ = if caller == 0 { run.send_plain(&producers).await } else { run.transact(&producers).await };
                    sleep(Duration::from_millis(run.below(400))).await;
                }
            });
        }
        Process { is_killed, tasks, producers }
    }

    /// Returns the claim's number, which its values start with.
    fn claim(&self, count: u64, has_offset: bool) -> (usize, Vec<String>) {
        let mut claims = self.claims.lock();
        let number = claims.len();
        let value = |index| format!("{number}-{index:020}{}", if self.below(60) == 0 { INVALID } else { '.' });
        let values: Vec<_> = (0..count).map(value).collect();
        claims.push(Claim { values: values.clone(), has_offset, outcome: Outcome::Unknown });
        (number, values)
    }

    async fn send_plain(&self, producers: &ProducerPool) -> Result<(), Error> {
        let (number, values) = self.claim(1, false);
        let record = OutgoingRecord::to(TOPIC).value(values[0].as_str()).encoded()?;
        let result = producers.send_plain(&record).await;
        self.claims.lock()[number].outcome = Outcome::of(&result);
        result.map(drop)
    }

    async fn transact(&self, producers: &ProducerPool) -> Result<(), Error> {
        let mut lease = producers.prefix_pool(None)?.pool.lease(Duration::from_secs(1)).await?;
        let has_offset = self.below(2) == 0;
        let (number, values) = self.claim(1 + self.below(12), has_offset);
        self.world.lock().trace.push(format!("transaction {number} begins"));
        let mut session = lease.begin();
        for chunk in values.chunks(1 + self.below(12) as usize) {
            let mut sends = Sends::default();
            for value in chunk {
                let partitioning = Partitioning::Exactly(self.below(PARTITIONS as u64) as i32);
                let value = Some(value.as_bytes());
                sends.push(NewRecord {
                    topic: TOPIC,
                    partitioning,
                    timestamp: None,
                    key: None,
                    value,
                    headers: &[],
                })?;
            }
            let _ = session.send(&sends.into_range()).await;
        }
        if has_offset {
            let _ = session.send_offsets(&ConsumerOffsets::for_group(GROUP).offset("input", 0, number as i64)).await;
        }
        // Leaders change between the last write and the end, which is when a marker can be lost.
        sleep(Duration::from_millis(self.below(300))).await;
        if self.below(3) == 0 {
            self.claims.lock()[number].outcome = Outcome::Aborted;
            return session.abort(None).await;
        }
        let result = session.commit(None).await;
        self.claims.lock()[number].outcome = Outcome::of(&result);
        result
    }

    /// Runs the program under faults, and then heals the cluster and lets a last run of the program recover.
    async fn play(self: &Arc<Self>) {
        let world = Arc::clone(&self.world);
        let _ticking = JoinSet::from_iter([async move {
            loop {
                sleep(Duration::from_millis(20)).await;
                let mut world = world.lock();
                world.cluster.tick();
                world.note("a tick");
            }
        }]);
        let mut process = self.start_process(3);
        for _ in 0..30 {
            sleep(Duration::from_millis(self.below(800))).await;
            if self.below(8) == 0 {
                drop(process);
                self.world.lock().trace.push("the process is killed".into());
                // The requests that it had under way arrive meanwhile, apart from the late ones.
                sleep(Duration::from_millis(10)).await;
                process = self.start_process(3);
            }
            let World { cluster, random, .. } = &mut *self.world.lock();
            let log = random.choice(cluster.logs.values_mut()).unwrap();
            log.elect((log.leader.is_none() || random.bool()).then(|| random.usize(..BROKERS)));
        }
        {
            let world = &mut *self.world.lock();
            world.fault_odds = 0;
            world.cluster.logs.values_mut().for_each(|log| log.elect(Some(0)));
        }
        process.tasks.shutdown().await;
        sleep(Duration::from_secs(20)).await;
        if !self.world.lock().damages_responses {
            self.transact(&process.producers).await.ok();
            sleep(Duration::from_secs(1)).await;
        }
    }

    fn assert_true_outcomes(&self, seed: u64) {
        let World { cluster, trace, .. } = &*self.world.lock();
        let trace = trace.join("\n");
        let mut copies = BTreeMap::<&str, usize>::new();
        for (name, log) in &cluster.logs {
            assert_eq!(
                log.undecided().map(|(_, entry)| &entry.value).next(),
                None,
                "{trace}\nseed {seed}: a record hangs in {name:?}"
            );
            log.visible().for_each(|value| *copies.entry(value).or_default() += 1);
        }
        for (number, claim) in self.claims.lock().iter().enumerate() {
            let mut seen: Vec<_> =
                claim.values.iter().map(|it| copies.get(it.as_str()).copied().unwrap_or(0)).collect();
            // An offset that was sent twice does no harm.
            seen.extend(claim.has_offset.then(|| usize::from(cluster.offsets().any(|it| it == number.to_string()))));
            let allowed = match claim.outcome {
                Outcome::Committed => 1..=1,
                Outcome::Aborted => 0..=0,
                Outcome::Unknown => 0..=1,
            };
            let is_true = allowed.contains(&seen[0]) && seen.iter().all(|&count| count == seen[0]);
            assert!(
                is_true,
                "{trace}\nseed {seed}: transaction {number} was {:?}, and has the copies {seen:?}",
                claim.outcome
            );
        }
    }
}

fn run(seed: u64, damages_responses: bool) -> Arc<Run> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let run = Run::new(seed, damages_responses);
    runtime.block_on(run.play());
    run
}

#[test]
fn every_transaction_ends_as_its_caller_was_told() {
    let (mut faults, mut lost_markers, mut outcomes) = (0, 0, Vec::new());
    for seed in seeds(60) {
        let run = run(seed, false);
        run.assert_true_outcomes(seed);
        let world = run.world.lock();
        (faults, lost_markers) = (faults + world.faults, lost_markers + world.cluster.coordinator.lost_markers);
        outcomes.extend(run.claims.lock().iter().map(|claim| claim.outcome));
    }
    assert!(faults > 500 && lost_markers > 30, "only {faults} faults and {lost_markers} lost markers");
    for outcome in [Outcome::Committed, Outcome::Aborted, Outcome::Unknown] {
        assert!(outcomes.iter().filter(|&&it| it == outcome).count() > 30, "few were {outcome:?}");
    }
}

/// Kafka's responses have no checksum, so a damaged one can say anything, and outcomes are not checked.
#[test]
fn damaged_responses_cause_no_panic() {
    static PANICS: AtomicBool = AtomicBool::new(false);
    let (this_thread, earlier) = (std::thread::current().id(), std::panic::take_hook());
    // Tokio catches the panics of tasks. The simulated cluster may panic at what a confused client asks of it.
    std::panic::set_hook(Box::new(move |panic| {
        let is_ours = std::thread::current().id() == this_thread;
        if !(is_ours && panic.location().is_some_and(|at| at.file().contains("simulation"))) {
            PANICS.fetch_or(is_ours, Ordering::Relaxed);
            earlier(panic);
        }
    }));
    let damaged: usize = seeds(20).map(|seed| run(seed, true).world.lock().faults).sum();
    assert!(damaged > 100 && !PANICS.load(Ordering::Relaxed), "{damaged} responses were damaged");
}
