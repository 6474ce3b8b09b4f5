//! The order of the faults, which follows from the seed alone.
//!
//! Each component of the system has a schedule of its own. The schedules run side by side, so that faults overlap.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use super::FaultKind::{self, *};
use crate::worker::{OPERATION_TIMEOUT, REQUEST_TIMEOUT, SESSION_TIMEOUT, TRANSACTION_TIMEOUT};

#[derive(Debug, Clone, Copy)]
pub(super) enum Component {
    Workers,
    Brokers,
    Network,
    Database,
    Topics,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct ScheduledFault {
    /// How long to wait before injecting the fault.
    pub(super) pause: Duration,
    pub(super) kind: FaultKind,
    pub(super) duration: Duration,
    /// A random number from which the fault picks a worker, a broker or a partition.
    pub(super) target: u16,
    /// A random number from which the fault picks one of its forms, such as the request to lose.
    pub(super) variant: u16,
}

impl Component {
    /// The faults of one round. A kind that is listed twice comes twice as often.
    fn round_kinds(self) -> &'static [FaultKind] {
        match self {
            Self::Workers => &[WorkerKill, WorkerFreeze, MemberJoin, MemberLeave, DeadlyRecord],
            Self::Brokers => &[BrokerKill, BrokerFreeze, LeaderMove, LeaderMove, ClusterOutage, VersionChange],
            Self::Network => &[CutConnections, LostReply, LostReply, LateRequest],
            Self::Database => &[DatabaseCrash],
            Self::Topics => &[PartitionsAdded, TopicRecreated],
        }
    }

    fn pause_millis(self, round: usize) -> Range<u64> {
        match self {
            Self::Workers => 2_000..7_000,
            Self::Brokers => 3_000..9_000,
            Self::Network => 500..3_000,
            Self::Database => 10_000..30_000,
            // Topic faults cannot overlap with broker faults, so a short run has time for them only before those begin.
            Self::Topics if round == 0 => 500..2_500,
            Self::Topics => 10_000..25_000,
        }
    }

    /// An endless series of rounds. Each has every one of `kinds` that belongs to this component, in a random order.
    pub(super) fn rounds(self, seed: u64, kinds: &[FaultKind]) -> impl Iterator<Item = Vec<ScheduledFault>> {
        let mut random = Rng::with_seed(Rng::with_seed(seed).u64(..) ^ self as u64);
        let round = move |number| {
            let mut round_kinds: Vec<_> =
                self.round_kinds().iter().copied().filter(|kind| kinds.contains(kind)).collect();
            random.shuffle(&mut round_kinds);
            let place = |kind| round_kinds.iter().position(|&it| it == kind);
            if let (Some(join), Some(leave)) = (place(MemberJoin), place(MemberLeave))
                && leave < join
            {
                round_kinds.swap(join, leave);
            }
            let schedule = |kind| ScheduledFault {
                pause: Duration::from_millis(random.u64(self.pause_millis(number))),
                kind,
                duration: pick_duration(kind, &mut random),
                target: random.u16(..),
                variant: random.u16(..),
            };
            round_kinds.into_iter().map(schedule).collect::<Vec<_>>()
        };
        (0..).map(round).take_while(|round| !round.is_empty())
    }
}

/// Picks how long a fault lasts. Some are over at once, and some outlast the time-outs that they bear on.
fn pick_duration(kind: FaultKind, random: &mut Rng) -> Duration {
    let none = Duration::ZERO;
    let second = Duration::from_secs(1);
    let evicted = SESSION_TIMEOUT + 5 * second / 2;
    let least = match kind {
        WorkerKill => &[none, none, none, evicted][..],
        WorkerFreeze => &[none, evicted, evicted, evicted, TRANSACTION_TIMEOUT],
        BrokerFreeze => &[none, 5 * second],
        CutConnections => &[none, none, none, evicted],
        LostReply => &[none, none, none, OPERATION_TIMEOUT + second],
        // By then the client has given up on the request, and sent it again.
        LateRequest => &[REQUEST_TIMEOUT + second, REQUEST_TIMEOUT + 2 * second],
        _ => &[none],
    };
    least[random.usize(..least.len())] + Duration::from_millis(random.u64(..1_500))
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;

    const COMPONENTS: [Component; 5] =
        [Component::Workers, Component::Brokers, Component::Network, Component::Database, Component::Topics];

    fn steps(seed: u64, kinds: &[FaultKind], rounds: usize) -> Vec<ScheduledFault> {
        COMPONENTS.iter().flat_map(|component| component.rounds(seed, kinds).take(rounds).flatten()).collect()
    }

    #[test]
    fn a_seed_has_one_schedule_and_another_seed_another() {
        let all = FaultKind::value_variants();
        assert_eq!(steps(1, all, 5), steps(1, all, 5));
        assert_ne!(steps(1, all, 5), steps(2, all, 5));
    }

    #[test]
    fn the_first_round_has_every_kind_that_is_asked_for_and_no_other() {
        let kinds =
            |asked| std::collections::BTreeSet::from_iter(steps(1, asked, 1).iter().map(|scheduled| scheduled.kind));
        let expected = FaultKind::value_variants().iter().copied().filter(|kind| !kind.is_in_user_code());
        assert_eq!(kinds(FaultKind::value_variants()), expected.collect());
        assert_eq!(kinds(&[LostReply]), [LostReply].into());
    }
}
