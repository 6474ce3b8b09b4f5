//! Lets one consumer run a record while no other consumer in the process runs any.
//!
//! A crash ends the whole process, so it can be counted against a record only if no other listener could have caused it.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::Mutex;

use super::step::Step;
use crate::listener::crash_mark::{ProcessId, THIS_PROCESS};

/// Engines have no way to wake each other, so one that waits for another looks again this often.
const POLL_INTERVAL: Duration = Duration::from_millis(5);

static THIS: LazyLock<Arc<Process>> = LazyLock::new(|| Process::new(*THIS_PROCESS));

/// What all the engines of a process share.
pub(super) struct Process {
    id: ProcessId,
    state: Mutex<ProcessState>,
}

#[derive(Default)]
struct ProcessState {
    /// How many engines are running jobs.
    busy: usize,
    is_reserved: bool,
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

/// One engine's access to its [`Process`].
pub(super) struct IsolationGate {
    process: Arc<Process>,
    is_busy: bool,
    has_reserved: bool,
}

impl IsolationGate {
    pub(super) fn new(process: Arc<Process>) -> Self {
        Self { process, is_busy: false, has_reserved: false }
    }

    /// Whether this engine may start jobs. If so, it counts as busy until it calls [`leave`](Self::leave).
    pub(super) fn enter_or_schedule_wake(&mut self, step: &mut Step) -> bool {
        let mut state = self.process.state.lock();
        if state.is_reserved && !self.has_reserved {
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

    /// Keeps other engines from starting jobs until [`release`](Self::release), and returns whether theirs have ended.
    pub(super) fn reserve_or_schedule_wake(&mut self, step: &mut Step) -> bool {
        let mut state = self.process.state.lock();
        self.has_reserved |= !std::mem::replace(&mut state.is_reserved, true);
        let is_alone = self.has_reserved && state.busy == usize::from(self.is_busy);
        if !is_alone {
            step.wake_at(step.now() + POLL_INTERVAL);
        }
        is_alone
    }

    pub(super) fn release(&mut self) {
        if std::mem::take(&mut self.has_reserved) {
            self.process.state.lock().is_reserved = false;
        }
    }
}

impl Drop for IsolationGate {
    fn drop(&mut self) {
        self.leave();
        self.release();
    }
}
