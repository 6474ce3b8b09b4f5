//! `kafka-tx config`.

use std::fmt;

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

use crate::exit::Exit;
use crate::globals::Globals;
use crate::output::{self, BOLD, Table, safe};

/// The table cuts longer values, such as certificates. The JSON has them in full.
const MAX_VALUE_CHARS: usize = 60;

const EXAMPLES: &str = "\
Examples:
  kafka-tx config
  SPRING_PROFILES_ACTIVE=prod kafka-tx config --json | jq .producer";

/// Show each setting in the service's files and environment, and where it comes from
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Config {}

#[derive(Serialize)]
struct ConfigReport<'a>(&'a Value);

impl Config {
    pub(crate) fn run(self, globals: &Globals) -> Result<Exit> {
        let config = globals.connection.spring_config()?;
        globals.output.print(&ConfigReport(config.report()))?;
        items(&config.report()["warnings"]).map(text).for_each(output::warning);
        Ok(Exit::Done)
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

impl fmt::Display for ConfigReport<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let list = |name| {
            let list = items(&self.0[name]).map(text).collect::<Vec<_>>().join(", ");
            if list.is_empty() { "none".into() } else { safe(list) }
        };
        writeln!(f, "{BOLD}Files{BOLD:#}         {}", list("files"))?;
        writeln!(f, "{BOLD}Profiles{BOLD:#}      {}", list("active_profiles"))?;
        match self.0["transaction_id_prefix"].as_str() {
            Some(stem) if self.0["unique_prefix"] == true => {
                writeln!(
                    f,
                    "{BOLD}Transactions{BOLD:#}  on, with ids that start with {}<random for each instance>-\n",
                    safe(stem)
                )?;
            }
            Some(prefix) => writeln!(f, "{BOLD}Transactions{BOLD:#}  on, with ids {}0 and up\n", safe(prefix))?,
            None => writeln!(f, "{BOLD}Transactions{BOLD:#}  off, as no prefix is set: listeners are at least once\n")?,
        }
        let row = |setting: &Value| {
            let [section, name, value, key, source] =
                ["section", "name", "value", "key", "source"].map(|it| text(&setting[it]));
            let value = value
                .char_indices()
                .nth(MAX_VALUE_CHARS)
                .map_or(value.into(), |(end, _)| format!("{}...", &value[..end]));
            [
                format!("{section}.{name}"),
                value,
                if source == "the environment" { format!("${key}") } else { source.into() },
            ]
        };
        Table::new(["SETTING", "VALUE", "FROM"], items(&self.0["settings"]).map(row)).fmt(f)
    }
}
