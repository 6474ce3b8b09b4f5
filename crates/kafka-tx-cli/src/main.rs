//! `kafka-tx`, the operator's tool.

mod arguments;
mod commands;
mod confirmation;
mod connection;
mod counting;
mod database;
mod exit;
mod globals;
mod output;
mod partitions;
mod time;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use crate::arguments::Arguments;

/// Commands run on this thread, which is none of Tokio's workers, so they may block.
#[tokio::main]
async fn main() -> ExitCode {
    let Arguments { command, globals } = Arguments::parse();
    if globals.verbose {
        tracing_subscriber::fmt()
            .with_env_filter("kafka_tx=trace")
            .with_ansi(false)
            .with_writer(std::io::stderr)
            .init();
    }
    command.run(&globals, Arguments::command).await.unwrap_or_else(|error| exit::report(&error)).into()
}
