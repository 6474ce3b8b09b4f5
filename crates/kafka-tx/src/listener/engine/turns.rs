//! Which of a partition's records may be handled next.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::hash::BuildHasher;

use foldhash::HashMap;

use super::window::Seq;
use crate::{Order, Record};

pub(super) enum Turns {
    /// Records from `next` up to `end` have not been handed out.
    Partition {
        next: Seq,
        end: Seq,
    },
    Key(Chains),
}

/// Each key's unfinished records, linked in order. Keys whose hashes collide only share a turn needlessly.
#[derive(Default)]
pub(super) struct Chains {
    /// Lowest first, since only the unbroken prefix can commit.
    ready: BinaryHeap<Reverse<Seq>>,
    followers: HashMap<Seq, Seq>,
    last_of_key: HashMap<u64, Seq>,
}

impl Chains {
    #[inline]
    fn hash(&self, record: &Record) -> u64 {
        self.last_of_key.hasher().hash_one(record.key())
    }
}

impl Turns {
    pub(super) fn new(order: Order) -> Self {
        match order {
            Order::Partition => Self::Partition { next: 0, end: 0 },
            Order::Key => Self::Key(Chains::default()),
        }
    }

    #[inline]
    pub(super) fn admit(&mut self, seq: Seq, record: &Record) {
        match self {
            Self::Partition { end, .. } => *end = seq + 1,
            Self::Key(chains) => match chains.last_of_key.insert(chains.hash(record), seq) {
                Some(before) => drop(chains.followers.insert(before, seq)),
                None => chains.ready.push(Reverse(seq)),
            },
        }
    }

    /// The lowest record whose turn it is, and how many can be taken. All records below `settled` are out of the way.
    pub(super) fn ready(&self, settled: Seq) -> Option<(Seq, usize)> {
        match self {
            &Self::Partition { next, end } => (next == settled && next < end).then(|| (next, (end - next) as usize)),
            Self::Key(chains) => chains.ready.peek().map(|first| (first.0, chains.ready.len())),
        }
    }

    /// Hands out the next record below `limit`. What is taken in one go must be handled in that order.
    #[inline]
    pub(super) fn take(&mut self, limit: Seq) -> Option<Seq> {
        match self {
            Self::Partition { next, end } => (*next < limit.min(*end)).then(|| std::mem::replace(next, *next + 1)),
            Self::Key(chains) => {
                chains.ready.peek().filter(|first| first.0 < limit)?;
                chains.ready.pop().map(|first| first.0)
            }
        }
    }

    #[inline]
    pub(super) fn give_back(&mut self, seq: Seq) {
        match self {
            Self::Partition { next, .. } => *next = seq.min(*next),
            Self::Key(chains) => chains.ready.push(Reverse(seq)),
        }
    }

    /// Passes the key's turn on. Doing so twice for one record is harmless.
    #[inline]
    pub(super) fn finish(&mut self, seq: Seq, record: &Record) {
        let Self::Key(chains) = self else { return };
        if let Some(follower) = chains.followers.remove(&seq) {
            return chains.ready.push(Reverse(follower));
        }
        let hash = chains.hash(record);
        if chains.last_of_key.get(&hash) == Some(&seq) {
            chains.last_of_key.remove(&hash);
        }
    }
}
