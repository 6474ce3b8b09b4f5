//! Deaths of the process, and a second listener in it that a suspect has to wait for.

use std::sync::Arc;

use super::{PARTITIONS, Simulation};
use crate::listener::crash_mark::{ProcessId, Scope};
use crate::listener::engine::isolation_gate::{IsolationGate, Process};
use crate::listener::engine::messages::{Action, JobRequest, Now};
use crate::listener::engine::simulation::hooks::HookChecker;
use crate::listener::engine::step::Step;

pub(super) struct OtherListener {
    gate: IsolationGate,
    is_running_a_job: bool,
}

impl OtherListener {
    pub(super) fn new(process: &Arc<Process>) -> Self {
        Self { gate: IsolationGate::new(Arc::clone(process)), is_running_a_job: false }
    }

    pub(super) fn start_or_finish_a_job(&mut self, now: Now) {
        match self.is_running_a_job {
            true => self.finish_its_job(),
            false => self.is_running_a_job = self.gate.enter_or_schedule_wake(&mut Step::new(now)),
        }
    }

    pub(super) fn finish_its_job(&mut self) {
        self.is_running_a_job = false;
        self.gate.leave();
    }
}

impl Simulation {
    pub(super) fn is_deadly(&self, request: &JobRequest) -> bool {
        let is_deadly = |record: &crate::Record| (self.scenario.is_deadly)(record.partition(), record.offset());
        request.recover.is_none() && request.records.iter().any(is_deadly)
    }

    /// Each commit that is in flight may still take effect. The process is restarted at once.
    pub(super) fn crash(&mut self) {
        for action in std::mem::take(&mut self.pending) {
            if let Action::Commit(commit) = action
                && fastrand::bool()
            {
                let _ = self.commit(&commit);
            }
        }
        self.hooks = HookChecker::default();
        self.crashes += 1;
        self.start_process(ProcessId(self.crashes));
    }

    /// A job that is about to start must not join one whose mark says that it runs alone.
    pub(super) fn assert_suspect_runs_alone(&self, request: &JobRequest) {
        let jobs = self.pending.iter().filter_map(|it| if let Action::RunJob(job) = it { Some(job) } else { None });
        let running = Vec::from_iter(jobs.chain([request]).flat_map(|job| &job.records));
        let runs_alone = |record: &&crate::Record| {
            let mark = self.marks.get(&record.partition()).copied().unwrap_or_default();
            let is_marked = mark.running_in == Some(self.process.id()) && matches!(mark.scope, Scope::Isolated { .. });
            is_marked && self.offsets[&record.partition()] == record.offset()
        };
        let is_alone = running.len() == 1 && !self.other_listener.is_running_a_job;
        assert!(is_alone || !running.iter().any(runs_alone), "seed {}: a suspect does not run alone", self.seed);
    }

    /// How many records have gone to the recoverer by the time that the process has died so often.
    pub(in crate::listener::engine::simulation) fn recovered_after(&mut self, crashes: u32) -> usize {
        self.injects_faults = false;
        self.run_until(|simulation| {
            simulation.assign();
            simulation.crashes == crashes
        });
        (0..PARTITIONS).map(|partition| self.visible.get(&partition).map_or(0, Vec::len)).sum()
    }

    /// Crashes until the next records are suspects, and then gives the other listener a job that ends only when it has been
    /// allowed to start a second one, as if it waited for that. Returns when it has.
    pub(in crate::listener::engine::simulation) fn run_beside_a_job_that_waits_for_another(&mut self) {
        self.recovered_after(2);
        self.other_listener.start_or_finish_a_job(self.now);
        let mut second = IsolationGate::new(Arc::clone(&self.process));
        let mut was_held_back = false;
        self.run_until(|simulation| {
            simulation.assign();
            let may_start = second.enter_or_schedule_wake(&mut Step::new(simulation.now));
            second.leave();
            was_held_back |= !may_start;
            was_held_back && may_start
        });
        self.other_listener.finish_its_job();
    }

    /// Whether an owner that came now would count a crash.
    pub(in crate::listener::engine::simulation) fn has_mark_of_running_records(&self) -> bool {
        self.marks.values().any(|mark| mark.running_in.is_some())
    }

    pub(in crate::listener::engine::simulation) fn run_without_faults(&mut self, steps: usize) {
        self.injects_faults = false;
        self.assign();
        for _ in 0..steps {
            self.advance();
            self.step();
        }
    }
}
