//! One module for each command: its flags, its work, and its result.

mod completions;
mod config;
mod dlt;
mod doctor;
mod fence;
mod journal;
mod lag;
mod offsets;
mod outbox;
mod schema;
mod stuck;

use anyhow::Result;

use crate::exit::Exit;
use crate::globals::Globals;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    Config(config::Config),
    Doctor(doctor::Doctor),
    Lag(lag::Lag),
    Stuck(stuck::Stuck),
    Fence(fence::Fence),
    Seek(offsets::Seek),
    Skip(offsets::Skip),
    #[command(subcommand)]
    Dlt(dlt::Dlt),
    #[command(subcommand)]
    Outbox(outbox::Outbox),
    #[command(subcommand)]
    Journal(journal::Journal),
    Schema(schema::Schema),
    Completions(completions::Completions),
}

impl Command {
    /// `command_line` builds the definition of the whole command line, from which completions are generated.
    pub(crate) async fn run(self, globals: &Globals, command_line: fn() -> clap::Command) -> Result<Exit> {
        match self {
            Self::Config(command) => command.run(globals),
            Self::Doctor(command) => command.run(globals).await,
            Self::Lag(command) => command.run(globals),
            Self::Stuck(command) => command.run(globals),
            Self::Fence(command) => command.run(globals),
            Self::Seek(command) => command.run(globals).await,
            Self::Skip(command) => command.run(globals).await,
            Self::Dlt(command) => command.run(globals).await,
            Self::Outbox(command) => command.run(globals).await,
            Self::Journal(command) => command.run(globals).await,
            Self::Schema(command) => command.run(globals),
            Self::Completions(command) => command.run(command_line()),
        }
    }
}
