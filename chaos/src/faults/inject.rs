//! Injects the scheduled faults, and heals each one afterwards.

use std::cell::RefCell;
use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::{OptionFuture, join_all};
use indicatif::ProgressBar;
use kafka_tx_test::{Brokers, DatabaseServer, Proxy};
use tokio::sync::Mutex;
use tokio::time::sleep;

use super::schedule::{Component, ScheduledFault};
use super::topics::InputTopics;
use super::{FaultKind, FiredFault};
use crate::environment::{INTERNAL_PARTITIONS, InputProducer, OutputMonitor, WorkerProcesses};
use crate::options::Options;
use crate::workload::{INPUT_PARTITIONS, Mode, name_of};

/// How long a worker that joins the groups gets to commit its first outputs.
const JOIN_TIMEOUT: Duration = Duration::from_secs(8);

pub(crate) struct Injector<'a> {
    pub(crate) options: &'a Options,
    pub(crate) began: Instant,
    pub(crate) end: Instant,
    pub(crate) monitor: &'a OutputMonitor,
    pub(crate) progress: &'a ProgressBar,
    pub(crate) fired: &'a RefCell<Vec<FiredFault>>,
}

/// A description of what a fault was aimed at, and the modes that it hit. A fault that hit none is not counted.
pub(super) type Impact = (String, Vec<Mode>);

