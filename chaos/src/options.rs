//! The command-line options of a run.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum, value_parser};

use crate::faults::FaultKind;
use crate::worker::Protocol;
use crate::workload::{Mode, name_of};

/// The servers and the workload.
#[derive(Debug, Clone, Args)]
pub(crate) struct Scenario {
    /// Decides the schedule, and which records fail
    #[arg(long, default_value_t = fastrand::u32(..).into(), hide_default_value = true)]
    pub(crate) seed: u64,
    /// The release of Apache Kafka
    #[arg(long, default_value = "4.4.0", value_name = "VERSION")]
    pub(crate) kafka: String,
    /// The brokers' `transaction.version` [default: 2, or none before Kafka 4]
    #[arg(long, value_name = "LEVEL", value_parser = value_parser!(u16).range(1..=2))]
    pub(crate) transaction_version: Option<u16>,
    /// How the groups share out partitions
    #[arg(long, value_enum, default_value = "cooperative")]
    pub(crate) protocol: Protocol,
    /// With fewer than 3, no faults are aimed at them
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u8).range(1..=5))]
    pub(crate) brokers: u8,
    /// Per cent of the usual 9,800 inputs a second
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u32).range(1..=1_000))]
    pub(crate) load: u32,
    /// Only these modes
    #[arg(long, value_enum, value_delimiter = ',')]
    modes: Vec<Mode>,
    /// Where the report and the workers' logs go [default: target/chaos/SEED]
    #[arg(long, value_name = "DIRECTORY")]
    out: Option<PathBuf>,
    /// Another build of this program, for the workers
    #[arg(long, hide = true)]
    pub(crate) worker_program: Option<PathBuf>,
}

#[derive(Debug, Clone, Args)]
pub(crate) struct Options {
    #[command(flatten)]
    pub(crate) scenario: Scenario,
    /// How long the faults go on, though each kind gets its turn [default: 120, or 1200 in a soak]
    #[arg(long, value_parser = value_parser!(u64).range(1..=86_400))]
    seconds: Option<u64>,
    /// Only these faults, besides those in the user's code
    #[arg(long, value_enum, value_delimiter = ',')]
    faults: Vec<FaultKind>,
    /// Keep two more workers alive throughout, and fail if they or the journal grow
    #[arg(long)]
    pub(crate) soak: bool,
    /// How long the workers get to catch up once the faults have stopped
    #[arg(long = "patience", default_value_t = 180, value_name = "SECONDS", value_parser = value_parser!(u64).range(..=86_400))]
    pub(crate) catch_up_seconds: u64,
}

/// The values in `some`, in the order of their declaration, or all values if `some` is empty.
fn selected_or_all<T: ValueEnum + PartialEq>(some: &[T]) -> Vec<T> {
    T::value_variants().iter().filter(|each| some.is_empty() || some.contains(each)).cloned().collect()
}

fn list_option(flag: &str, values: &[impl ValueEnum]) -> Option<String> {
    (!values.is_empty()).then(|| format!("--{flag} {}", Vec::from_iter(values.iter().map(name_of)).join(",")))
}

impl Scenario {
    fn is_kafka_3(&self) -> bool {
        self.kafka.starts_with("3.")
    }

    pub(crate) fn check(&self) -> Result<()> {
        let needs_4 = self.protocol == Protocol::Consumer || self.transaction_version == Some(2);
        ensure!(!(needs_4 && self.is_kafka_3()), "`--protocol consumer` and `--transaction-version 2` need Kafka 4");
        Ok(())
    }

    pub(crate) fn effective_transaction_version(&self) -> Option<u16> {
        (!self.is_kafka_3()).then(|| self.transaction_version.unwrap_or(2))
    }

    pub(crate) fn modes(&self) -> Vec<Mode> {
        selected_or_all(&self.modes)
    }

    pub(crate) fn directory(&self) -> PathBuf {
        self.out.clone().unwrap_or_else(|| format!("target/chaos/{}", self.seed).into())
    }

    pub(crate) fn title(&self) -> String {
        let level = self
            .effective_transaction_version()
            .map(|level| format!(", transaction.version {level}"))
            .unwrap_or_default();
        format!("Kafka {}{level}, {} groups", self.kafka, name_of(&self.protocol))
    }
}

impl Options {
    pub(crate) fn duration(&self) -> Duration {
        Duration::from_secs(self.seconds.unwrap_or(if self.soak { 1_200 } else { 120 }))
    }

    pub(crate) fn faults(&self) -> Vec<FaultKind> {
        let has_spare_broker = self.scenario.brokers >= 3;
        // A transaction version that has been asked for stays.
        let may_change_version = !self.scenario.is_kafka_3() && self.scenario.transaction_version.is_none();
        let is_possible = |kind: &FaultKind| match kind {
            FaultKind::VersionChange => may_change_version,
            // It could abort the workers whose growth a soak measures, and would take longer than all of a short run.
            FaultKind::DeadlyRecord => !self.soak && (self.duration().as_secs() >= 60 || !self.faults.is_empty()),
            kind => has_spare_broker || !kind.is_broker_fault(),
        };
        selected_or_all(&self.faults).into_iter().filter(is_possible).collect()
    }

    /// The command that repeats this run's schedule. Which requests the faults hit still depends on the machine's
    /// timing.
    pub(crate) fn command(&self) -> String {
        let Scenario { seed, kafka, transaction_version, protocol, brokers, load, modes, .. } = &self.scenario;
        let seconds = self.duration().as_secs();
        let protocol = name_of(protocol);
        let words = [
            Some(format!("cargo xtask chaos --seed {seed} --seconds {seconds} --kafka {kafka} --protocol {protocol}")),
            transaction_version.map(|level| format!("--transaction-version {level}")),
            (*brokers != 3).then(|| format!("--brokers {brokers}")),
            (*load != 100).then(|| format!("--load {load}")),
            list_option("modes", modes),
            list_option("faults", &self.faults),
            self.soak.then(|| "--soak".into()),
        ];
        Vec::from_iter(words.into_iter().flatten()).join(" ")
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use crate::Arguments;

    #[test]
    fn the_printed_command_asks_for_the_same_run() {
        let parse = |line: &str| Arguments::parse_from(line.split(' ').skip(2)).options;
        let asked = parse(
            "cargo xtask chaos --seconds 9 --kafka 4.1.0 --transaction-version 1 --protocol consumer --brokers 1 \
             --load 5 --modes keys,grouped-scopes --faults lost-reply --soak",
        );
        assert_eq!(format!("{:?}", parse(&asked.command())), format!("{asked:?}"));
    }
}
