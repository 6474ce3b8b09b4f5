//! The group: its rebalances, and its other member.

use super::{PARTITIONS, Rebalance, Simulation, name, records};
use crate::group::GroupEvent;
use crate::listener::engine::messages::Action;

impl Simulation {
    pub(super) fn assign(&mut self) {
        let free: Vec<_> = (0..PARTITIONS).filter(|partition| !self.owned.contains(partition)).collect();
        if self.rebalance.is_none() && !free.is_empty() {
            self.rebalance = Some(Rebalance::Assigning);
            self.owned.extend(&free);
            self.engine.on_group_event(GroupEvent::Assigned(free.into_iter().map(name).collect()));
        }
    }

    pub(super) fn revoke(&mut self) {
        let is_unanswered = !self.pending.iter().any(|action| matches!(action, Action::CompleteRebalance));
        if let Some(Rebalance::Revoking(going)) = self.rebalance.as_mut().filter(|_| is_unanswered) {
            // As when a topic is deleted in the middle of a cooperative rebalance.
            let others: Vec<_> = self.owned.iter().copied().filter(|partition| !going.contains(partition)).collect();
            going.extend(&others);
            let partitions = others.into_iter().map(name).collect();
            self.engine.on_group_event(GroupEvent::Revoked { partitions, lost: true });
            self.faults.insert("revoked twice");
        }
        if self.rebalance.is_some() {
            return;
        }
        if self.inject_fault("replaced", 6) {
            self.engine.on_group_event(GroupEvent::Replacing);
            self.rebalance = Some(Rebalance::Revoking(self.owned.iter().copied().collect()));
            return;
        }
        let lost = self.inject_fault("lost", 3);
        let going: Vec<_> = self.owned.iter().copied().filter(|_| lost || fastrand::bool()).collect();
        self.engine.on_group_event(GroupEvent::Revoked { partitions: going.iter().copied().map(name).collect(), lost });
        self.faults.insert("revoked");
        self.rebalance = Some(if lost { Rebalance::Lost } else { Rebalance::Revoking(going) });
        if lost {
            self.owned.clear();
        }
    }

    pub(super) fn complete_rebalance(&mut self) {
        if let Some(Rebalance::Revoking(gone)) = self.rebalance.take() {
            self.owned.retain(|partition| !gone.contains(partition));
        }
        self.engine.on_rebalance_completed(Ok(()));
    }

    /// Another member handles one record of each partition that is not ours.
    pub(super) fn run_other_member(&mut self) {
        for partition in (0..PARTITIONS).filter(|partition| !self.owned.contains(partition)) {
            if let Some(offset) = records(self.offsets.get(&partition).copied().unwrap_or(0)).next() {
                let topic = self.topic_for(partition, offset);
                self.visible.entry(partition).or_default().push((topic.into(), offset));
                self.marks.remove(&partition);
                self.offsets.insert(partition, offset + 1);
                self.faults.insert("other member");
            }
        }
    }
}
