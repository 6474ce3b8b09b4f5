//! Checks one mode's outputs against its inputs. It does no I/O, and keeps twelve bytes for each unit and none of the
//! records.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Anomaly, Findings};
use crate::workload::{
    AttemptId, DeletedPartition, KEYS_PER_PARTITION, Mode, Output, PlannedFault, ReportedOutcome, UnitId,
};

/// To use it, first declare the units, then pass it the outputs, dead letters and rows in the order of their logs, and
/// then call [`finish`](Self::finish).
pub(super) struct Audit<'a> {
    seed: u64,
    sources: BTreeMap<u32, SourceState>,
    /// The inputs that abort their worker.
    deadly: Vec<UnitId>,
    anomalies: ModeFindings<'a>,
}

/// Adds findings with the mode's name in front.
struct ModeFindings<'a> {
    mode: Mode,
    findings: &'a mut Findings,
}

struct SourceState {
    units: Vec<UnitState>,
    /// For each output partition, the highest `seq` so far among the units that have to be in order.
    highest_seq: [Option<u32>; 2],
    /// For each key, the attempt that handled it last.
    last_attempt_by_key: [AttemptId; KEYS_PER_PARTITION as usize],
}

#[derive(Clone, Copy, Default)]
struct UnitState {
    expectation: Expectation,
    /// A digest of the attempt id, which the unit's outputs and its row must share.
    attempt_digest: u32,
    /// How often each of the unit's two outputs is visible.
    output_counts: [u8; 2],
    dead_letters: u8,
    rows: u8,
}

/// What the committed offsets or the reported outcome say about a unit, and so whether its outputs must be visible.
#[derive(Clone, Copy, Default, PartialEq)]
enum Expectation {
    /// An input that the group's committed offset has passed.
    Consumed,
    /// An input that the group's committed offset has not passed.
    NotConsumed,
    /// An input that the committed offset had not passed shortly before the topic was deleted. It may have been handled
    /// or not.
    Deleted,
    /// A call that was reported as committed. If the call itself `returned` that, and not only its hook, the commit
    /// came before the caller's next call.
    Committed {
        returned: bool,
    },
    Aborted,
    /// A call whose outcome was reported as unknown, or whose worker was killed before any report.
    #[default]
    Unknown,
}

/// How the units of a mode ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Totals {
    pub(crate) units: u64,
    pub(crate) committed: u64,
    pub(crate) dead_letters: u64,
    /// How many calls had no definite outcome reported.
    pub(crate) unknown: u64,
}

fn digest(attempt_id: AttemptId) -> u32 {
    attempt_id.incarnation.wrapping_mul(0x9E37_79B9) ^ attempt_id.counter
}

impl ModeFindings<'_> {
    fn add(&mut self, anomaly: Anomaly, unit: UnitId, what: impl fmt::Display) {
        self.findings.add(anomaly, format_args!("{:?}, {unit}: {what}", self.mode));
    }
}

impl SourceState {
    fn new() -> Self {
        Self {
            units: Vec::new(),
            highest_seq: [None; 2],
            last_attempt_by_key: [AttemptId::default(); KEYS_PER_PARTITION as usize],
        }
    }
}

fn find_source<'a>(
    sources: &'a mut BTreeMap<u32, SourceState>,
    anomalies: &mut ModeFindings<'_>,
    id: UnitId,
) -> Option<&'a mut SourceState> {
    let source = sources.get_mut(&id.source).filter(|source| (id.seq as usize) < source.units.len());
    if source.is_none() {
        anomalies.add(Anomaly::Corrupt, id, "there is no such unit");
    }
    source
}

impl<'a> Audit<'a> {
    pub(super) fn new(seed: u64, mode: Mode, findings: &'a mut Findings) -> Self {
        Self { seed, sources: BTreeMap::new(), deadly: Vec::new(), anomalies: ModeFindings { mode, findings } }
    }

    /// Declares the units of an input partition that holds `written` records, and whose committed offset is `consumed`.
    pub(super) fn add_partition(&mut self, source: u32, written: u32, consumed: u32) {
        self.add_inputs(source, written, consumed, Expectation::NotConsumed);
    }

