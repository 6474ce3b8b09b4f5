//! Installing what the machine lacks.

mod need;
mod plan;

use std::process::Command;

use anyhow::{Result, bail, ensure};

pub(crate) use self::need::Need;
use self::plan::{Manager, Plan, Privilege};
use crate::process::{output, run, succeeds};

/// Installs whichever of `needs` are missing, or fails with the line that would.
pub(crate) fn provide(needs: &[Need]) -> Result<()> {
    let missing = unmet(needs);
    if missing.is_empty() {
        return Ok(());
    }

    let names = list(&missing);
    match Plan::new(&missing, manager(), privilege()) {
        Plan::Run(line) => {
            eprintln!("Missing: {names}. Installing with the system's package manager.");
            run(Command::new("sh").args(["-c", &line]).env("DEBIAN_FRONTEND", "noninteractive"))?;
        }
        Plan::Ask(line) => bail!("missing: {names}. Run this, then try again:\n\n    {line}\n"),
        Plan::NoManager => bail!("missing: {names}. There is no known package manager here, so install by hand."),
    }

    let missing = unmet(&missing);
    ensure!(missing.is_empty(), "still missing: {}. Do PATH or JAVA_HOME name an older version?", list(&missing));
    Ok(())
}

fn unmet(needs: &[Need]) -> Vec<Need> {
    needs.iter().copied().filter(|need| !need.is_met()).collect()
}

fn list(needs: &[Need]) -> String {
    needs.iter().map(|need| need.name()).collect::<Vec<_>>().join(", ")
}

fn manager() -> Option<Manager> {
    Manager::ALL.into_iter().find(|manager| succeeds(Command::new(manager.program()).arg("--version")))
}

fn privilege() -> Privilege {
    if output(Command::new("id").arg("-u")).is_ok_and(|id| id.trim() == "0") {
        Privilege::Root
    } else if succeeds(Command::new("sudo").args(["-n", "true"])) {
        Privilege::Sudo
    } else {
        Privilege::None
    }
}
