//! Compares what is loaded with what Spring Boot really bound.
//! Each case's `expected.json` was written by Boot from the files beside it.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::{assert_refused, variables};
use crate::error::Error;
use crate::load::spring::SpringConfig;
use crate::security::Mechanism;

const CASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/spring/config");

fn load(case: &Path) -> Result<SpringConfig, Error> {
    SpringConfig::load_from(case, variables(&fs::read_to_string(case.join("env")).unwrap_or_default()))
}

fn with_our_differences(mut boots: Value) -> Value {
    boots["consumer"]["isolation.level"] = json!("read_committed");
    boots["consumer"]["enable.auto.commit"] = json!("false");
    // Boot leaves its listeners out of transactions if the prefix is given only as a raw `transactional.id`.
    boots["listener"]["transactional"] = json!(true);
    for client in ["producer", "consumer"] {
        for secret in ["sasl.jaas.config", "ssl.truststore.password"] {
            boots[client].get_mut(secret).map(|value| *value = json!("******")).unwrap_or_default();
        }
    }
    boots.as_object_mut().unwrap().remove("note");
    boots
}

#[test]
fn every_case_binds_as_boot_bound_it() {
    let uuid = regex_lite::Regex::new("[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}").unwrap();
    let cases: Vec<_> = fs::read_dir(CASES).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert_eq!(cases.len(), 13);
    for case in cases {
        let boots: Value = serde_json::from_slice(&fs::read(case.join("expected.json")).unwrap()).unwrap();
        if let Some(key) = boots["error"]["property"].as_str() {
            assert_refused(load(&case), &[key, "application.properties:2", "must be"]);
            continue;
        }
        let report = load(&case).unwrap().report().to_string();
        let mut ours: Value = serde_json::from_str(&uuid.replace_all(&report, "<uuid>")).unwrap();
        ours.as_object_mut()
            .unwrap()
            .retain(|name, _| !["files", "settings", "unique_prefix", "warnings"].contains(&name.as_str()));
        assert_eq!(ours, with_our_differences(boots), "{case:?}");
        assert!(!report.contains("fake"), "{report}");
    }
}

#[test]
fn the_secrets_that_the_report_masks_are_bound_too() {
    let login = |access: &crate::config::ConnectionConfig| match &access.sasl.as_ref().unwrap().0 {
        Mechanism::Password { name, username, password } => format!("{name} {username} {}", password.0),
        other => panic!("{other:?}"),
    };
    let config = load(&Path::new(CASES).join("sasl-continuation")).unwrap();
    assert_eq!(login(&config.builder().settings.consumer), "SCRAM-SHA-512 orders fake-password");
    assert_eq!(config.get::<String>("spring.kafka.ssl.trust-store-password").unwrap().unwrap(), r"fake\pass!#1");
    assert!(!format!("{config:?} {:?}", config.builder()).contains("fake"));

    let settings = load(&Path::new(CASES).join("sasl-yaml-blocks")).unwrap().builder().settings;
    assert_eq!(login(&settings.producer), "PLAIN writer fake-writer-password");
    assert_eq!(login(&settings.consumer), "PLAIN orders fake-password");
}

#[test]
fn a_random_value_is_drawn_at_each_use_and_is_a_risk_in_a_prefix() {
    let config = load(&Path::new(CASES).join("random-uuid")).unwrap();
    let settings = config.builder().settings;
    assert_ne!(settings.producer.client_id, settings.consumer.client_id);
    assert!(matches!(config.warnings(), [only] if only.contains("transaction-id-prefix` is random")));
}
