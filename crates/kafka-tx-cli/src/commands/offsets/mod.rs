//! `kafka-tx seek` and `kafka-tx skip`, which move the offsets of a stopped group.

mod journal;
mod seek;
mod seek_plan;
mod seek_report;
mod skip;
mod stopped_group;

pub(super) use self::seek::Seek;
pub(super) use self::skip::Skip;
