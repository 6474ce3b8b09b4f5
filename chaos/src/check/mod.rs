//! The checker. It uses nothing of the library: it reads with a plain client and plain SQL, once the workers have
//! stopped.

mod anomaly;
mod audit;
mod catch_up;
mod growth;
mod read;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use anyhow::Result;
use kafka_tx_test::Cluster;
use sqlx::PgPool;
use tokio::task::block_in_place;

pub(crate) use self::anomaly::{Anomaly, Findings};
use self::audit::Audit;
pub(crate) use self::audit::Totals;
pub(crate) use self::growth::{Gauge, Trend};
pub(crate) use self::read::reader;
use crate::workload::{Event, EventLog, Mode, source_of};

/// Reads what a run has left in Kafka, in the database and in the event log.
pub(crate) struct Checker {
    pub(crate) seed: u64,
    pub(crate) cluster: Cluster,
    pub(crate) database: PgPool,
    pub(crate) directory: PathBuf,
}

impl Checker {
    pub(crate) async fn shared_rows(&self, mode: Mode) -> Result<i64> {
        read::shared_rows(&self.database, mode).await
    }

    /// Checks every output, dead letter and row of `mode`, from the start. The workers must have stopped.
    pub(crate) async fn audit(&self, mode: Mode, findings: &mut Findings) -> Result<Totals> {
        let mut audit = Audit::new(self.seed, mode, findings);
        let mut generation = 0;
        EventLog::read(&self.directory, |event| match event {
            Event::Began(event_mode, unit) if event_mode == mode => audit.add_call(unit),
            Event::Returned(event_mode, unit, outcome) if event_mode == mode => audit.add_outcome(unit, outcome, true),
            Event::HookCalled(event_mode, unit, outcome) if event_mode == mode => {
                audit.add_outcome(unit, outcome, false)
            }
            Event::Deadly(event_mode, unit) if event_mode == mode => audit.add_deadly(unit),
            Event::Deleted(event_mode, partitions) if event_mode == mode => {
                for (partition, deleted) in partitions.into_iter().enumerate() {
                    audit.add_deleted_partition(source_of(generation, partition), deleted);
                }
                generation += 1;
            }
            _ => {}
        })?;
        if mode.is_listener() {
            let written = self.cluster.end_offsets(&mode.input_topic()).await;
            let consumed = self.cluster.committed_offsets(&mode.input_topic(), &mode.input_topic()).await;
            for (partition, (written, consumed)) in written.into_iter().zip(consumed).enumerate() {
                audit.add_partition(
                    source_of(generation, partition),
                    written.try_into()?,
                    consumed.unwrap_or(0).try_into()?,
                );
            }
        }
        block_in_place(|| {
            let bootstrap = self.cluster.bootstrap();
            read::topic(bootstrap, &mode.output_topic(), |partition, at, key, value| {
                audit.add_output(partition, at, key, value)
            })?;
            let mut dead_letters = mode.dead_letter_topic().into_iter();
            dead_letters
                .try_for_each(|it| read::topic(bootstrap, &it, |_, _, key, value| audit.add_dead_letter(key, value)))
        })?;
        read::rows(&self.database, mode, |unit, attempt_id| audit.add_row(unit, attempt_id)).await?;
        Ok(audit.finish())
    }
}
