//! Feeding the worker, and killing it at bad moments.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kafka_tx_test::{Cluster, Message, TransactionState};

use crate::progress::Progress;
use crate::worker::Worker;
use crate::{GROUP, ORDERS, orders};

/// The worker is killed soon after it has committed this many orders.
const KILL_POINTS: [usize; 2] = [25_000, 60_000];
/// How many more orders a kill may let by while it waits for an open transaction.
const KILL_LEEWAY: usize = 10_000;
/// The feed pauses this far ahead of the commits, so that no worker is fast enough to finish before a kill.
const BACKLOG: usize = 10_000;
const CHUNK: usize = 2_000;
const STALL_TIMEOUT: Duration = Duration::from_secs(60);

/// Returns once every order is committed and the worker has stopped.
pub(crate) async fn bill_everything(cluster: &Cluster, program: &Path, books: &Path) -> Result<()> {
    let progress = Progress::new(orders::COUNT);
    let start_worker = || Worker::start(program, cluster.bootstrap(), books, progress.clone());
    let mut feed =
        Feed { cluster, progress: &progress, unwritten: orders::all(), written: 0, done: 0, advanced: Instant::now() };

    for kill_point in KILL_POINTS {
        let done_before = feed.done;
        let mut worker = start_worker()?;
        while !is_time_to_kill(cluster, kill_point, feed.done).await {
            feed.step(&mut worker).await?;
        }
        worker.kill().await?;

        feed.measure().await;
        let (done, waiting) = (feed.done, feed.written - feed.done);
        ensure!(done_before < done && done < orders::COUNT, "the kill did not land mid-way, but at order {done}");
        progress.say(&format!("Killed the worker with {done} orders committed and {waiting} waiting. Restarting it."));
    }

    let mut worker = start_worker()?;
    while feed.done < orders::COUNT {
        feed.step(&mut worker).await?;
    }
    progress.finish();
    worker.stop().await
}

/// The worst moment is with invoices written and their transaction undecided.
async fn is_time_to_kill(cluster: &Cluster, kill_point: usize, done: usize) -> bool {
    match done.checked_sub(kill_point) {
        None => false,
        Some(KILL_LEEWAY..) => true,
        Some(_) => cluster.transactions("").await.iter().any(|listed| listed.state == TransactionState::Ongoing),
    }
}

struct Feed<'a, I> {
    cluster: &'a Cluster,
    progress: &'a Progress,
    unwritten: I,
    written: usize,
    /// How many orders the group has committed, and when that last rose.
    done: usize,
    advanced: Instant,
}

impl<I: Iterator<Item = Message>> Feed<'_, I> {
    /// Writes more orders if the backlog has room, and checks on the worker.
    async fn step(&mut self, worker: &mut Worker) -> Result<()> {
        if self.written < orders::COUNT.min(self.done + BACKLOG) {
            self.written += self.cluster.write(ORDERS, self.unwritten.by_ref().take(CHUNK)).await.len();
        } else {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        self.measure().await;
        ensure!(self.advanced.elapsed() < STALL_TIMEOUT, "the worker has committed nothing for {STALL_TIMEOUT:?}");
        worker.ensure_running()
    }

    async fn measure(&mut self) {
        // The orders are written outside transactions, so no markers take up offsets.
        let offsets = self.cluster.committed_offsets(GROUP, ORDERS).await;
        let done = offsets.into_iter().flatten().sum::<i64>() as usize;
        if done > self.done {
            (self.done, self.advanced) = (done, Instant::now());
            self.progress.set(done);
        }
    }
}
