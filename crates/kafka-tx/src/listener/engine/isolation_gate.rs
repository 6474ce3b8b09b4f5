//! Lets one consumer run a suspect while no other consumer in the process runs any record.
//!
//! A crash ends the whole process, so it can be counted against a record only if no other listener could have caused it.
//!
//! The gate closes when a consumer has a suspect. Once the running jobs have ended, the consumers take turns, with one
//! suspect each. After a while the gate opens again for about as long, so that other records are slowed down and not stopped.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::step::Step;
use crate::config::MAX_DURATION;
use crate::listener::crash_mark::{ProcessId, THIS_PROCESS};

/// Engines have no way to wake each other, so one that waits for another looks again this often.
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// How long the running jobs get to end. One of them may be waiting for a record that the gate holds back, so after that
/// the gate opens. The next wait is twice as long, so that a slow handler cannot starve the suspects.
const FIRST_WAIT_FOR_JOBS: Duration = Duration::from_secs(5);
/// Suspects take turns for this long, or for as long as they had to wait for the running jobs if that is longer.
const MIN_TIME_FOR_SUSPECTS: Duration = Duration::from_secs(1);
const MAX_TIME_OPEN: Duration = Duration::from_secs(10);

static THIS: LazyLock<Arc<Process>> = LazyLock::new(|| Process::new(*THIS_PROCESS));

/// What all the engines of a process share.
pub(super) struct Process {
    id: ProcessId,
    state: Mutex<ProcessState>,
}

#[derive(Default)]
struct ProcessState {
    last_engine: u64,
    /// How many engines are running jobs other than a suspect.
    busy: usize,
    /// The engines that have a suspect. It is the turn of the first.
    queue: VecDeque<u64>,
    /// When the gate closed, and when the running jobs had ended. `None` while it is open.
    closed: Option<(Instant, Option<Instant>)>,
    /// No suspect may close the gate before this.
    open_until: Option<Instant>,
    /// How often in a row the running jobs have not ended in time.
    failed_waits: u32,
    has_found_cause: bool,
}

impl ProcessState {
    fn open(&mut self, now: Instant, time: Duration) {
        self.closed = None;
        self.open_until = Some(now + time);
    }

    fn must_stay_open_or_schedule_wake(&self, step: &mut Step) -> bool {
        self.open_until.is_some_and(|until| !step.is_due_or_schedule_wake(until))
    }
}

impl Process {
    pub(super) fn new(id: ProcessId) -> Arc<Self> {
        Arc::new(Self { id, state: Mutex::default() })
    }

    pub(super) fn this() -> Arc<Self> {
        Arc::clone(&THIS)
    }

    pub(super) fn id(&self) -> ProcessId {
        self.id
    }
}

/// What a suspect that is in the queue has to do.
pub(super) enum Turn {
    Wait,
    Run,
    /// The gate has opened for other records, so the suspect leaves the queue and comes back later.
    Postponed,
}

/// One engine's access to its [`Process`].
pub(super) struct IsolationGate {
    process: Arc<Process>,
    engine: u64,
    is_busy: bool,
    is_queued: bool,
    /// Whether the process had suspects when this engine last looked.
    has_seen_suspects: bool,
}

/// For jobs that are not suspects.
impl IsolationGate {
    pub(super) fn new(process: Arc<Process>) -> Self {
        let engine = {
            let mut state = process.state.lock();
            state.last_engine += 1;
            state.last_engine
        };
        Self { process, engine, is_busy: false, is_queued: false, has_seen_suspects: false }
    }

    /// Whether this engine may start jobs. If so, it counts as busy until it calls [`leave`](Self::leave).
    pub(super) fn enter_or_schedule_wake(&mut self, step: &mut Step) -> bool {
        let mut state = self.process.state.lock();
        self.has_seen_suspects = state.must_stay_open_or_schedule_wake(step) || !state.queue.is_empty();
        if state.closed.is_some() {
            step.wake_at(step.now() + POLL_INTERVAL);
            return false;
        }
        state.busy += usize::from(!std::mem::replace(&mut self.is_busy, true));
        true
    }

    /// To be called when this engine runs no job.
    pub(super) fn leave(&mut self) {
        if std::mem::take(&mut self.is_busy) {
            self.process.state.lock().busy -= 1;
        }
    }

    pub(super) fn has_seen_suspects(&self) -> bool {
        self.has_seen_suspects
    }
}

