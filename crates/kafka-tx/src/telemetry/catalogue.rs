//! Every metric's name. Dashboards depend on them, so they never change.

use super::instruments::{Counter, Gauge, Histogram};

/// Defines a constant for each metric, and a function `describe` that gives the recorder every metric's help text.
macro_rules! catalogue {
    ($($constant:ident: $kind:ident = $name:literal, $help:literal;)*) => {
        $(pub(crate) const $constant: $kind = $kind($name);)*

        pub(crate) fn describe() {
            $($constant.describe($help);)*
        }
    };
}

catalogue! {
    TRANSACTIONS: Counter = "kafka_tx_transactions_total", "Kafka transactions, by outcome and cause.";
    COMMIT_TIME: Histogram = "kafka_tx_commit_duration_seconds", "From the last send to the commit's answer.";
    TRANSACTION_RECORDS: Histogram = "kafka_tx_transaction_records", "Records sent in a committed transaction.";
    POOL_LIMIT: Gauge = "kafka_tx_pool_limit", "The most producers that the pool may have.";
    POOL_IN_USE: Gauge = "kafka_tx_pool_in_use", "Producers that are lent to a transaction.";
    POOL_WAIT: Histogram = "kafka_tx_pool_wait_seconds", "The wait for a producer, connecting included.";
    POOL_EXHAUSTED: Counter = "kafka_tx_pool_exhausted_total", "Waits that ended with every producer in use.";
    POOL_SET_ASIDE: Gauge = "kafka_tx_pool_set_aside", "Transactional ids that wait for a marker that may be lost.";
    MARKER_REPAIRS: Counter = "kafka_tx_marker_repairs_total", "Transactions that wrote markers which may have been lost.";

    RECORDS: Counter = "kafka_tx_records_total", "Input records whose offsets have committed.";
    HANDLER_TIME: Histogram = "kafka_tx_handler_duration_seconds", "The length of a sample of handler calls.";
    FAILURES: Counter = "kafka_tx_failed_attempts_total", "Attempts that failed, by severity.";
    RETRIES: Counter = "kafka_tx_retries_total", "Records or batches that were run again after a failure.";
    RECOVERED: Counter = "kafka_tx_recovered_total", "Records whose recovery has committed, by its kind.";
    FOREIGN: Counter = "kafka_tx_foreign_records_total", "Retry records and dead letters of other groups, passed over.";
    DELETED: Counter = "kafka_tx_deleted_offsets_total", "Offsets whose records were deleted before they were read.";
    RESETS: Counter = "kafka_tx_offset_resets_total", "Partitions that did not start at the group's offset, by cause.";
    REWINDS: Counter = "kafka_tx_rewinds_total", "Returns to the group's offsets after a fence or an unknown outcome.";
    CRASHES: Counter = "kafka_tx_crashes_total", "Partitions whose last owner died while the crash guard watched them.";
    REBALANCES: Counter = "kafka_tx_rebalances_total", "Times that partitions were assigned, revoked or lost.";
    LISTENERS: Gauge = "kafka_tx_listeners", "Listeners, by status.";
    STALLS: Gauge = "kafka_tx_stalls", "Things that a listener is waiting for, by kind.";
    PARTITIONS: Gauge = "kafka_tx_partitions", "Partitions that are assigned here.";
    INPUT_BYTES: Gauge = "kafka_tx_input_bytes", "Records that have been read and have not committed.";
    STAGED_BYTES: Gauge = "kafka_tx_staged_bytes", "Sends of finished handlers that have not committed.";
    LAG: Gauge = "kafka_tx_lag_records", "Readable records whose offsets have not committed.";
    BLOCKED: Gauge = "kafka_tx_blocked_seconds", "For how long an open transaction has held the partition's readers up.";
}
