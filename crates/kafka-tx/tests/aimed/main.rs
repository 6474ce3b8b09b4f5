//! Faults aimed at single requests and single brokers, on real Apache Kafka.

mod app;
mod proxied_rig;
#[path = "../kafka/rig.rs"]
#[expect(dead_code, reason = "it serves two test binaries")]
mod rig;

mod brokers;
mod closing;
mod coordinators;
mod heartbeats;
mod late_requests;
mod leaderless;
mod lost_records;
mod marker_repairs;
mod outcomes;
mod pool;
mod proxy;
mod recreated_topics;
mod replication;
mod rewinds;
mod stops;
mod truncation;
mod unique_prefixes;
mod versions;