    pub(super) fn add_deleted_partition(
        &mut self,
        source: u32,
        DeletedPartition { written, consumed }: DeletedPartition,
    ) {
        self.add_inputs(source, written, consumed, Expectation::Deleted);
    }

    fn add_inputs(&mut self, source: u32, written: u32, consumed: u32, rest: Expectation) {
        let expectation = |seq| if seq < consumed { Expectation::Consumed } else { rest };
        let units =
            (0..written).map(|seq| UnitState { expectation: expectation(seq), ..UnitState::default() }).collect();
        self.sources.insert(source, SourceState { units, ..SourceState::new() });
    }

    pub(super) fn add_deadly(&mut self, id: UnitId) {
        self.deadly.push(id);
    }

    pub(super) fn add_call(&mut self, id: UnitId) {
        self.sources
            .entry(id.source)
            .or_insert_with(SourceState::new)
            .units
            .resize(id.seq as usize + 1, UnitState::default());
    }

    /// Records the outcome that a call `returned`, or else that its after-completion hook was given.
    pub(super) fn add_outcome(&mut self, id: UnitId, outcome: ReportedOutcome, returned: bool) {
        let Some(source) = find_source(&mut self.sources, &mut self.anomalies, id) else { return };
        let expectation = &mut source.units[id.seq as usize].expectation;
        match (outcome, *expectation) {
            (ReportedOutcome::Unknown, _) | (ReportedOutcome::Committed, Expectation::Committed { returned: true }) => {
            }
            (ReportedOutcome::Committed, Expectation::Aborted)
            | (ReportedOutcome::Aborted, Expectation::Committed { .. }) => {
                self.anomalies.add(Anomaly::WrongOutcome, id, "the call and its hook were told opposite things");
            }
            (ReportedOutcome::Committed, _) => *expectation = Expectation::Committed { returned },
            (ReportedOutcome::Aborted, _) => *expectation = Expectation::Aborted,
        }
    }

    pub(super) fn add_output(&mut self, partition: i32, offset: i64, key: &[u8], value: &[u8]) {
        let anomalies = &mut self.anomalies;
        let at = format_args!("output {offset} of partition {partition}");
        let is_whole = |output: &Output| i32::from(output.index) == partition && key == [output.unit.key()];
        let Some(Output { unit: id, attempt_id, index, will_fail, via_retry_topic }) =
            Output::decode(value).filter(is_whole)
        else {
            return anomalies
                .findings
                .add(Anomaly::Corrupt, format_args!("{:?}: {at} is {key:?}, {value:?}", anomalies.mode));
        };
        let Some(source) = find_source(&mut self.sources, anomalies, id) else { return };
        if will_fail {
            return anomalies.add(Anomaly::Leaked, id, format_args!("{at} is from a failed attempt"));
        }
        let unit = &mut source.units[id.seq as usize];
        let index = usize::from(index);
        unit.output_counts[index] = unit.output_counts[index].saturating_add(1);
        if unit.output_counts[index] > 1 {
            return anomalies.add(
                Anomaly::Repeated,
                id,
                format_args!("{at} is a repeat, by incarnation {}", attempt_id.incarnation),
            );
        }
        let other_digest = std::mem::replace(&mut unit.attempt_digest, digest(attempt_id));
        if other_digest != digest(attempt_id) && unit.output_counts[1 - index] > 0 {
            anomalies.add(Anomaly::Torn, id, "its two outputs are from different attempts");
        }
        if via_retry_topic && PlannedFault::of(self.seed, anomalies.mode, id) == PlannedFault::None {
            anomalies.add(Anomaly::Misrouted, id, "it never fails, but went through the retry topic");
        }
        if via_retry_topic
            || !matches!(
                unit.expectation,
                Expectation::Consumed | Expectation::Deleted | Expectation::Committed { returned: true }
            )
        {
            return;
        }
        match source.highest_seq[index] {
            Some(highest_seq) if highest_seq > id.seq => {
                anomalies.add(Anomaly::Reordered, id, format_args!("{at} comes after that of unit {highest_seq}"));
            }
            _ => source.highest_seq[index] = Some(id.seq),
        }
        if index == 0 {
            let before = std::mem::replace(&mut source.last_attempt_by_key[usize::from(id.key())], attempt_id);
            if before.incarnation == attempt_id.incarnation && before.counter > attempt_id.counter {
                anomalies.add(Anomaly::Reordered, id, "it was handled before an earlier record with its key");
            }
        }
    }

