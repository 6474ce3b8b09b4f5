//! The command line.

use crate::commands::Command;
use crate::globals::Globals;

const AFTER_HELP: &str = "\
Examples:
  kafka-tx doctor orders                 Is anything set up wrongly?
  kafka-tx lag billing --watch           Is the group catching up?
  kafka-tx stuck                         Is an open transaction holding readers up?
  kafka-tx dlt list orders-dlt           What has failed, and why?
  kafka-tx seek --to-time 2h --dry-run   What would going back two hours repeat?

Exit codes:
  0  Done, and nothing is wrong          3    Kafka or the database failed
  1  Done, and something needs you       4    Not confirmed; nothing was changed
  2  Wrong arguments or settings         130  Interrupted";

/// See what a kafka-tx or Spring service is doing, and mend it.
#[derive(Debug, clap::Parser)]
#[command(name = "kafka-tx", version, after_help = AFTER_HELP)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) globals: Globals,
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::Arguments;

    #[test]
    fn every_command_has_examples_that_parse() {
        fn check(command: &clap::Command) {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            let examples: Vec<_> = help.lines().filter_map(|line| line.strip_prefix("  kafka-tx ")).collect();
            assert!(command.has_subcommands() || !examples.is_empty(), "{} has no example", command.get_name());
            for example in examples {
                let words =
                    example.split("  ").next().unwrap().split(' ').take_while(|word| !["|", ">"].contains(word));
                if let Err(error) = Arguments::command().try_get_matches_from(["kafka-tx"].into_iter().chain(words)) {
                    panic!("{example}: {error}");
                }
            }
            command.get_subcommands().for_each(check);
        }
        Arguments::command().debug_assert();
        check(&Arguments::command());
    }
}
