//! Records that kill the process.

use std::time::Duration;

use super::model::Simulation;
use super::scenario::Scenario;
use super::some_batches;
use crate::config::CommitMode;
use crate::listener::config::{Batching, Order};
use crate::seeds::seeds;

fn any_scenario(is_deadly: fn(i32, i64) -> bool) -> Scenario {
    let (order, mode, batching) = match fastrand::u8(..5) {
        0 => (Order::Partition, CommitMode::Grouped, None),
        1 => (Order::Key, CommitMode::Grouped, None),
        2 => (Order::Partition, CommitMode::Alone, None),
        3 => (Order::Partition, CommitMode::Grouped, some_batches(Batching::per_poll())),
        _ => (Order::Partition, CommitMode::Alone, some_batches(Batching::per_poll())),
    };
    let mut scenario = Scenario { is_deadly, ..Scenario::new(order, mode, batching) };
    scenario.config.outage_limit = Some(10);
    scenario
}

fn seeded(seed: u64, is_deadly: fn(i32, i64) -> bool) -> Simulation {
    fastrand::seed(seed);
    Simulation::new(seed, any_scenario(is_deadly))
}

#[test]
fn only_the_records_that_kill_the_process_are_recovered_whatever_else_goes_wrong() {
    for seed in seeds(100) {
        let mut simulation =
            seeded(seed, |partition, offset| matches!((partition, offset), (0, 0 | 1) | (1, 33) | (2, 58)));
        simulation.run_with_faults(600);
        simulation.run_to_the_end();
        simulation.assert_each_input_has_one_output_in_order();
    }
}

#[test]
fn a_record_is_recovered_after_two_crashes_that_single_it_out_and_three_alone() {
    for seed in seeds(50) {
        let mut simulation = seeded(seed, |partition, offset| (partition, offset) == (1, 0));
        simulation.run_to_the_end();
        simulation.assert_each_input_has_one_output_in_order();
        assert_eq!(simulation.crashes, 5, "seed {seed}");
    }
}

#[test]
fn a_suspect_does_not_deadlock_with_a_handler_that_waits_for_another_listener() {
    for seed in seeds(20) {
        let mut simulation = seeded(seed, |partition, offset| (partition, offset) == (1, 0));
        simulation.run_beside_a_job_that_waits_for_another();
        simulation.run_to_the_end();
        simulation.assert_each_input_has_one_output_in_order();
    }
}

#[test]
fn when_every_record_kills_the_process_each_past_the_outage_limit_takes_twice_the_crashes() {
    for seed in 0..10 {
        let mut simulation = seeded(seed, |_, _| true);
        let recovered = [100, 400, 800].map(|crashes| simulation.recovered_after(crashes));
        assert!(recovered[0] >= 10 && recovered[0] < recovered[2] && recovered[2] <= 17, "seed {seed}: {recovered:?}");
    }
}

#[test]
fn with_stall_on_outage_no_record_past_the_limit_is_recovered() {
    fastrand::seed(0);
    let mut scenario = any_scenario(|_, _| true);
    scenario.config.stall_on_outage = true;
    assert_eq!(Simulation::new(0, scenario).recovered_after(400), 10);
}

#[test]
fn a_stop_at_any_moment_leaves_nothing_that_counts_as_a_crash() {
    let scenario = || {
        let mut scenario = any_scenario(|_, _| false);
        scenario.config.stop_timeout = Duration::from_secs(60);
        scenario
    };
    let mut was_marked = false;
    for seed in seeds(300) {
        fastrand::seed(seed);
        let mut simulation = Simulation::new(seed, scenario());
        simulation.run_without_faults(fastrand::usize(..30));
        was_marked |= simulation.has_mark_of_running_records();
        simulation.restart(scenario());
        assert!(!simulation.has_mark_of_running_records(), "seed {seed}");
    }
    assert!(was_marked);
}
