//! The tool as its users run it, on real Kafka and real databases.

mod config;
mod databases;
mod doctor;
mod fixture;
mod journal;
mod lag;
mod letters;
mod memory;
mod outbox;
mod replay;
mod schemas;
mod secured;
mod seek;
mod skip;
mod stuck;
mod usage;
