//! Tells a run of bad records from a dependency that is down, and probes until that is back.

use std::collections::VecDeque;
use std::time::Instant;

use super::jobs::Job;
use super::{ClaimId, Engine, Now};
use crate::FailedAttempt;

#[derive(Default)]
pub(super) struct Guard {
    limit: Option<u32>,
    /// Every record that the handler has ever succeeded with.
    successes: u64,
    /// The different records that have failed with unmarked errors since the last of those.
    streak: u32,
    pub(super) outage: Option<Outage>,
}

pub(super) struct Outage {
    pub(super) reason: String,
    probes: u32,
    next_probe: Instant,
}

/// The guard's count of successes at a record's first and latest unmarked failures.
#[derive(Clone, Copy)]
pub(super) struct Sighting {
    first: u64,
    latest: u64,
}

impl Guard {
    pub(super) fn new(limit: Option<u32>) -> Self {
        Self { limit, ..Self::default() }
    }

    pub(super) fn succeeded(&mut self, records: u32) {
        if records > 0 {
            (self.successes, self.streak, self.outage) = (self.successes + u64::from(records), 0, None);
        }
    }

    /// A record that goes on failing after a success is part of the new streak too.
    pub(super) fn failed(&mut self, seen: &mut Option<Sighting>) {
        self.count(seen.is_none_or(|seen| seen.latest != self.successes).into());
        *seen = Some(Sighting { first: seen.map_or(self.successes, |seen| seen.first), latest: self.successes });
    }

    pub(super) fn count(&mut self, failures: u32) {
        self.streak = self.streak.saturating_add(failures);
    }

    /// How many more records in a row may be given up on.
    pub(super) fn allowance(&self) -> u32 {
        self.limit.map_or(u32::MAX, |limit| limit.saturating_sub(self.streak))
    }

    /// Whether a record that has used up its attempts may be given up on.
    pub(super) fn lets_go(&mut self, seen: Option<Sighting>) -> bool {
        let Some(seen) = seen.filter(|_| self.limit.is_some_and(|limit| self.streak > limit)) else { return true };
        // Bad records that were spread among good ones fail in a row too, once only their retries are left.
        let is_outnumbered = self.successes - seen.first >= u64::from(self.streak);
        self.streak -= u32::from(is_outnumbered);
        is_outnumbered
    }
}

impl Engine {
    /// Keeps the job for a probe. Its attempts so far say nothing about its records.
    pub(super) fn declare_outage(&mut self, job: Job, failed: &FailedAttempt, now: Now) {
        let reason = format!(
            "more than {} records in a row have failed, which is taken for an outage, so none is given up on until one \
             succeeds. If the records are at fault, mark the error permanent or raise `outage_guard`. The last error: \
             {failed}",
            self.guard.limit.unwrap_or_default()
        );
        let (probes, next_probe) = self.guard.outage.take().map_or((0, now.instant), |it| (it.probes, it.next_probe));
        self.guard.outage = Some(Outage { reason, probes, next_probe });
        self.jobs.queue(Job { attempt: 1, ..job }, now);
    }

    /// Runs one job at a time, with a back-off between them.
    pub(super) fn probe(&mut self, candidates: &mut VecDeque<ClaimId>, now: Now) {
        let Some(Outage { probes, next_probe, .. }) = self.guard.outage else { return };
        if self.jobs.running() > 0 || !self.alarm.is_time(next_probe, now) {
            return;
        }
        // Every other probe is a new record, in case those that have failed are bad after all.
        let job = if probes % 2 == 0 { self.fresh_job(candidates, now) } else { None };
        let Some(job) = job.or_else(|| self.jobs.due.pop_front()).or_else(|| self.fresh_job(candidates, now)) else {
            return;
        };
        self.run(job);
        let (probes, next_probe) = (probes.saturating_add(1), now.instant + self.stall_wait(probes.saturating_add(1)));
        self.guard.outage = self.guard.outage.take().map(|outage| Outage { probes, next_probe, ..outage });
    }
}
