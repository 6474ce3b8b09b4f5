//! `kafka-tx dlt replay`: reads the letters once to make a plan, and again to send them.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZeroU64;
use std::time::Duration;

use anyhow::Result;
use indicatif::ProgressBar;
use kafka_tx::Letter;
use serde::Serialize;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::filter::Filter;
use super::ledger::{self, ReplayLedger};
use super::plan::{Plan, Router, Routing, is_destination};
use super::sender::Sender;
use super::{DeadLetterTopic, progress_bar, reading_progress_bar};
use crate::confirmation::Confirmation;
use crate::exit::{Exit, full_message, usage};
use crate::globals::Globals;
use crate::output::{self, count, number, safe};

const MAX_BATCH_LETTERS: u64 = 2_000;
const MAX_BATCH_BYTES: usize = 4 << 20;
/// With `--rate`, each second's letters are split into this many batches, so that the load is even.
const BATCHES_PER_SECOND: u64 = 5;

const EXAMPLES: &str = "\
Examples:
  kafka-tx dlt replay orders-dlt --dry-run
  kafka-tx dlt replay orders-dlt --error declined --limit 1    Try one first
  kafka-tx dlt replay orders-dlt --since 2h --rate 200 --yes";

/// Send dead letters back to their topic, each exactly once
///
/// What has been sent is noted in the topic <TOPIC>-replays, in the same transaction. So a replay can be killed and run
/// again, with any filters. Exits with 1 if it had to leave some letters.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Replay {
    /// The dead-letter topic
    topic: String,
    /// Say what would be sent, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Send no more than this many in this run
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<NonZeroU64>,
    /// Send no more than this many a second
    #[arg(long, value_name = "N")]
    rate: Option<NonZeroU64>,
    #[command(flatten)]
    routing: Routing,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    filter: Filter,
}

#[derive(Serialize)]
struct ReplayReport {
    #[serde(flatten)]
    plan: Plan,
    dry_run: bool,
    replayed: u64,
    refused: u64,
}

impl Replay {
    pub(super) async fn run(self, globals: &Globals) -> Result<Exit> {
        let service = globals.connection.service_for_commits()?;
        let cluster = service.connect()?;
        let mut letters = DeadLetterTopic::open(&cluster, &self.topic)?;
        let ledger = ReplayLedger::read(&cluster, &letters.topic)?;
        if let Some(to) = &self.routing.to
            && !is_destination(&cluster.topic(to)?.name, &self.topic, &ledger)
        {
            return Err(usage(format!("letters from {:?} cannot be replayed to {to:?}", self.topic)));
        }
        let mut router = Router::new(&self.routing, &cluster);
        let mut plan = self.plan(&mut letters, &mut router, &ledger)?;
        plan.check_readers(&cluster, &self.routing, &self.filter)?;
        plan.warn_of_compaction(&cluster);

        let mut sender = Sender::new(&service, &cluster, letters.topic.clone());
        let mut result = Ok(());
        if !self.dry_run && plan.planned > 0 {
            let topic = safe(&self.topic);
            let brokers = safe(service.bootstrap_servers());
            let question = format!("Replay {}?", count(plan.planned, "letter"));
            self.confirmation.require(format_args!("From {topic} on {brokers}:\n{plan}"), &question)?;
            result = self.send(&mut letters, &mut router, &ledger, &mut sender, plan.planned).await;
        }
        let report = ReplayReport { plan, dry_run: self.dry_run, replayed: sender.committed, refused: sender.refused };
        let printed = globals.output.print(&report);
        if let Err(error) = result {
            let advice = format!("{}. To go on, run it again: no letter is sent twice", full_message(&error));
            return Err(Exit::of(&error).because(advice));
        }
        printed?;
        Ok(Exit::attention_if(report.refused > 0 || report.plan.leaves_work()))
    }

