//! The user's seeks, and the records that should be handled given those.

use super::{END, PARTITIONS, Rebalance, Simulation, name, records};
use crate::listener::engine::ids::MoveId;
use crate::listener::engine::messages::Action;

impl Simulation {
    pub(super) fn request_move(&mut self) {
        let partitions = Vec::from_iter((0..PARTITIONS).filter(|_| fastrand::bool()));
        let id = self.engine.request_move(partitions.iter().copied().map(name).collect());
        self.requested_moves.push((id, partitions));
    }

    fn take_requested_move(&mut self, id: MoveId) -> Vec<i32> {
        let index = self.requested_moves.iter().position(|&(requested, _)| requested == id);
        self.requested_moves.remove(index.expect("a seek gets one answer")).1
    }

    pub(super) fn on_move_cancelled(&mut self, id: MoveId) {
        self.take_requested_move(id);
        self.faults.insert("move cancelled");
    }

    pub(super) fn move_offsets(&mut self, id: MoveId) {
        let partitions = self.take_requested_move(id);
        let is_member = !matches!(self.rebalance, Some(Rebalance::Lost));
        let commits = is_member && !self.inject_fault("aborted", 5);
        for partition in partitions.into_iter().filter(|_| commits) {
            let is_in_use = |action: &Action| match action {
                Action::RunJob(job) => job.records.iter().any(|record| record.partition() == partition),
                Action::Commit(commit) => commit.offsets.iter().any(|(name, _)| name.partition() == partition),
                _ => false,
            };
            assert!(self.owned.contains(&partition), "seed {}: another member's offset was moved", self.seed);
            assert!(!self.pending.iter().any(is_in_use), "seed {}: a seek fell into a transaction", self.seed);
            let from = self.offsets.get(&partition).copied().unwrap_or(0);
            let to = (from + fastrand::i64(-8..4)).clamp(0, END);
            self.offsets.insert(partition, to);
            self.marks.remove(&partition);
            self.moves.entry(partition).or_default().push((from, to));
            self.faults.insert("moved");
        }
        self.engine.on_move_finished();
    }

    /// In the order in which their outputs have to appear.
    pub(super) fn offsets_to_handle(&self, partition: i32) -> Vec<i64> {
        let mut offsets = Vec::new();
        let mut start = 0;
        for &(from, to) in self.moves.get(&partition).into_iter().flatten().chain(&[(END, END)]) {
            offsets.extend(records(start).take_while(|&offset| offset < from));
            start = to;
        }
        offsets
    }
}
