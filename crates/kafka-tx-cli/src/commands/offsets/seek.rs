//! `kafka-tx seek`.

use anyhow::Result;

use super::journal::JournalFlags;
use super::seek_plan::{Planner, Scope, Target};
use super::seek_report::SeekReport;
use super::stopped_group::{GroupFlags, StoppedGroup};
use crate::exit::{Exit, usage};
use crate::globals::Globals;
use crate::output::{self, safe};
use crate::time;

const EXAMPLES: &str = "\
Examples:
  kafka-tx seek --group billing --to-time 2026-03-01T14:00Z --dry-run
  kafka-tx seek orders --partition 3 --group billing --to-offset 1200
  kafka-tx seek orders --group billing --to-end --drop-retries --no-journal --yes
  kafka-tx seek orders --group billing --to-time 2h --reset-journal --database-url postgres://billing@db/books";

/// Move a stopped group's offsets to a time, an offset or either end
///
/// It first shows how many records that would repeat or pass over. All offsets move in one transaction. Retry topics
/// stay where they are, unless you pass --drop-retries.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Seek {
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    target: TargetFlags,
    #[command(flatten)]
    group: GroupFlags,
    #[command(flatten)]
    journal: JournalFlags,
    /// Have the records that are repeated write their rows again
    #[arg(long, conflicts_with = "no_journal", help_heading = "Journal")]
    reset_journal: bool,
}

#[derive(Debug, clap::Args)]
#[group(required = true, multiple = false)]
struct TargetFlags {
    /// To the first record at or after this time, or this long ago, such as 2h
    #[arg(long, value_name = "TIME", value_parser = time::parse_timestamp)]
    to_time: Option<i64>,
    /// To this offset, in every partition that is moved
    #[arg(long, value_name = "OFFSET", allow_negative_numbers = true)]
    to_offset: Option<i64>,
    /// To the oldest record that is left
    #[arg(long)]
    to_start: bool,
    /// Past the last record that has committed
    #[arg(long)]
    to_end: bool,
}

impl TargetFlags {
    fn target(&self) -> Result<Target> {
        Ok(match *self {
            Self { to_time: Some(millis), .. } if millis > time::now() => {
                let moment = time::format_timestamp(millis).unwrap_or_default();
                return Err(usage(format!("{moment} is in the future: check its time zone, or pass --to-end")));
            }
            Self { to_time: Some(millis), .. } => Target::Time(millis),
            Self { to_offset: Some(offset), .. } => Target::Offset(offset),
            Self { to_start: true, .. } => Target::Start,
            _ => Target::End,
        })
    }
}

impl Seek {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        let target = self.target.target()?;
        let group = StoppedGroup::open(&self.group, globals)?;
        let plan = Planner::new(&group, &self.scope)?.plan(target)?;
        let moves = Vec::from_iter(plan.partitions.iter().map(|it| (&it.to_move, it.is_past_the_end)));
        let effects = self.journal.effects(&group, &moves).await?;
        let mut report = SeekReport::new(&group.name, &plan, &effects, self.journal.state(&effects));
        let missing = self.missing_flags(&report);
        if self.group.dry_run || !report.has_changes() {
            report.dry_run = self.group.dry_run;
            report.needs = missing;
            globals.output.print(&report)?;
            return Ok(Exit::attention_if(!report.needs.is_empty()));
        }
        let shown = format!("The group {} on {}:\n{}", safe(&group.name), safe(&group.brokers), report.plan());
        if !missing.is_empty() {
            output::note(shown);
            return Err(
                Exit::NotConfirmed.because(format!("Nothing was changed: that takes {}", missing.join(" and ")))
            );
        }
        self.group.confirmation.require(shown, "Move the offsets?")?;
        if report.passed_over > 0 {
            self.journal.rule_out_if_unknown(&self.group.confirmation)?;
        }
        // An offset that stays is committed too if its journal is reset, so that no member starts there meanwhile.
        let changes = moves.iter().zip(&effects).filter(|((it, _), effect)| it.is_change() || effect.resets_journal);
        let changes = Vec::from_iter(changes.map(|(&(it, _), _)| it.clone()));
        group.commit(&changes, None, async || self.journal.check_and_reset(&group, &moves, &effects).await).await?;
        report.moved = true;
        globals.output.print(&report)?;
        Ok(Exit::Done)
    }

    /// The flags that the plan needs because of the journal, and that were not given.
    fn missing_flags(&self, report: &SeekReport) -> Vec<&'static str> {
        let reset = (report.resets_journal() && !self.reset_journal).then_some("--reset-journal");
        let discard = (report.lost_sends() > 0 && !self.journal.discard_sends).then_some("--discard-sends");
        reset.into_iter().chain(discard).collect()
    }
}
