//! The fixed values of metric labels and span fields. Dashboards depend on them, so they never change.

use metrics::Label;

use crate::error::ErrorKind;
use crate::outcome::Outcome;

/// A value that has a fixed text in metric labels and span fields.
pub(crate) trait LabelValue {
    fn label_value(&self) -> &'static str;

    fn label(&self, name: &'static str) -> Label {
        Label::from_static_parts(name, self.label_value())
    }
}

impl LabelValue for &'static str {
    fn label_value(&self) -> &'static str {
        self
    }
}

/// Implements [`LabelValue`] for an enum. It also defines a constant that lists the values, so that each series can be
/// created at 0.
macro_rules! label_values {
    ($($all:ident: $kind:ident { $($variant:ident => $word:literal),* $(,)? })*) => {$(
        #[allow(dead_code, reason = "some kinds have too many words to list every series")]
        pub(crate) const $all: &[&str] = &[$($word),*];

        impl LabelValue for $kind {
            fn label_value(&self) -> &'static str {
                match self {
                    $(Self::$variant { .. } => $word),*
                }
            }
        }
    )*};
}
pub(crate) use label_values;

label_values! {
    OUTCOMES: Outcome { Committed => "committed", Aborted => "aborted", Unknown => "unknown" }
    ERROR_KINDS: ErrorKind {
        Config => "config",
        Unavailable => "unavailable",
        MissingTopic => "missing_topic",
        Unauthorized => "unauthorized",
        NoProducerAvailable => "no_producer_available",
        Fenced => "fenced",
        TimedOut => "timed_out",
        Rebalanced => "rebalanced",
        Refused => "refused",
        LimitExceeded => "limit_exceeded",
        RolledBack => "rolled_back",
        NoTransaction => "no_transaction",
        Conflict => "conflict",
        PartlyCommitted => "partly_committed",
        RecordFailed => "record_failed",
        Closed => "closed",
        OutcomeUnknown => "outcome_unknown",
    }
}
