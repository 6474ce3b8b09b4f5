//! Runs a command with a broker, so that all its test binaries share one: `with-kafka cargo test`.

use std::env;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use kafka_tx_test::{BOOTSTRAP_VARIABLE, Cluster};

fn main() -> Result<ExitCode> {
    let mut arguments = env::args_os().skip(1);
    let program = arguments.next().context("usage: with-kafka COMMAND [ARGUMENT]...")?;

    let cluster = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(Cluster::shared());
    let status = Command::new(&program)
        .args(arguments)
        .env(BOOTSTRAP_VARIABLE, cluster.bootstrap())
        .status()
        .with_context(|| format!("could not run {}", program.display()))?;
    Ok(status.code().and_then(|code| u8::try_from(code).ok()).map_or(ExitCode::FAILURE, ExitCode::from))
}
