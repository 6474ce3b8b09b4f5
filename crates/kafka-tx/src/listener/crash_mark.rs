//! What the crash guard stores in the metadata of a committed offset. This is a stored format.
//!
//! A process that is killed can write nothing, so a listener writes a mark before it runs records, and replaces the mark
//! when it has survived them. An owner that finds another process's mark therefore knows that that process has died.
//!
//! The mark's fields follow the other fields of the metadata's version 1.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

/// Tells this process's marks from those of others, since a listener finds its own again after a rewind or a rebalance.
/// It does not come from `fastrand`, to which a program may give the same seed at every start.
pub(crate) static THIS_PROCESS: LazyLock<ProcessId> =
    LazyLock::new(|| ProcessId(RandomState::new().hash_one(()) as u32));

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct ProcessId(pub(crate) u32);

/// The default is what an offset without a mark stands for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct CrashMark {
    pub(crate) scope: Scope,
    /// The process that may be running the records in `scope` now.
    pub(crate) running_in: Option<ProcessId>,
    /// How many records of the partition have gone to the recoverer for crashes since the handler last succeeded.
    pub(crate) given_up: u32,
}

/// Which records, from the committed offset on, may run. Each crash narrows it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Scope {
    #[default]
    Unlimited,
    /// Only the next so many, so that another crash leaves few suspects.
    Limited { records: u32 },
    /// The next `records` are suspects, and each runs with no other record in the process. The process has died
    /// `crashes` times in a row while the first of them ran.
    Isolated { records: u32, crashes: u32 },
}

impl CrashMark {
    /// `metadata` has been written by this library. A mark that cannot be read counts as none.
    pub(crate) fn parse(metadata: &str) -> Self {
        let field = |name: &str| metadata.split(' ').find_map(|field| field.strip_prefix(name)?.strip_prefix('='));
        let number = |name| field(name)?.parse::<u32>().ok();
        let records = || number("records").filter(|&records| records > 0);
        let mark = || {
            let scope = match field("crash-guard")? {
                "unlimited" => Scope::Unlimited,
                "limited" => Scope::Limited { records: records()? },
                "isolated" => Scope::Isolated { records: records()?, crashes: number("crashes")? },
                _ => return None,
            };
            let running_in = field("running-in").and_then(|id| u32::from_str_radix(id, 16).ok()).map(ProcessId);
            Some(Self { scope, running_in, given_up: number("given-up").unwrap_or(0) })
        };
        mark().unwrap_or_default()
    }
}

impl fmt::Display for CrashMark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.scope {
            Scope::Unlimited => f.write_str("crash-guard=unlimited")?,
            Scope::Limited { records } => write!(f, "crash-guard=limited records={records}")?,
            Scope::Isolated { records, crashes } => {
                write!(f, "crash-guard=isolated records={records} crashes={crashes}")?;
            }
        }
        if self.given_up > 0 {
            write!(f, " given-up={}", self.given_up)?;
        }
        self.running_in.map_or(Ok(()), |ProcessId(id)| write!(f, " running-in={id:x}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_is_read_and_written_as_documented() {
        let mark =
            |scope, given_up, process: Option<u32>| CrashMark { scope, given_up, running_in: process.map(ProcessId) };
        for (text, mark) in [
            ("crash-guard=unlimited running-in=ab", mark(Scope::Unlimited, 0, Some(0xab))),
            ("crash-guard=limited records=21 given-up=2", mark(Scope::Limited { records: 21 }, 2, None)),
            (
                "crash-guard=isolated records=7 crashes=2 running-in=1",
                mark(Scope::Isolated { records: 7, crashes: 2 }, 0, Some(1)),
            ),
        ] {
            assert_eq!(mark.to_string(), text);
            assert_eq!(
                CrashMark::parse(&format!("kafka-tx:1 cluster=1 topic=2 partitions=3 {text} added=later")),
                mark
            );
        }
    }

    #[test]
    fn a_mark_that_cannot_be_read_counts_as_none() {
        for text in
            ["", "crash-guard=later running-in=1", "crash-guard=limited records=0", "crash-guard=isolated records=1"]
        {
            assert_eq!(CrashMark::parse(text), CrashMark::default());
        }
    }
}
