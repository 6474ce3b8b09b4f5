//! The bytes of inputs and outputs.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How many keys each input partition has.
pub(crate) const KEYS_PER_PARTITION: u32 = 61;
/// The header of an input that aborts the worker which handles it.
pub(crate) const DEADLY_HEADER: &str = "deadly";
/// The key of a record that the restart measurement writes to an output topic, to see when readers get that far.
pub(crate) const PROBE_KEY: &[u8] = b"probe";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct UnitId {
    /// Where the unit comes from: a caller, or a partition of one [generation](super::source_of) of the input topic.
    pub(crate) source: u32,
    /// Counts the source's units from 0. For an input record it is also the offset.
    pub(crate) seq: u32,
}

impl UnitId {
    pub(crate) fn key(self) -> u8 {
        (self.seq % KEYS_PER_PARTITION) as u8
    }

    /// The value of the unit's input record.
    pub(crate) fn encode(self) -> [u8; 8] {
        (u64::from(self.source) << 32 | u64::from(self.seq)).to_be_bytes()
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let both = u64::from_be_bytes(bytes.try_into().ok()?);
        Some(Self { source: (both >> 32) as u32, seq: both as u32 })
    }
}

impl fmt::Display for UnitId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "unit {} of source {}", self.seq, self.source)
    }
}

/// Tells one attempt at a unit from every other, so that the checker can see whether outputs and rows belong together.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct AttemptId {
    /// The worker process that made the attempt.
    pub(crate) incarnation: u32,
    /// Rises with each attempt that the process makes in a mode.
    pub(crate) counter: u32,
}

impl AttemptId {
    pub(crate) fn to_bits(self) -> i64 {
        i64::from(self.incarnation) << 32 | i64::from(self.counter)
    }

    pub(crate) fn from_bits(bits: i64) -> Self {
        Self { incarnation: (bits >> 32) as u32, counter: bits as u32 }
    }
}

/// The value of an output record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Output {
    pub(crate) unit: UnitId,
    pub(crate) attempt_id: AttemptId,
    /// Which of the unit's two outputs this is: 0 or 1. That is also its partition.
    pub(crate) index: u8,
    /// The attempt that sent this output went on to fail, so no `read_committed` consumer may see it.
    pub(crate) will_fail: bool,
    /// The input record came through the retry topic.
    pub(crate) via_retry_topic: bool,
}

impl Output {
    pub(crate) fn encode(self) -> [u8; 17] {
        let mut bytes = [0; 17];
        bytes[..8].copy_from_slice(&self.unit.encode());
        bytes[8..16].copy_from_slice(&self.attempt_id.to_bits().to_be_bytes());
        bytes[16] = self.index | u8::from(self.will_fail) << 1 | u8::from(self.via_retry_topic) << 2;
        bytes
    }

    pub(crate) fn decode(bytes: &[u8]) -> Option<Self> {
        let (unit, rest) = bytes.split_first_chunk::<8>()?;
        let (attempt_id, &[flags @ 0..8]) = rest.split_first_chunk::<8>()? else { return None };
        let unit = UnitId::decode(unit)?;
        let attempt_id = AttemptId::from_bits(i64::from_be_bytes(*attempt_id));
        Some(Self { unit, attempt_id, index: flags & 1, will_fail: flags & 2 != 0, via_retry_topic: flags & 4 != 0 })
    }
}
