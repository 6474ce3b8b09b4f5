//! `kafka-tx dlt dismiss`.

use std::fmt;

use anyhow::Result;
use serde::Serialize;

use super::filter::Filter;
use super::ledger::{self, LetterState, ReplayLedger};
use super::positions::PositionSet;
use super::sender::Sender;
use super::{DeadLetterTopic, reading_progress_bar};
use crate::confirmation::Confirmation;
use crate::exit::{Exit, full_message};
use crate::globals::Globals;
use crate::output::{count, number, safe};

/// At worst, each of these letters is in a block of its own, for which the ledger has two records of about 600 bytes.
const MAX_BATCH_LETTERS: usize = 10_000;

const EXAMPLES: &str = "\
Examples:
  kafka-tx dlt dismiss orders-dlt --header tenant=test --dry-run
  kafka-tx dlt dismiss orders-dlt --at 0:17 --yes";

/// Give dead letters up, so that they no longer wait and are not replayed
///
/// They stay in their topic, and are noted in <TOPIC>-replays. `dlt replay --dismissed` can still send them.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Dismiss {
    /// The dead-letter topic
    topic: String,
    /// Say how many would be dismissed, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    filter: Filter,
}

#[derive(Serialize)]
struct DismissReport {
    planned: u64,
    dry_run: bool,
    dismissed: u64,
}

impl Dismiss {
    pub(super) async fn run(self, globals: &Globals) -> Result<Exit> {
        let service = globals.connection.service_for_commits()?;
        let cluster = service.connect()?;
        let mut letters = DeadLetterTopic::open(&cluster, &self.topic)?;
        let ledger = ReplayLedger::read(&cluster, &letters.topic)?;
        let mut chosen = PositionSet::default();
        let mut planned = 0;
        for record in letters.read(&self.filter, reading_progress_bar())? {
            let position = ledger::position(&record?);
            if ledger.state(position) == LetterState::Waiting {
                chosen.set(position, true);
                planned += 1;
            }
        }
        let mut sender = Sender::new(&service, &cluster, letters.topic.clone());
        let mut result = Ok(());
        if !self.dry_run && planned > 0 {
            let (topic, brokers) = (safe(&self.topic), safe(service.bootstrap_servers()));
            let letters = count(planned, "letter");
            let plan =
                format!("{letters} in {topic} on {brokers} will no longer wait, nor be replayed without --dismissed.");
            self.confirmation.require(plan, &format!("Dismiss {letters}?"))?;
            let mut positions = chosen.iter().peekable();
            while result.is_ok() && positions.peek().is_some() {
                result = sender.dismiss(positions.by_ref().take(MAX_BATCH_LETTERS)).await;
            }
        }
        let printed =
            globals.output.print(&DismissReport { planned, dry_run: self.dry_run, dismissed: sender.committed });
        result
            .map_err(|error| Exit::of(&error).because(format!("{}. To go on, run it again", full_message(&error))))?;
        printed.map(|()| Exit::Done)
    }
}

impl fmt::Display for DismissReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let letters = count(self.planned, "letter");
        match self.planned {
            0 => writeln!(f, "There is nothing to dismiss."),
            _ if self.dry_run => writeln!(f, "A real run would dismiss {letters}."),
            planned if planned == self.dismissed => writeln!(f, "Dismissed {letters}."),
            _ => writeln!(f, "Dismissed {} of {letters}.", number(self.dismissed)),
        }
    }
}
