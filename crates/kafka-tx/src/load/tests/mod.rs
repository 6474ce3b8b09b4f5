//! Loading, with no broker.

mod bad_input;
mod boot;
mod deserialising;
mod prefixes;
mod saved_files;
mod sources;
mod translation;
mod unusual_files;

use std::fs;

use super::spring::SpringConfig;
use crate::error::ErrorKind;

const PROPERTIES: &str = "application.properties";
const YAML: &str = "application.yml";

/// `environment` has a `NAME=value` on each line.
fn try_load(files: &[(&str, impl AsRef<[u8]>)], environment: &str) -> Result<SpringConfig, crate::Error> {
    let directory = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        let path = directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    SpringConfig::load_from(directory.path(), variables(environment))
}

fn variables(lines: &str) -> Vec<(String, String)> {
    lines
        .lines()
        .filter_map(|line| line.trim().split_once('='))
        .map(|(name, text)| (name.into(), text.into()))
        .collect()
}

/// Each line is a key below `spring.kafka`, unless it starts with `/`.
fn properties(lines: &str) -> [(&'static str, String); 1] {
    let whole =
        |line: &str| line.strip_prefix('/').map_or(format!("spring.kafka.{line}\n"), |line| format!("{line}\n"));
    [(PROPERTIES, lines.lines().map(str::trim).map(whole).collect())]
}

#[track_caller]
fn load(lines: &str) -> SpringConfig {
    try_load(&properties(lines), "").unwrap()
}

#[track_caller]
fn assert_refused(result: Result<SpringConfig, crate::Error>, mentions: &[&str]) {
    let error = result.expect_err(mentions[0]);
    assert_eq!(error.kind(), ErrorKind::Config);
    let message = format!("{error:#}");
    for text in mentions {
        assert!(message.contains(text), "{text:?} is not in: {message}");
    }
    assert!(!format!("{message} {error:?}").contains("hunter2"), "{message}");
}