    pub(super) fn add_dead_letter(&mut self, key: &[u8], value: &[u8]) {
        let anomalies = &mut self.anomalies;
        let Some(id) = UnitId::decode(value).filter(|id| key == [id.key()]) else {
            let example = format_args!("{:?}: a dead letter is {key:?}, {value:?}", anomalies.mode);
            return anomalies.findings.add(Anomaly::Corrupt, example);
        };
        let Some(source) = find_source(&mut self.sources, anomalies, id) else { return };
        let unit = &mut source.units[id.seq as usize];
        unit.dead_letters = unit.dead_letters.saturating_add(1);
        if unit.dead_letters > 1 {
            anomalies.add(Anomaly::Repeated, id, "it has another dead letter");
        } else if PlannedFault::of(self.seed, anomalies.mode, id) != PlannedFault::Poison && !self.deadly.contains(&id)
        {
            anomalies.add(Anomaly::Misrouted, id, "it is no poison, but was dead-lettered");
        }
    }

    /// Checks a database row. Call this only after all outputs have been added.
    pub(super) fn add_row(&mut self, id: UnitId, attempt_id: AttemptId) {
        let Some(source) = find_source(&mut self.sources, &mut self.anomalies, id) else { return };
        let unit = &mut source.units[id.seq as usize];
        unit.rows = unit.rows.saturating_add(1);
        if unit.rows > 1 {
            self.anomalies.add(Anomaly::RowsDiffer, id, "it has another row");
        } else if unit.output_counts == [0, 0] {
            self.anomalies.add(Anomaly::RowsDiffer, id, "it has a row and no output");
        } else if unit.attempt_digest != digest(attempt_id) {
            self.anomalies.add(Anomaly::RowsDiffer, id, "its row and its outputs are from different attempts");
        }
    }

    /// Reports the outputs, dead letters and rows that are missing, and counts the units.
    pub(super) fn finish(mut self) -> Totals {
        let mut totals = Totals::default();
        for (&source, SourceState { units, .. }) in &self.sources {
            // A visible unit has committed an offset that passes all the inputs before it.
            let passed =
                units.iter().rposition(|unit| unit.output_counts != [0, 0] || unit.dead_letters > 0).unwrap_or(0);
            for (seq, unit) in (0..).zip(units) {
                let mut report = |anomaly, what| self.anomalies.add(anomaly, UnitId { source, seq }, what);
                let [first, second] = unit.output_counts.map(|count| count > 0);
                let dead = unit.dead_letters > 0;
                let visible = first || second;
                if first != second {
                    report(Anomaly::Torn, "only one of its two outputs is visible");
                }
                match (unit.expectation, visible, dead) {
                    (_, true, true) => report(Anomaly::Repeated, "it has outputs and a dead letter"),
                    (Expectation::Consumed, false, false) => {
                        report(Anomaly::Lost, "its offset committed and nothing else")
                    }
                    (Expectation::Deleted, false, false) if (seq as usize) < passed => {
                        report(Anomaly::Lost, "a later input of its deleted topic committed, and it did not");
                    }
                    (Expectation::NotConsumed, true, _) | (Expectation::NotConsumed, _, true) => {
                        report(Anomaly::Torn, "its sends committed and its offset did not");
                    }
                    (Expectation::Committed { .. }, false, _) => {
                        report(Anomaly::WrongOutcome, "committed, but not visible")
                    }
                    (Expectation::Aborted, true, _) => report(Anomaly::WrongOutcome, "aborted, but visible"),
                    _ => {}
                }
                if visible && unit.rows == 0 && self.anomalies.mode.has_rows() {
                    self.anomalies.add(Anomaly::RowsDiffer, UnitId { source, seq }, "it has outputs and no row");
                }
                totals.units += 1;
                totals.committed += u64::from(visible);
                totals.dead_letters += u64::from(dead);
                totals.unknown += u64::from(unit.expectation == Expectation::Unknown);
            }
        }
        totals
    }
}

const _: () = assert!(size_of::<UnitState>() == 12);