/// For suspects.
impl IsolationGate {
    pub(super) fn may_queue_or_schedule_wake(&self, step: &mut Step) -> bool {
        !self.process.state.lock().must_stay_open_or_schedule_wake(step)
    }

    /// Gives up this engine's place in the queue, if it has one, and takes a new one. A suspect that has crashed the process
    /// before `goes_next`, since finding the cause spares all the others their turns.
    pub(super) fn queue(&mut self, goes_next: bool) {
        let queue = &mut self.process.state.lock().queue;
        queue.retain(|&engine| engine != self.engine);
        queue.insert(if goes_next { queue.len().min(1) } else { queue.len() }, self.engine);
        self.is_queued = true;
    }

    pub(super) fn leave_queue(&mut self) {
        if std::mem::take(&mut self.is_queued) {
            let mut state = self.process.state.lock();
            state.queue.retain(|&engine| engine != self.engine);
            if state.queue.is_empty() {
                state.closed = None;
            }
        }
    }

    /// Closes the gate if it is open.
    pub(super) fn turn_or_schedule_wake(&mut self, step: &mut Step) -> Turn {
        let (mut state, now) = (self.process.state.lock(), step.now());
        if state.must_stay_open_or_schedule_wake(step) {
            return Turn::Postponed;
        }
        let (closed_at, emptied_at) = *state.closed.get_or_insert((now, None));
        if state.busy == 0 && state.queue.front() == Some(&self.engine) {
            state.closed = Some((closed_at, emptied_at.or(Some(now))));
            state.failed_waits = 0;
            return Turn::Run;
        }
        let wait = FIRST_WAIT_FOR_JOBS.saturating_mul(2_u32.saturating_pow(state.failed_waits)).min(MAX_DURATION);
        if state.busy > 0 && now >= closed_at + wait {
            state.failed_waits += 1;
            state.open(now, wait.min(MAX_TIME_OPEN));
            return Turn::Postponed;
        }
        step.wake_at(now + POLL_INTERVAL);
        Turn::Wait
    }

    /// Opens the gate if the suspects have had their time.
    pub(super) fn end_turn(&self, now: Instant) {
        let mut state = self.process.state.lock();
        if let Some((closed_at, Some(emptied_at))) = state.closed
            && now - emptied_at >= MIN_TIME_FOR_SUSPECTS.max(emptied_at - closed_at)
        {
            state.open(now, (now - closed_at).min(MAX_TIME_OPEN));
        }
    }

    /// A record of some listener is going to the recoverer, which explains the process's crashes.
    pub(super) fn set_cause_found(&self) {
        self.process.state.lock().has_found_cause = true;
    }

    pub(super) fn has_found_cause(&self) -> bool {
        self.process.state.lock().has_found_cause
    }
}

impl Drop for IsolationGate {
    fn drop(&mut self) {
        self.leave();
        self.leave_queue();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::listener::engine::messages::Now;

    fn gates<const N: usize>() -> [IsolationGate; N] {
        let process = Process::new(ProcessId(0));
        std::array::from_fn(|_| IsolationGate::new(Arc::clone(&process)))
    }

    fn at(instant: Instant) -> Step {
        Step::new(Now { instant, unix_millis: 0 })
    }

    #[test]
    fn listeners_take_turns_and_a_suspect_that_has_crashed_before_goes_next() {
        let (mut gates, mut step) = (gates::<3>(), at(Instant::now()));
        gates.iter_mut().zip([false, false, true]).for_each(|(gate, goes_next)| gate.queue(goes_next));
        let order = [(); 4].map(|()| {
            let has_turn = |gate: &mut IsolationGate| matches!(gate.turn_or_schedule_wake(&mut step), Turn::Run);
            let index = gates.iter_mut().position(has_turn).unwrap();
            gates[index].queue(false);
            index
        });
        assert_eq!(order, [0, 2, 1, 0]);
    }

    #[test]
    fn other_records_get_half_of_the_time_however_many_suspects_there_are() {
        let ([mut isolating, mut other], start) = (gates(), Instant::now());
        let is_open = |tenth: &u32| {
            let mut step = at(start + *tenth * Duration::from_millis(100));
            isolating.end_turn(step.now());
            if isolating.may_queue_or_schedule_wake(&mut step) {
                isolating.queue(false);
                assert!(matches!(isolating.turn_or_schedule_wake(&mut step), Turn::Run));
            }
            let is_open = other.enter_or_schedule_wake(&mut step);
            other.leave();
            assert!(other.has_seen_suspects());
            is_open
        };
        assert_eq!((0..200).filter(is_open).count(), 100);
    }
}
