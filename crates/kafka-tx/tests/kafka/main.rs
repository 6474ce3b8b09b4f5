//! The library on real Apache Kafka. What it wrote is checked with a separate client.

mod rig;

mod listener {
    mod alone;
    mod at_least_once;
    mod batches;
    mod dead_letters;
    mod deleted_records;
    mod fencing;
    mod handling;
    mod large_dead_letters;
    mod lifecycle;
    mod marked_errors;
    mod offset_reset;
    mod prefetch;
    mod rebalances;
    mod refused_outputs;
    mod retries;
    mod retry_groups;
    mod retry_topic_names;
    mod retry_topics;
    mod running_records;
    mod seeking;
    mod start_up;
}

mod producer {
    mod batches;
    mod cancellation;
    mod grouped;
    mod hooks;
    mod manager;
    mod pool;
    mod settings;
    mod template;
    mod wrong_servers;
}

mod security {
    mod acls;
    mod broker;
    mod certificates;
    mod kerberos;
    mod logins;
    mod tls;
}

mod broker_faults;
mod loaded_settings;
