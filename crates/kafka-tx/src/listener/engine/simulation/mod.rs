//! Seeded runs of the engine against a model of Kafka that delays, reorders, refuses and rebalances.
//!
//! The engine's invariants are asserted after every step.

mod crashes;
mod handler;
mod hooks;
mod model;
mod outage;
mod scenario;

use std::collections::BTreeSet;
use std::time::Duration;

use self::model::Simulation;
use self::scenario::Scenario;
use super::limits::Limits;
use crate::config::CommitMode;
use crate::listener::config::{Batching, Order};
use crate::seeds::seeds;

/// Every input gives one output or one dead letter, in order, and the lag ends at zero.
fn assert_exactly_once(scenario: impl Fn() -> Scenario) {
    let mut seen = BTreeSet::new();
    for seed in seeds(100) {
        fastrand::seed(seed);
        let mut simulation = Simulation::new(seed, scenario());
        simulation.run_with_faults(600);
        if seed % 4 == 0 {
            simulation.restart(scenario());
        }
        simulation.run_to_the_end();
        simulation.assert_each_input_has_one_output_in_order();
        seen.append(&mut simulation.faults);
    }
    assert_eq!(Vec::from_iter(seen), model::FAULTS, "every fault fires");
}

fn some_batches(batching: Batching) -> Option<Batching> {
    Some(batching.max_records(fastrand::usize(1..20)).max_wait(Duration::from_millis(fastrand::u64(0..50))))
}

#[test]
fn records_in_partition_order_commit_once() {
    assert_exactly_once(|| Scenario::new(Order::Partition, CommitMode::Grouped, None));
}

#[test]
fn records_in_key_order_commit_once() {
    assert_exactly_once(|| Scenario::new(Order::Key, CommitMode::Grouped, None));
}

#[test]
fn records_that_share_database_commits_commit_once_and_keep_to_their_lead() {
    for order in [Order::Partition, Order::Key] {
        assert_exactly_once(|| {
            let mut scenario = Scenario::new(order, CommitMode::Grouped, None);
            scenario.config.shares_database_commits = true;
            scenario.config.max_journal_lead = fastrand::u32(1..40);
            scenario
        });
    }
}

#[test]
fn only_a_listener_with_many_partitions_commits_larger_transactions() {
    let largest = |many_partitions| {
        let of_seed = |seed| {
            fastrand::seed(seed);
            let limits = Limits { transaction_records: 2, many_partitions, ..Limits::default() };
            let mut simulation = Simulation::new(
                seed,
                Scenario { limits, ..Scenario::new(Order::Partition, CommitMode::Grouped, None) },
            );
            simulation.run_to_the_end();
            simulation.assert_each_input_has_one_output_in_order();
            simulation.largest_transaction
        };
        (0..20).map(of_seed).max().unwrap()
    };
    assert_eq!((largest(3), largest(2)), (2, 4));
}

#[test]
fn records_committed_alone_commit_once() {
    assert_exactly_once(|| Scenario::new(Order::Partition, CommitMode::Alone, None));
}

#[test]
fn batches_across_partitions_commit_once() {
    assert_exactly_once(|| Scenario::new(Order::Partition, CommitMode::Grouped, some_batches(Batching::per_poll())));
}

#[test]
fn batches_of_one_partition_commit_once() {
    assert_exactly_once(|| {
        Scenario::new(Order::Partition, CommitMode::Grouped, some_batches(Batching::per_partition()))
    });
}

#[test]
fn batches_committed_alone_commit_once() {
    assert_exactly_once(|| Scenario::new(Order::Partition, CommitMode::Alone, some_batches(Batching::per_poll())));
}
