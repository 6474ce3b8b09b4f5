//! The values of the labels on a listener's metrics. Like the metrics' names, they never change.

use crate::listener::event::ResetCause;
use crate::listener::status::{StallKind, Status};
use crate::recovery::{RecoveryAction, Severity};
use crate::telemetry::{LabelValue, label_values};

label_values! {
    SEVERITIES: Severity { Permanent => "permanent", Transient => "transient", Unmarked => "unmarked" }
    RECOVERY_ACTIONS: RecoveryAction { DeadLetter => "dead_letter", RetryTopic => "retry_topic", Skip => "skip", Custom => "custom" }
    RESET_CAUSES: ResetCause {
        NoOffset => "no_offset",
        NewPartition => "new_partition",
        TopicRecreated => "topic_recreated",
        LogTruncated => "log_truncated",
        Seek => "seek",
    }
    STATUSES: Status {
        Running => "running",
        Paused => "paused",
        Stalled => "stalled",
        Stopping => "stopping",
        Stopped => "stopped",
    }
    STALL_KINDS: StallKind {
        Consumer => "consumer",
        Offsets => "offsets",
        Handler => "handler",
        Outage => "outage",
        Recovery => "recovery",
        Output => "output",
        Commit => "commit",
        Pause => "pause",
        SlowRecord => "slow_record",
        CrashGuard => "crash_guard",
    }
}
