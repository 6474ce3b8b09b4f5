//! The seeds that a simulation runs.

/// `KAFKA_TX_SEEDS=100..5000` runs others than the usual few.
pub(crate) fn seeds(usual: u64) -> std::ops::Range<u64> {
    let Ok(range) = std::env::var("KAFKA_TX_SEEDS") else { return 0..usual };
    range.split_once("..").map(|(start, end)| start.parse().unwrap()..end.parse().unwrap()).unwrap()
}
