//! Many records, each a unit of its own, staged into one buffer.

use std::slice;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Bound, Errand};
use crate::listener::engine::{End, Report};
use crate::listener::handler::{Failed, Function, One};
use crate::recovery::Cause;
use crate::transaction::{Stage, Unit};
use crate::{FailedAttempt, Failure, Record, Severity, Tx};

/// A run ends after this long or this much output, so that results reach a commit and other tasks get their turn.
const SLICE: Duration = Duration::from_millis(1);
const SLICE_BYTES: usize = 256 << 10;

fn stage_for(errand: &Errand) -> Arc<Stage> {
    let (stage, records) = (Stage::new(&errand.context.producers, None), &errand.work.records);
    // The best guess at the output is the input.
    stage.reserve(records.len(), records.iter().map(Record::size).sum::<usize>().min(SLICE_BYTES));
    stage
}

#[inline]
async fn one<H: Function<Args, S, One>, Args, S>(
    bound: &Bound<H, S>,
    errand: &Errand,
    record: &Record,
    tx: Tx,
    on_wait: impl FnOnce(),
) -> Result<Unit, Failed> {
    let context = &*errand.context;
    let body = async {
        let Some(record) = context.before(record, errand.work.attempt) else { return Ok(()) };
        let records = slice::from_ref(&*record);
        let result = bound.handler.invoke(bound.input(errand, records, &tx)).await;
        context.after(records, result.is_ok());
        result
    };
    context.attempt(&tx, body, on_wait).await
}

/// Handles records in turn until one fails or has to wait. The rest are handed back at that moment, so that they never
/// wait for a record of another key.
pub(super) async fn run<H: Function<Args, S, One>, Args, S>(bound: &Bound<H, S>, errand: Errand) {
    let (id, records, stage) = (errand.work.id, &errand.work.records, stage_for(&errand));
    let (mut units, mut bytes, began) = (Vec::with_capacity(records.len()), 0, Instant::now());
    let mut end = End::Returned { brisk: true };
    for (ended, record) in (0..).zip(records) {
        let mut waited = false;
        let on_wait = || {
            waited = true;
            if records.len() > 1 {
                errand.send(Report::new(id, std::mem::take(&mut units), stage.take_ended(), End::Busy));
            }
        };
        match one(bound, &errand, record, stage.handle(ended), on_wait).await {
            Ok(unit) => {
                bytes += unit.bytes;
                units.push(unit);
            }
            Err(Failed(cause)) => {
                end = End::Failed { cause, index: None };
                break;
            }
        }
        if waited || bytes >= SLICE_BYTES || began.elapsed() >= SLICE {
            end = End::Returned { brisk: false };
            break;
        }
    }
    errand.send(Report::new(id, units, stage.take_ended(), end));
}

/// Handles every record of a batch. One that fails is recovered on the spot, unless it is not at fault.
pub(super) async fn run_as_batch<H: Function<Args, S, One>, Args, S>(bound: &Bound<H, S>, errand: Errand) {
    let (context, work, stage) = (&*errand.context, &errand.work, stage_for(&errand));
    let (mut units, mut recovered, mut handles) = (Vec::new(), Vec::new(), (0..).map(|ended| stage.handle(ended)));
    let fail =
        |cause, index| errand.send(Report::new(work.id, Vec::new(), Arc::default(), End::Failed { cause, index }));
    let mut next_tx = || handles.next().expect("the range has no end");
    for (index, record) in work.records.iter().enumerate() {
        tokio::task::coop::consume_budget().await;
        let cause = match one(bound, &errand, record, next_tx(), || {}).await {
            Ok(unit) => {
                units.push(unit);
                continue;
            }
            Err(Failed(cause)) => cause,
        };
        let (severity, origin) = (context.policy.severity(&cause), Arc::clone(&context.origin));
        let (record, attempt) = (record.clone(), work.attempt);
        let failed = FailedAttempt { record, cause, severity, attempt, failures: attempt, refusals: 0, origin };
        if severity == Severity::Transient {
            return fail(failed.cause, Some(index));
        }
        if severity == Severity::Unmarked {
            context.guard.another_record_failed();
        }
        match context.recover(failed.clone(), &next_tx()).await {
            Ok(unit) => units.push(unit),
            // The engine then isolates the record, and deals with the recoverer's failure as for any other.
            Err(_) => return fail(failed.cause, Some(index)),
        }
        recovered.push(failed);
    }
    if let Some(last) = recovered.iter().rfind(|failed| failed.severity == Severity::Unmarked)
        && context.guard.is_outage()
    {
        return fail(Arc::new(Cause::handler(Failure::transient(context.guard.explain(last)))), None);
    }
    errand.send(Report { recovered, ..Report::new(work.id, units, stage.take_ended(), End::Returned { brisk: true }) });
}
