//! The user's code that every mode shares: it sends two outputs, inserts a row, and fails as planned.

use std::future::pending;
use std::panic::resume_unwind;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::SystemTime;

use kafka_tx::{Error, OutgoingRecord, Tx};
use kafka_tx_sqlx::Database;
use sqlx::{PgConnection, Postgres};
use tokio::sync::watch;

use super::{Phase, WorkerConfig};
use crate::faults::FaultKind;
use crate::workload::{AttemptId, Event, EventLog, Mode, Output, PlannedFault, UnitId};

/// What the handlers or callers of one mode share within one worker.
pub(super) struct ModeContext {
    pub(super) config: WorkerConfig,
    pub(super) mode: Mode,
    pub(super) event_log: Arc<EventLog>,
    pub(super) database: Database<Postgres>,
    phase: watch::Receiver<Phase>,
    output_topic: String,
    attempt_counter: AtomicU32,
}

/// Logs a `DroppedFuture` fault when it is dropped, so that the fault counts only if the hanging future really was.
struct LogFaultOnDrop<'a>(&'a ModeContext);

impl Drop for LogFaultOnDrop<'_> {
    fn drop(&mut self) {
        self.0.log_fault(FaultKind::DroppedFuture);
    }
}

impl ModeContext {
    pub(super) fn new(
        config: &WorkerConfig,
        mode: Mode,
        event_log: &Arc<EventLog>,
        database: &Database<Postgres>,
        phase: &watch::Receiver<Phase>,
    ) -> Self {
        Self {
            config: config.clone(),
            mode,
            event_log: Arc::clone(event_log),
            database: database.clone(),
            phase: phase.clone(),
            output_topic: mode.output_topic(),
            attempt_counter: AtomicU32::new(0),
        }
    }

    pub(super) fn is_working(&self) -> bool {
        *self.phase.borrow() == Phase::Working
    }

    pub(super) async fn wait_for_phase(&self, phase: Phase) {
        let _ = self.phase.clone().wait_for(|&now| now >= phase).await;
    }

    pub(super) fn planned_fault(&self, unit: UnitId) -> PlannedFault {
        PlannedFault::of(self.config.seed, self.mode, unit)
    }

    /// True for one attempt in a few seconds' worth. It goes by the count of attempts and not by the unit, which would
    /// ask for the pause again each time that it is retried.
    pub(super) fn is_pause_due(&self) -> bool {
        let period = self.mode.per_second() * 2;
        let is_due = self.attempt_counter.load(Ordering::Relaxed) % period == period - 1;
        if is_due {
            self.log_fault(FaultKind::Pause);
        }
        is_due
    }

    /// Output 0 of a new attempt at `unit`.
    pub(super) fn new_attempt(&self, unit: UnitId, will_fail: bool) -> Output {
        let attempt_id = AttemptId {
            incarnation: self.config.incarnation,
            counter: self.attempt_counter.fetch_add(1, Ordering::Relaxed),
        };
        Output { unit, attempt_id, index: 0, will_fail, via_retry_topic: false }
    }

    pub(super) fn output_records(&self, output: Output) -> [OutgoingRecord<'_, [u8; 1], [u8; 17]>; 2] {
        let record = || OutgoingRecord::to(&self.output_topic).key([output.unit.key()]);
        [0, 1].map(|index| record().partition(index.into()).value(Output { index, ..output }.encode()))
    }

    pub(super) fn send(&self, tx: &Tx, output: Output) -> Result<(), Error> {
        self.output_records(output).into_iter().try_for_each(|record| tx.send_record(record).map(drop))
    }

    pub(super) async fn insert(&self, connection: &mut PgConnection, output: Output) -> sqlx::Result<()> {
        let insert = sqlx::query("INSERT INTO work VALUES ($1, $2, $3, $4)").bind(self.mode.input_topic());
        let insert = insert.bind(i64::from(output.unit.source)).bind(i64::from(output.unit.seq));
        insert.bind(output.attempt_id.to_bits()).execute(connection).await.map(drop)
    }

    /// Carries out a planned fault: panics, hangs, or returns the error for the handler to fail with.
    pub(super) async fn fail(&self, planned_fault: PlannedFault) -> anyhow::Error {
        match planned_fault {
            PlannedFault::Panic => {
                self.log_fault(FaultKind::Panic);
                resume_unwind(Box::new("a planned panic"))
            }
            PlannedFault::Hang => {
                let _log_on_drop = LogFaultOnDrop(self);
                pending().await
            }
            _ => {
                self.log_fault(FaultKind::HandlerError);
                anyhow::anyhow!("a planned error")
            }
        }
    }

    pub(super) fn log_fault(&self, kind: FaultKind) {
        self.event_log.append(&Event::FaultFired(self.mode, kind, SystemTime::now()));
    }

    pub(super) fn log_crash(&self, error: &Error) {
        let incarnation = self.config.incarnation;
        let mode = self.mode.input_topic();
        self.event_log.append(&Event::Crashed(format!(
            "incarnation {incarnation} gave up in {mode} with {:?}: {error:#}",
            error.kind()
        )));
    }
}
