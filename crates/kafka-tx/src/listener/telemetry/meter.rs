//! A listener's counters, and the histogram of its handler's duration.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Instant;

use metrics::Label;

use super::labels::{RECOVERY_ACTIONS, RESET_CAUSES, SEVERITIES};
use crate::listener::event::ListenerEvent;
use crate::telemetry::LabelValue;
use crate::telemetry::catalogue::{self, *};

/// In each second, the first this many handler calls are all timed. The chance of timing a call then halves after each
/// further this many samples. So a slow handler has every call timed, and a million calls give 3,000 samples.
const SAMPLES_PER_HALVING: u32 = 256;

pub(crate) struct ListenerMeter {
    pub(super) group: Label,
    /// How many handler calls have been timed since the last `tick`.
    samples: AtomicU32,
}

/// Records a handler call's duration when it is dropped, so that a call which panics or is cancelled counts too.
pub(crate) struct HandlerTimer<'a> {
    meter: &'a ListenerMeter,
    began: Instant,
}

impl ListenerMeter {
    pub(crate) fn new(group: &str) -> Self {
        Self { group: Label::new("group", Arc::<str>::from(group)), samples: AtomicU32::new(0) }
    }

    pub(crate) fn group(&self) -> &str {
        self.group.value()
    }

    /// Called once a second, to start the sampling afresh. It also adds 0 to every counter, so that each series exists
    /// even if the metrics recorder was installed after the listener started.
    pub(super) fn tick(&self) {
        self.samples.store(0, Ordering::Relaxed);
        catalogue::describe();
        [RECORDS, RETRIES, FOREIGN, DELETED, REWINDS, CRASHES]
            .iter()
            .for_each(|counter| counter.add([self.group.clone()], 0));
        SEVERITIES.iter().for_each(|word| FAILURES.add(self.labels_with(word.label("severity")), 0));
        RECOVERY_ACTIONS.iter().for_each(|word| RECOVERED.add(self.labels_with(word.label("by")), 0));
        RESET_CAUSES.iter().for_each(|word| RESETS.add(self.labels_with(word.label("cause")), 0));
        ["assigned", "revoked", "lost"].into_iter().for_each(|kind| self.count_rebalances(kind, 0));
    }

    /// Starts to time a handler call, if that call is sampled.
    #[inline]
    pub(crate) fn time_handler(&self) -> Option<HandlerTimer<'_>> {
        let halvings = self.samples.load(Ordering::Relaxed) / SAMPLES_PER_HALVING;
        (fastrand::u32(..).trailing_zeros() >= halvings).then(|| {
            self.samples.fetch_add(1, Ordering::Relaxed);
            HandlerTimer { meter: self, began: Instant::now() }
        })
    }

    pub(crate) fn committed(&self, records: usize) {
        RECORDS.add([self.group.clone()], records as u64);
    }

    pub(crate) fn passed_over_foreign_record(&self) {
        FOREIGN.add([self.group.clone()], 1);
    }

    pub(crate) fn retried(&self) {
        RETRIES.add([self.group.clone()], 1);
    }

    pub(crate) fn count(&self, event: &ListenerEvent) {
        match event {
            ListenerEvent::Assigned(_) => self.count_rebalances("assigned", 1),
            ListenerEvent::Revoked(_) => self.count_rebalances("revoked", 1),
            ListenerEvent::Lost(_) => self.count_rebalances("lost", 1),
            ListenerEvent::Failed(failed) => FAILURES.add(self.labels_with(failed.severity.label("severity")), 1),
            ListenerEvent::Recovered(failed) => {
                RECOVERED.add(self.labels_with(failed.recovery_action.lock().label("by")), 1)
            }
            ListenerEvent::Rewound(_) => REWINDS.add([self.group.clone()], 1),
            ListenerEvent::RecordsDeleted { offsets, .. } => {
                DELETED.add([self.group.clone()], offsets.end.abs_diff(offsets.start));
            }
            ListenerEvent::PositionReset { cause, .. } => RESETS.add(self.labels_with(cause.label("cause")), 1),
            ListenerEvent::Crashed { .. } => CRASHES.add([self.group.clone()], 1),
            ListenerEvent::JournalAhead { .. } | ListenerEvent::Idle | ListenerEvent::Status(_) => {}
        }
    }

    fn count_rebalances(&self, kind: &'static str, count: u64) {
        REBALANCES.add(self.labels_with(kind.label("kind")), count);
    }

    /// The group's label and `label`.
    pub(super) fn labels_with(&self, label: Label) -> [Label; 2] {
        [self.group.clone(), label]
    }
}

impl Drop for HandlerTimer<'_> {
    #[cold]
    fn drop(&mut self) {
        HANDLER_TIME.record(&self.meter.group, self.began.elapsed().as_secs_f64());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_calls_are_all_timed_and_many_are_sampled() {
        fastrand::seed(1);
        let meter = ListenerMeter::new("g");
        let timed = |calls| (0..calls).filter_map(|_| meter.time_handler()).count();
        assert!((2_500..3_500).contains(&timed(1_000_000)));
        meter.tick();
        assert_eq!(timed(256), 256);
    }
}
