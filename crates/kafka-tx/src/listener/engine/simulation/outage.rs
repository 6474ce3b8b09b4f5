//! A day in which the handler never succeeds, under a backlog that never ends.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::handler;
use super::scenario::Scenario;
use crate::backoff::Backoff;
use crate::config::CommitMode;
use crate::group::GroupEvent;
use crate::listener::config::Order;
use crate::listener::crash_mark::ProcessId;
use crate::listener::engine::isolation_gate::Process;
use crate::listener::engine::limits::Limits;
use crate::listener::engine::messages::{Action, JobStatus, Now, StartCommit, StartPosition};
use crate::record::{Fetched, Position, RecordChunk, RecordFields, TimestampType, TopicPartition};
use crate::recovery::FailureCause;

const MINUTE: Duration = Duration::from_secs(60);

/// When each dead letter committed.
fn dead_letters(order: Order, rebalance_every: Duration) -> Vec<Duration> {
    let (name, began) = (TopicPartition::new("in", 0), Instant::now());
    let mut now = Now { instant: began, unix_millis: 0 };
    let limits = Limits { input_bytes: 4_000, ..Limits::default() };
    let mut scenario = Scenario { max_attempts: 4, limits, ..Scenario::new(order, CommitMode::Grouped, None) };
    scenario.config.backoff = Backoff::default();
    scenario.config.outage_limit = Some(10);
    let mut engine = scenario.engine(Process::new(ProcessId(0)), now);
    let (mut committed, mut next, mut letters) = (0, 0, Vec::new());
    let (mut is_assigned, mut rebalance_at) = (false, began);
    while now.instant < began + 1_440 * MINUTE {
        engine.set_time(now);
        if now.instant >= rebalance_at {
            let partitions = vec![name.clone()];
            is_assigned = !is_assigned;
            rebalance_at = now.instant + if is_assigned { rebalance_every } else { Duration::from_millis(1) };
            let revoked = GroupEvent::Revoked { partitions: partitions.clone(), lost: false };
            engine.on_group_event(if is_assigned { GroupEvent::Assigned(partitions) } else { revoked });
        }
        while let Some(id) = engine.fetchable().collect::<Vec<_>>().pop() {
            let (mut chunk, key) = (RecordChunk::with_capacity(name.clone(), 1, 0), i64::to_be_bytes(next));
            let timestamp_type = TimestampType::None;
            chunk.push(RecordFields {
                offset: next,
                timestamp: 1,
                timestamp_type,
                key: Some(&key),
                value: None,
                headers: &[],
            });
            engine.on_fetched(id, Fetched::new(chunk));
            next += 1;
        }
        let (actions, alarm) = engine.advance();
        engine.assert_invariants();
        if actions.is_empty() {
            now.instant = alarm.map_or(rebalance_at, |alarm| alarm.min(rebalance_at));
        }
        for action in actions {
            match action {
                Action::CompleteRebalance => engine.on_rebalance_completed(Ok(())),
                Action::SeekToCommitted(_) => {
                    next = committed;
                    let position = Position::without_epoch(committed);
                    engine.on_seek_result(Ok(vec![Ok(StartPosition::new(position, StartCommit::NotNeeded))]));
                }
                Action::RunJob(request) => {
                    let is_recovery = request.recover.is_some();
                    let (mut report, _) = handler::run(request, true, false);
                    if !is_recovery {
                        report.outputs.clear();
                        report.successes = 0;
                        report.status =
                            JobStatus::Failed { cause: Arc::new(FailureCause::handler("down")), index: None };
                    }
                    engine.on_job_report(report);
                }
                Action::Commit(commit) => {
                    letters.extend(std::iter::repeat_n(now.instant - began, commit.inputs));
                    committed = commit.offsets[0].1.offset;
                    engine.on_commit_result(commit.id, Ok(()));
                }
                _ => {}
            }
        }
    }
    letters
}

#[test]
fn the_pace_of_dead_letters_keeps_falling_and_never_ends_whatever_the_rebalances() {
    for (order, minutes) in [(Order::Partition, 2_000), (Order::Partition, 5), (Order::Key, 5)] {
        fastrand::seed(1);
        let letters = dead_letters(order, minutes * MINUTE);
        let within = |minutes| letters.partition_point(|&at| at < minutes * MINUTE);
        let counts = [within(10), within(720), within(1_440)];
        assert!(counts[0] < 100 && counts[1] < counts[2] && counts[2] < 300, "{order:?} {minutes}: {counts:?}");
    }
}
