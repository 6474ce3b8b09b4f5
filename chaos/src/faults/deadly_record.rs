//! Writes an input that aborts whichever worker handles it, and restarts workers until the listener has got past it.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::time::sleep;

use super::inject::{Impact, Injector};
use super::schedule::ScheduledFault;
use crate::environment::{InputProducer, WorkerProcesses};
use crate::workload::{Event, EventLog};

/// Each abort costs a session time-out, and faults in the brokers and the network go on meanwhile.
const TIME_LIMIT: Duration = Duration::from_secs(600);
const AFTER_DELETION: Duration = Duration::from_secs(15);
const SUPERVISOR_INTERVAL: Duration = Duration::from_millis(100);

impl Injector<'_> {
    pub(super) async fn inject_deadly_record(
        &self,
        workers: &mut WorkerProcesses,
        inputs: &InputProducer,
        scheduled: ScheduledFault,
    ) -> Result<Impact> {
        let modes =
            Vec::from_iter(self.options.scenario.modes().into_iter().filter(|&mode| scheduled.kind.can_hit(mode)));
        let Some(&mode) = modes.get(usize::from(scheduled.target) % modes.len().max(1)) else {
            return Ok(("no listener".into(), Vec::new()));
        };
        let unit = loop {
            match inputs.write_deadly_record(mode)? {
                Some(unit) => break unit,
                None => sleep(SUPERVISOR_INTERVAL).await,
            }
        };
        EventLog::open(&self.options.scenario.directory())?.append(&Event::Deadly(mode, unit));

        let deadline = Instant::now() + TIME_LIMIT;
        let mut aborts = 0;
        let mut gone_since = None;
        while self.monitor.next_seq(mode, unit.source) <= unit.seq {
            ensure!(Instant::now() < deadline, "{mode:?} has not got past its deadly {unit} after {aborts} aborts");
            aborts += workers.restart_aborted()?;
            // A worker may have fetched the record just before its topic was deleted.
            if inputs.is_deleted(mode, unit) && gone_since.get_or_insert_with(Instant::now).elapsed() > AFTER_DELETION {
                break;
            }
            sleep(SUPERVISOR_INTERVAL).await;
        }
        aborts += workers.restart_aborted()?;
        Ok((format!("{mode:?}, with {aborts} aborts"), Vec::from_iter((aborts > 0).then_some(mode))))
    }
}