    /// Makes the plan, and limits `letters` to the offsets that it covers. Partitions are read in no fixed order, so
    /// applying `--limit` again while sending would choose other letters.
    fn plan(&self, letters: &mut DeadLetterTopic, router: &mut Router<'_>, ledger: &ReplayLedger) -> Result<Plan> {
        let mut plan = Plan::default();
        let mut records = letters.read(&self.filter, reading_progress_bar())?;
        let mut last = BTreeMap::new();
        while self.limit.is_none_or(|limit| plan.planned < limit.get())
            && let Some(record) = records.next().transpose()?
        {
            plan.add(router.route(&Letter::new(&record), ledger)?)?;
            last.insert(record.partition(), record.offset());
        }
        drop(records);
        letters.end_at(&last);
        Ok(plan)
    }

    /// Sends the planned letters. `ledger` may be out of date by now, so `sender` checks each letter against its own
    /// copy.
    async fn send(
        &self,
        letters: &mut DeadLetterTopic,
        router: &mut Router<'_>,
        ledger: &ReplayLedger,
        sender: &mut Sender<'_>,
        planned: u64,
    ) -> Result<()> {
        let mut stop = stop_requests()?;
        let bar = progress_bar("Replaying {bar:30} {human_pos}/{human_len}, {eta} left");
        bar.set_length(planned);
        let on_refusal = |(partition, offset), error: &kafka_tx::Error| {
            bar.suspend(|| output::warning(&format!("the letter at {partition}:{offset} is left: {error:#}")));
        };
        let max_letters =
            self.rate.map_or(MAX_BATCH_LETTERS, |rate| (rate.get() / BATCHES_PER_SECOND).clamp(1, MAX_BATCH_LETTERS));
        let mut records = letters.read(&self.filter, ProgressBar::hidden())?;
        let mut due = Instant::now();
        loop {
            let mut batch = Vec::new();
            let mut bytes = 0;
            while (batch.len() as u64) < max_letters
                && bytes < MAX_BATCH_BYTES
                && !*stop.borrow()
                && let Some(record) = records.next().transpose()?
            {
                let letter = Letter::new(&record);
                let Ok(route) = router.route(&letter, ledger)? else { continue };
                batch.push((ledger::position(&record), letter.replay(route.topic, route.partition, route.group)?));
                let parts = record.headers().map(|header| header.value()).chain([record.key(), record.value()]);
                bytes += parts.flatten().map(<[u8]>::len).sum::<usize>();
            }
            if batch.is_empty() && !*stop.borrow() {
                return Ok(());
            }
            if timeout_at(due, stop.wait_for(|&stop| stop)).await.is_ok() {
                return Err(Exit::Interrupted.because("Interrupted"));
            }
            let takes = self.rate.map_or(0.0, |rate| batch.len() as f64 / rate.get() as f64);
            due = Instant::now() + Duration::from_secs_f64(takes);
            sender.replay(batch, |state| self.routing.is_due(state), on_refusal).await?;
            bar.set_position(sender.committed + sender.refused);
        }
    }
}

/// Listens for SIGINT and SIGTERM. A transaction that is left open blocks `read_committed` consumers, so the first
/// signal only requests a stop, and the second exits at once.
fn stop_requests() -> Result<watch::Receiver<bool>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (request_stop, stop_requested) = watch::channel(false);
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let mut signals = signal(kind)?;
        let request_stop = request_stop.clone();
        tokio::spawn(async move {
            while signals.recv().await.is_some() {
                if request_stop.send_replace(true) {
                    std::process::exit(Exit::Interrupted as i32);
                }
            }
        });
    }
    Ok(stop_requested)
}

impl fmt::Display for ReplayReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.plan.planned, self.dry_run) {
            (0, _) => writeln!(f, "{}There is nothing to replay.", self.plan),
            (planned, true) => writeln!(f, "{}A real run would replay {}.", self.plan, count(planned, "letter")),
            (planned, _) if planned == self.replayed => writeln!(f, "Replayed {}.", count(planned, "letter")),
            (planned, _) => writeln!(f, "Replayed {} of {}.", number(self.replayed), count(planned, "letter")),
        }
    }
}
