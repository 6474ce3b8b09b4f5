//! Writes a listener's events to the log.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::listener::commands;
use crate::listener::event::{ListenerEvent, ResetCause};
use crate::listener::status::Status;
use crate::record::TopicPartition;
use crate::recovery::RecoveryAction;
use crate::telemetry::{LabelValue, Throttle, bounded};

const TARGET: &str = "kafka_tx::listener";

/// Logs one listener's events, and throttles those that can repeat without bound.
pub(crate) struct EventLog {
    throttle: Throttle<(&'static str, &'static str)>,
    /// Whether every "stalled" line since the last "running" line was throttled. The next "running" is then logged at
    /// DEBUG, since a stall that comes and goes would otherwise repeat that line without bound.
    were_all_stalls_throttled: AtomicBool,
}

impl EventLog {
    pub(crate) fn new() -> Self {
        Self { throttle: Throttle::new(), were_all_stalls_throttled: AtomicBool::new(false) }
    }

    pub(crate) fn write(&self, group: &str, event: &ListenerEvent) {
        let names =
            |partitions: &[TopicPartition]| partitions.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ");
        match event {
            ListenerEvent::Assigned(partitions) => {
                tracing::info!(target: TARGET, group, partitions = names(partitions), "assigned")
            }
            ListenerEvent::Revoked(partitions) => {
                tracing::info!(target: TARGET, group, partitions = names(partitions), "revoked")
            }
            ListenerEvent::Lost(partitions) => {
                let partitions = names(partitions);
                tracing::warn!(target: TARGET, group, partitions, "lost without a hand-over; unfinished work is dropped");
            }
            // The sources of the user's error are left out of the log, since they may quote the record.
            ListenerEvent::Failed(failed) => {
                let (partition, offset) = (failed.record.source(), failed.record.offset());
                let attempt = failed.attempt();
                bounded!(
                    self.throttle.admit((failed.severity.label_value(), failed.cause.type_name())),
                    info, target: TARGET, group, %partition, offset, attempt, error = failed.to_string(),
                    "an attempt failed"
                );
            }
            ListenerEvent::Recovered(failed) => {
                let (partition, offset) = (failed.record.source(), failed.record.offset());
                let by = *failed.recovery_action.lock();
                let kind = (by.label_value(), failed.cause.type_name());
                // This line is the only trace of a skipped record, so for those it is never throttled.
                bounded!(
                    if by == RecoveryAction::Skip { Some(0) } else { self.throttle.admit(kind) },
                    warn, target: TARGET, group, %partition, offset, by = by.label_value(), error = failed.to_string(),
                    "a record went to the recoverer"
                );
            }
            ListenerEvent::Rewound(error) => bounded!(
                self.throttle.admit(("rewound", error.kind().label_value())),
                warn, target: TARGET, group, error = format!("{error:#}"), "starting again from the group's offsets"
            ),
            // This line is the only trace of the deleted records, so it is never throttled.
            ListenerEvent::RecordsDeleted { partition, offsets } => tracing::error!(
                target: TARGET, group, %partition, first = offsets.start, last = offsets.end - 1,
                "records were deleted before they were read; going on after them"
            ),
            ListenerEvent::PositionReset { partition, offset, cause } => {
                self.write_reset(group, partition, *offset, *cause)
            }
            ListenerEvent::JournalAhead { partition, first_offset, records } => tracing::warn!(
                target: TARGET, group, %partition, first_offset, records,
                "stopping with rows whose offsets have not committed; only a listener with this journal goes on without \
                 writing them again"
            ),
            ListenerEvent::Crashed { partition, offset, times_alone: 0 } => bounded!(
                self.throttle.admit(("crashed", "")), warn, target: TARGET, group, %partition, offset,
                "the last owner died while it handled records from this offset on; running fewer at a time, in case one \
                 of them has killed it"
            ),
            ListenerEvent::Crashed { partition, offset, times_alone } => tracing::error!(
                target: TARGET, group, %partition, offset, times = times_alone,
                "the process has died while this record alone was running. The crash guard gives up on it after enough \
                 such deaths; if they do not end, {}",
                commands::skip(group, partition, *offset)
            ),
            ListenerEvent::Status(status) => self.write_status(group, status),
            ListenerEvent::Idle => {}
        }
    }

    fn write_reset(&self, group: &str, partition: &TopicPartition, offset: i64, cause: ResetCause) {
        let admitted = || self.throttle.admit(("reset", cause.label_value()));
        match cause {
            ResetCause::NoOffset => bounded!(
                admitted(), warn, target: TARGET, group, %partition, offset,
                "the group has no offset; unless this is its first start, that has expired or been deleted"
            ),
            ResetCause::NewPartition => bounded!(
                admitted(), info, target: TARGET, group, %partition, offset, "reading a new partition from its start"
            ),
            ResetCause::TopicRecreated => bounded!(
                admitted(), warn, target: TARGET, group, %partition, offset,
                "the topic has been deleted and created again; reading the new one from its start"
            ),
            ResetCause::Seek => {
                tracing::info!(target: TARGET, group, %partition, offset, "the program has moved the group's offset");
            }
            ResetCause::LogTruncated { from } => tracing::error!(
                target: TARGET, group, %partition, from, offset,
                "the log has lost records that had been read; going on with those that were written in their place"
            ),
        }
    }

    fn write_status(&self, group: &str, status: &Status) {
        match status {
            Status::Stalled(stalls) => {
                for stall in stalls {
                    let admitted = self.throttle.admit(("stalled", stall.kind.label_value()));
                    self.were_all_stalls_throttled.fetch_and(admitted.is_none(), Ordering::Relaxed);
                    bounded!(
                        admitted,
                        warn, target: TARGET, group, kind = stall.kind.label_value(), reason = stall.to_string(),
                        "stalled"
                    );
                }
            }
            Status::Stopped(Some(error)) => {
                tracing::error!(target: TARGET, group, error = format!("{error:#}"), "stopped")
            }
            Status::Running if self.were_all_stalls_throttled.swap(true, Ordering::Relaxed) => {
                tracing::debug!(target: TARGET, group, "running");
            }
            Status::Running => tracing::info!(target: TARGET, group, "running"),
            status => {
                self.were_all_stalls_throttled.store(false, Ordering::Relaxed);
                tracing::info!(target: TARGET, group, "{}", status.label_value());
            }
        }
    }
}
