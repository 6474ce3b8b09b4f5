//! Prefixes that are made unique, and those that replicas would share.

use super::*;

const FIXED: &str = "producer.transaction-id-prefix=tx-";

#[test]
fn a_unique_prefix_starts_with_its_name_or_with_the_prefix_that_is_set() {
    for (lines, environment, stem, is_unique) in [
        ("/kafka-tx.unique-prefix=billing", "", "billing-", true),
        (FIXED, "KAFKA_TX_UNIQUE_PREFIX=true", "tx-", true),
        (FIXED, "KAFKA_TX_UNIQUE_PREFIX=billing.", "billing.", true),
        (FIXED, "KAFKA_TX_UNIQUE_PREFIX=false", "tx-", false),
    ] {
        let settings = try_load(&properties(lines), environment).unwrap().builder().settings;
        assert_eq!((settings.prefix.as_deref(), settings.has_unique_prefix), (Some(stem), is_unique), "{environment}");
    }
    for (lines, mention) in [
        ("/kafka-tx.unique-prefix=true", "the service's name"),
        ("/kafka-tx.unique-prefix=${NAME:}", "a name"),
        ("/kafka-tx.unique-prefix=a\n/kafka-tx.without-transactions=true", "clashes"),
    ] {
        assert_refused(try_load(&properties(lines), ""), &["unique-prefix", mention]);
    }
}

#[test]
fn a_prefix_is_called_shared_only_if_nothing_outside_the_files_can_change_it() {
    for (lines, count) in [
        (FIXED, 1),
        ("producer.properties.transactional.id=tx-", 1),
        ("producer.transaction-id-prefix=${app}-\n/app=billing", 1),
        ("producer.transaction-id-prefix=${POD}-\ntemplate.transaction-id-prefix=tx-", 1),
        ("producer.transaction-id-prefix=${app}-\n/app=billing-${POD}", 0),
        ("producer.transaction-id-prefix=${UNSET_HERE:local}-", 0),
        ("producer.transaction-id-prefix=${random.uuid}-", 0),
        ("producer.transaction-id-prefix=tx-\ntemplate.transaction-id-prefix=own-\n/kafka-tx.unique-prefix=true", 0),
    ] {
        let builder = try_load(&properties(lines), "POD=a").unwrap().builder();
        assert_eq!(builder.shared_prefix_warnings.len(), count, "{lines}");
    }
    let yaml = [(YAML, "spring.kafka.producer:\n  transaction-id-prefix: tx-")];
    assert_eq!(try_load(&yaml, "").unwrap().builder().shared_prefix_warnings.len(), 1);
}
