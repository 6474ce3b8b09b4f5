//! Asks the operator to confirm a change.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};

use anyhow::Result;

use crate::exit::Exit;
use crate::output::{BOLD, note};

#[derive(Debug, clap::Args)]
pub(crate) struct Confirmation {
    /// Go ahead without asking
    #[arg(short, long)]
    yes: bool,
}

impl Confirmation {
    /// Says what is about to change, and fails unless someone agrees.
    pub(crate) fn require(&self, plan: impl Display, question: &str) -> Result<()> {
        note(plan);
        if self.yes {
            return Ok(());
        }
        ask(question, "Nothing was changed: there is no terminal to ask on, so pass --yes")
    }

    /// Asks a question that `--yes` does not answer. With that flag, or with nobody to ask, it fails with `refusal`.
    pub(crate) fn require_in_person(&self, question: &str, refusal: &str) -> Result<()> {
        if self.yes { Err(Exit::NotConfirmed.because(refusal)) } else { ask(question, refusal) }
    }
}

fn ask(question: &str, without_terminal: &str) -> Result<()> {
    if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
        return Err(Exit::NotConfirmed.because(without_terminal));
    }
    write!(anstream::stderr(), "{BOLD}{question}{BOLD:#} [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    match &*answer.trim().to_lowercase() {
        "y" | "yes" => Ok(()),
        _ => Err(Exit::NotConfirmed.because("Nothing was changed")),
    }
}
