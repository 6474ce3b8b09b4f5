//! The modes that run a listener, and their handlers.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use kafka_tx::{
    Attempt, Backoff, Batch, Batching, CommitMode, Failure, GroupProtocol, Kafka, Listener, OffsetReset, Order, Record,
    RetryTopics, State, Tx,
};
use kafka_tx_sqlx::Db;
use sqlx::Postgres;

use super::pauses::pause_now_and_then;
use super::{ModeContext, Phase, Protocol, SESSION_TIMEOUT, retry_start_up};
use crate::workload::{DEADLY_HEADER, Mode, Output, PlannedFault, UnitId};

const HANDLER_DEADLINE: Duration = Duration::from_secs(2);
const HANDLER_PAUSE: Duration = Duration::from_millis(200);

pub(super) async fn run(context: &Arc<ModeContext>, kafka: &Kafka) {
    while let Some(listener) = retry_start_up(context, || listener(context, kafka).start()).await {
        let ended = tokio::select! {
            ended = listener.stopped() => ended,
            failed = pause_now_and_then(context, &listener) => failed,
            () = context.wait_for_phase(Phase::Stopping) => listener.stop().await,
        };
        match ended {
            Ok(()) => return,
            Err(error) => context.log_crash(&error),
        }
    }
}

fn listener(context: &Arc<ModeContext>, kafka: &Kafka) -> Listener {
    let mut builder = kafka
        .listener(context.mode.input_topic(), [context.mode.input_topic()])
        .state(Arc::clone(context))
        .handler_deadline(HANDLER_DEADLINE)
        .backoff(Backoff::fixed(Duration::from_millis(20)))
        // With the default, twenty idle consumers would take up a small machine.
        .property("fetch.wait.max.ms", "300")
        // With the default, a run would end with half a minute's wait for new partitions to be noticed.
        .property("topic.metadata.refresh.interval.ms", "5000");
    if context.mode.starts_at_latest() {
        builder = builder.offset_reset(OffsetReset::Latest);
    }
    builder = match context.config.protocol {
        Protocol::Eager => builder.group_protocol(GroupProtocol::Eager).session_timeout(SESSION_TIMEOUT),
        Protocol::Cooperative => builder.group_protocol(GroupProtocol::Cooperative).session_timeout(SESSION_TIMEOUT),
        Protocol::Consumer => builder.group_protocol(GroupProtocol::Consumer),
    };
    if context.config.static_member {
        builder = builder.static_member(format!("worker{}", context.config.worker));
    }
    let chain = RetryTopics::new(3, Backoff::fixed(Duration::from_millis(200)));
    match context.mode {
        Mode::Alone => builder.commit_mode(CommitMode::Alone).concurrency(2).run(forward),
        Mode::Keys => builder.order(Order::Key).run(forward),
        Mode::Batches => builder.batching(Batching::per_poll().max_records(2_000)).run_batch(forward_batch),
        // The limit is above the rate of the input, so it is reached whenever there is a backlog.
        Mode::Retries => builder.rate_limit(context.mode.per_second() * 5).retry_topics(chain).run(forward),
        Mode::Journal => {
            builder.journal(context.database.clone()).order(Order::Key).concurrency(4).run(insert_and_forward)
        }
        Mode::SharedJournal => {
            let order = if context.config.worker.is_multiple_of(2) { Order::Key } else { Order::Partition };
            builder
                .journal(context.database.clone())
                .shared_database_commits(true)
                .order(order)
                .concurrency(2)
                .run(insert_and_forward)
        }
        _ => builder.run(forward),
    }
}

/// Aborts the process if the record is deadly.
fn unit_of(record: &Record, context: &ModeContext) -> Result<UnitId> {
    if record.header(DEADLY_HEADER).is_some() {
        std::fs::write(context.config.abort_notice(), "")?;
        std::process::abort();
    }
    record.value().and_then(UnitId::decode).context("not an input")
}

async fn forward(
    record: Record,
    Attempt(attempt): Attempt,
    State(context): State<Arc<ModeContext>>,
    tx: Tx,
) -> Result<()> {
    let unit = unit_of(&record, &context)?;
    // This wait gives later records the chance to overtake this one.
    if context.mode == Mode::Keys && unit.seq % 100 == 0 {
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
    if context.is_pause_due() {
        context.send(&tx, context.new_attempt(unit, true))?;
        return Err(Failure::pause_listener(HANDLER_PAUSE, "a planned pause").into());
    }
    let planned_fault = context.planned_fault(unit);
    let output = Output {
        via_retry_topic: record.topic().ends_with("-retry"),
        ..context.new_attempt(unit, planned_fault.fails(attempt))
    };
    context.send(&tx, output)?;
    if !output.will_fail {
        return Ok(());
    }
    if context.mode == Mode::Alone {
        // The flush puts the outputs on the broker, where a wrong commit would make them visible.
        tx.flush().await?;
    }
    Err(context.fail(planned_fault).await)
}

async fn insert_and_forward(
    record: Record,
    Attempt(attempt): Attempt,
    State(context): State<Arc<ModeContext>>,
    mut db: Db<Postgres>,
    tx: Tx,
) -> Result<()> {
    let unit = unit_of(&record, &context)?;
    let planned_fault = context.planned_fault(unit);
    let output = context.new_attempt(unit, planned_fault.fails(attempt));
    context.insert(&mut db, output).await?;
    context.send(&tx, output)?;
    if output.will_fail { Err(context.fail(planned_fault).await) } else { Ok(()) }
}

async fn forward_batch(
    batch: Batch<Record>,
    Attempt(attempt): Attempt,
    context: State<Arc<ModeContext>>,
    tx: Tx,
) -> Result<()> {
    let units = batch.iter().map(|record| unit_of(record, &context)).collect::<Result<Vec<_>>>()?;
    let failing_index = units.iter().position(|&unit| context.planned_fault(unit).fails(attempt));
    units.iter().try_for_each(|&unit| context.send(&tx, context.new_attempt(unit, failing_index.is_some())))?;
    let Some(index) = failing_index else { return Ok(()) };
    let planned_fault = context.planned_fault(units[index]);
    let error = context.fail(planned_fault).await;
    // The error names most poison records by index. The listener has to find the rest by splitting the batch.
    Err(if planned_fault == PlannedFault::Poison && units[index].seq % 4 != 0 {
        Failure::at(index, error).into()
    } else {
        error
    })
}