impl Injector<'_> {
    /// Returns once the time is up and everything has been healed.
    pub(crate) async fn run(
        &self,
        workers: &mut WorkerProcesses,
        brokers: &mut Brokers,
        proxies: &[Proxy],
        database: &mut DatabaseServer,
        input_producer: &InputProducer,
    ) -> Result<()> {
        let permanent_proxies = &proxies[..workers.joining_worker()];
        let topics = InputTopics { cluster: brokers.cluster(), input_producer, proxies };
        // Topics change only while all brokers are up. Otherwise there would be no telling whether a request to change
        // one took effect.
        let cluster_lock = Mutex::new(());
        let at_workers = async |fault: ScheduledFault| match fault.kind {
            FaultKind::DeadlyRecord => self.inject_deadly_record(workers, input_producer, fault).await,
            _ => self.inject_worker_fault(workers, fault).await,
        };
        let at_brokers = async |fault| self.inject_broker_fault(brokers, fault).await;
        let at_network = async |fault| Ok(self.inject_network_fault(permanent_proxies, fault).await);
        let at_database = async |fault| Ok(self.inject_database_fault(database, fault).await);
        let at_topics = async |fault| self.inject_topic_fault(&topics, fault).await;
        tokio::try_join!(
            self.run_schedule(Component::Workers, None, at_workers),
            self.run_schedule(Component::Brokers, Some(&cluster_lock), at_brokers),
            self.run_schedule(Component::Network, None, at_network),
            self.run_schedule(Component::Database, None, at_database),
            self.run_schedule(Component::Topics, Some(&cluster_lock), at_topics),
        )?;
        tokio::time::sleep_until(self.end.into()).await;
        Ok(())
    }

    /// Injects one component's faults in turn. Components with the same `exclusion` never have faults at the same time.
    async fn run_schedule(
        &self,
        component: Component,
        exclusion: Option<&Mutex<()>>,
        mut inject: impl AsyncFnMut(ScheduledFault) -> Result<Impact>,
    ) -> Result<()> {
        let kinds = self.options.faults();
        for (number, round) in component.rounds(self.options.scenario.seed, &kinds).enumerate() {
            for scheduled in round {
                let left = self.end.saturating_duration_since(Instant::now());
                if number > 0 && scheduled.pause > left {
                    return Ok(());
                }
                sleep(scheduled.pause.min(left)).await;
                let _exclusive = OptionFuture::from(exclusion.map(Mutex::lock)).await;
                let at = self.began.elapsed();
                let (what, modes) = inject(scheduled).await?;
                let kind = scheduled.kind;
                let lasted = self.began.elapsed() - at;
                let hit = if modes.is_empty() { "not counted".into() } else { format!("{} modes", modes.len()) };
                let line =
                    format!("{:>6.1} s  {:<18}{what}, for {lasted:.1?} ({hit})", at.as_secs_f32(), name_of(&kind));
                self.progress.suspend(|| eprintln!("{line}"));
                if !modes.is_empty() {
                    self.fired.borrow_mut().push(FiredFault { kind, at, lasted, what, modes });
                }
            }
        }
        Ok(())
    }

    async fn inject_worker_fault(&self, workers: &mut WorkerProcesses, scheduled: ScheduledFault) -> Result<Impact> {
        let is_join_or_leave = matches!(scheduled.kind, FaultKind::MemberJoin | FaultKind::MemberLeave);
        let worker = match scheduled.kind {
            FaultKind::WorkerKill => workers.killable_worker(scheduled.target.into()),
            FaultKind::WorkerFreeze => usize::from(scheduled.target) % workers.joining_worker(),
            _ => workers.joining_worker(),
        };
        // A worker can join only if it is stopped, and leave only if it runs. That may need arranging here, if only one
        // of the two faults was asked for.
        if is_join_or_leave && workers.is_running(worker) == (scheduled.kind == FaultKind::MemberJoin) {
            if scheduled.kind == FaultKind::MemberJoin {
                workers.stop(worker).await?
            } else {
                self.join(workers, worker).await?
            }
        }
        let mut modes = self.monitor.active_modes(Some(worker));
        match scheduled.kind {
            FaultKind::WorkerKill => {
                workers.kill(worker).await?;
                sleep(scheduled.duration).await;
                workers.start(worker)?;
            }
            FaultKind::WorkerFreeze => workers.freeze(worker, scheduled.duration).await?,
            FaultKind::MemberLeave => workers.stop(worker).await?,
            _ => {
                self.join(workers, worker).await?;
                modes = self.monitor.modes_with_outputs(workers.incarnation(worker));
            }
        }
        Ok((format!("worker {worker}"), modes))
    }

    async fn join(&self, workers: &mut WorkerProcesses, worker: usize) -> Result<()> {
        workers.start(worker)?;
        self.monitor.wait_for_outputs(workers.incarnation(worker), JOIN_TIMEOUT).await;
        Ok(())
    }

    async fn inject_broker_fault(&self, brokers: &mut Brokers, scheduled: ScheduledFault) -> Result<Impact> {
        let id = i32::from(scheduled.target % u16::from(self.options.scenario.brokers));
        let mut modes = self.monitor.active_modes(None);
        if scheduled.kind == FaultKind::VersionChange {
            let level = if brokers.cluster().transaction_version().await == 2 { 1 } else { 2 };
            brokers.cluster().set_transaction_version(level).await;
            return Ok((format!("to transaction version {level}"), modes));
        }
        if scheduled.kind == FaultKind::ClusterOutage {
            for id in 0..self.options.scenario.brokers {
                brokers.node(id.into()).kill().await;
            }
            sleep(scheduled.duration).await;
            heal(brokers).await?;
            return Ok(("all brokers".into(), modes));
        }
        if scheduled.kind != FaultKind::LeaderMove {
            let node = brokers.node(id);
            if scheduled.kind == FaultKind::BrokerKill {
                node.kill().await
            } else {
                node.freeze().await
            }
            sleep(scheduled.duration).await;
            heal(brokers).await?;
            return Ok((format!("broker {id}"), modes));
        }
        let all = self.options.scenario.modes();
        let target = i32::from(scheduled.target);
        let whole = |log: &str| Vec::from_iter((0..INTERNAL_PARTITIONS).map(|partition| (log.to_owned(), partition)));
        let (what, partitions, only_listeners) = match scheduled.variant % 4 {
            0 => ("transaction coordinators", whole("__transaction_state"), false),
            1 => ("group coordinators", whole("__consumer_offsets"), true),
            2 => ("leaders of outputs", all.iter().map(|mode| (mode.output_topic(), target % 2)).collect(), false),
            _ => {
                let inputs = all.iter().flat_map(|mode| mode.consumed_topics());
                ("leaders of inputs", inputs.map(|topic| (topic, target % INPUT_PARTITIONS)).collect(), true)
            }
        };
        let cluster = brokers.cluster();
        join_all(partitions.iter().map(|(topic, partition)| cluster.move_leader(topic, *partition))).await;
        modes.retain(|mode| mode.is_listener() || !only_listeners);
        Ok((what.into(), modes))
    }

    async fn inject_database_fault(&self, database: &mut DatabaseServer, scheduled: ScheduledFault) -> Impact {
        let modes = self.monitor.active_modes(None).into_iter().filter(|&mode| scheduled.kind.can_hit(mode)).collect();
        database.kill().await;
        sleep(scheduled.duration).await;
        database.restart().await;
        ("PostgreSQL".into(), modes)
    }
}

/// Tries three times. `Brokers::heal` panics after a minute, which is not always enough on a busy machine.
async fn heal(brokers: &mut Brokers) -> Result<()> {
    for _ in 0..2 {
        if let Ok(Ok(())) = AssertUnwindSafe(brokers.heal()).catch_unwind().await {
            return Ok(());
        }
    }
    Ok(brokers.heal().await?)
}
