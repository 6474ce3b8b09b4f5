//! The workers, as child processes.

use std::fs::File;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, ChildStdin, Command};
use tokio::time::{sleep, timeout};

use crate::worker::WorkerConfig;
use crate::workload::{Event, EventLog, MAX_WORKERS};

const SIGKILL: i32 = 9;
/// By default glibc keeps each burst's memory in many arenas, and the resident size would show that, not what is in
/// use.
const MALLOC_SETTINGS: [(&str, &str); 2] = [("MALLOC_ARENA_MAX", "1"), ("MALLOC_MMAP_THRESHOLD_", "32768")];
/// Far above the library's own limit for a stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(60);

/// Starts, kills, freezes and stops the workers.
///
/// The first `long_lived_count` workers are never killed, so that a soak can measure their growth. The last worker runs
/// only between a fault that makes it join the groups and one that makes it leave.
pub(crate) struct WorkerProcesses {
    program: PathBuf,
    long_lived_count: usize,
    workers: Vec<(WorkerConfig, Option<WorkerProcess>)>,
    event_log: EventLog,
}

struct WorkerProcess {
    child: Child,
    /// Each line moves the worker on to its next phase of stopping, and the worker exits when this pipe closes.
    stdin: ChildStdin,
}

impl WorkerProcesses {
    pub(crate) fn new(
        program: Option<PathBuf>,
        worker_configs: Vec<WorkerConfig>,
        long_lived_count: usize,
    ) -> Result<Self> {
        let program = program.map_or_else(std::env::current_exe, Ok)?;
        let event_log = EventLog::open(&worker_configs[0].directory)?;
        Ok(Self {
            program,
            long_lived_count,
            workers: worker_configs.into_iter().map(|config| (config, None)).collect(),
            event_log,
        })
    }

    /// The index of the worker that joins and leaves. All the workers below it run from the start.
    pub(crate) fn joining_worker(&self) -> usize {
        self.workers.len() - 1
    }

    /// Picks one of the workers that may be killed, from any random number.
    pub(crate) fn killable_worker(&self, number: usize) -> usize {
        self.long_lived_count + number % (self.joining_worker() - self.long_lived_count)
    }

    pub(crate) fn long_lived_process_ids(&self) -> Vec<u32> {
        self.workers[..self.long_lived_count].iter().filter_map(|(_, process)| process.as_ref()?.child.id()).collect()
    }

    pub(crate) fn incarnation(&self, worker: usize) -> u32 {
        self.workers[worker].0.incarnation
    }

    pub(crate) fn is_running(&self, worker: usize) -> bool {
        self.workers[worker].1.is_some()
    }

    pub(crate) fn start(&mut self, worker: usize) -> Result<()> {
        let (config, process) = &mut self.workers[worker];
        config.incarnation += MAX_WORKERS;
        // An earlier run in the same directory may have left one.
        let _ = std::fs::remove_file(config.abort_notice());
        let log =
            File::create(config.directory.join(format!("worker-{worker}-incarnation-{}.log", config.incarnation)))?;
        let mut child = Command::new(&self.program)
            .args(["worker", &serde_json::to_string(config)?])
            .envs(MALLOC_SETTINGS)
            .stdin(Stdio::piped())
            .stderr(log)
            // If this process dies while a worker is frozen, the kernel sends SIGHUP to the orphaned group.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot start {}", self.program.display()))?;
        *process = Some(WorkerProcess { stdin: child.stdin.take().expect("the input is piped"), child });
        Ok(())
    }

    fn take(&mut self, worker: usize) -> Result<WorkerProcess> {
        self.workers[worker].1.take().with_context(|| format!("worker {worker} is not running"))
    }

    fn log_crash(&self, worker: usize, how: impl std::fmt::Display) {
        self.event_log.append(&Event::Crashed(format!("incarnation {} {how}", self.incarnation(worker))));
    }

    pub(crate) async fn kill(&mut self, worker: usize) -> Result<()> {
        let mut process = self.take(worker)?;
        let earlier_exit = process.child.try_wait()?;
        process.child.start_kill()?;
        let status = process.child.wait().await?;
        if earlier_exit.is_some() || status.signal() != Some(SIGKILL) {
            self.log_crash(worker, format_args!("ended by itself with {status}"));
        }
        Ok(())
    }

    /// Starts the workers again that a deadly record has aborted, and returns how many those are.
    pub(crate) fn restart_aborted(&mut self) -> Result<u32> {
        let mut count = 0;
        for worker in 0..self.workers.len() {
            let (config, Some(process)) = &mut self.workers[worker] else { continue };
            let Some(status) = process.child.try_wait()? else { continue };
            match config.abort_notice().exists() {
                true => count += 1,
                false => self.log_crash(worker, format_args!("ended by itself with {status}")),
            }
            self.start(worker)?;
        }
        Ok(count)
    }

    pub(crate) async fn freeze(&mut self, worker: usize, duration: Duration) -> Result<()> {
        let id = self.workers[worker].1.as_ref().and_then(|it| it.child.id()).context("the worker is not running")?;
        signal(id, "STOP").await?;
        sleep(duration).await;
        signal(id, "CONT").await
    }

    /// Moves every worker on to its next phase. After the first call, callers start no more transactions.
    pub(crate) async fn drain(&mut self) {
        for process in self.workers.iter_mut().filter_map(|(_, process)| process.as_mut()) {
            // A worker that has died is reported when it is stopped.
            let _ = process.stdin.write_all(b"\n").await;
        }
    }

    /// Stops a worker gracefully, as a deployment would.
    pub(crate) async fn stop(&mut self, worker: usize) -> Result<()> {
        let mut process = self.take(worker)?;
        let _ = process.stdin.write_all(b"\n\n").await;
        match timeout(STOP_TIMEOUT, process.child.wait()).await.ok().transpose()? {
            Some(status) if status.success() => {}
            Some(status) => self.log_crash(worker, format_args!("ended with {status}")),
            None => self.log_crash(worker, format_args!("did not stop within {STOP_TIMEOUT:?}")),
        }
        Ok(())
    }

    pub(crate) async fn stop_all(&mut self) -> Result<()> {
        // The second call tells all workers to stop at once, which spares the groups a rebalance for each.
        self.drain().await;
        self.drain().await;
        for worker in 0..self.workers.len() {
            if self.is_running(worker) {
                self.stop(worker).await?;
            }
        }
        Ok(())
    }
}

async fn signal(id: u32, name: &str) -> Result<()> {
    let status = Command::new("sh").args(["-c", &format!("kill -{name} {id}")]).status().await?;
    ensure!(status.success(), "cannot send SIG{name} to a worker");
    Ok(())
}
