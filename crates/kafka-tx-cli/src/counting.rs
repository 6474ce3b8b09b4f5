//! Counts the records between two offsets, by reading them.
//!
//! The difference of the offsets would also count transaction markers, aborted records, and the gaps that compaction
//! leaves.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use kafka_tx::Record;
use kafka_tx::operator::Reader;

use crate::output::number;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct RecordCount {
    pub(crate) records: i64,
    /// Counting has stopped early, and each offset that was left is taken for a record.
    pub(crate) is_upper_bound: bool,
    /// The timestamp of the first record that has one.
    pub(crate) first_millis: Option<i64>,
}

impl RecordCount {
    /// The upper bound for a range that has not been read.
    pub(crate) fn from_offsets(range: &Range<i64>) -> Self {
        Self { records: range.end - range.start, is_upper_bound: !range.is_empty(), first_millis: None }
    }
}

/// For each partition, how many records in its range `counts` accepts. At most `limit` records of each are read.
pub(crate) fn count_records(
    reader: &mut Reader,
    topic: &str,
    ranges: &BTreeMap<i32, Range<i64>>,
    limit: Option<i64>,
    mut counts: impl FnMut(&Record) -> bool,
) -> Result<BTreeMap<i32, RecordCount>> {
    let mut all = BTreeMap::from_iter(ranges.keys().map(|&partition| (partition, (RecordCount::default(), 0))));
    let mut scan = reader.scan(topic, ranges.clone())?;
    while let Some(record) = scan.next().transpose()? {
        let partition = record.partition();
        let Some(((count, read), range)) = all.get_mut(&partition).zip(ranges.get(&partition)) else { continue };
        if counts(&record) {
            count.records += 1;
            count.first_millis = count.first_millis.or(Some(record.timestamp_millis()).filter(|&millis| millis >= 0));
        }
        *read += 1;
        if Some(*read) == limit {
            let rest = range.end - record.offset() - 1;
            count.records += rest;
            count.is_upper_bound = rest > 0;
            scan.finish(partition);
        }
    }
    Ok(all.into_iter().map(|(partition, (count, _))| (partition, count)).collect())
}

/// Formats a count for a table, as `<=1,204` if it is an upper bound.
pub(crate) fn cell(records: i64, is_exact: bool) -> String {
    format!("{}{}", if is_exact || records == 0 { "" } else { "<=" }, number(records))
}
