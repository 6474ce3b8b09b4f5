//! `config`, which needs no cluster.

use serde_json::json;

use crate::fixture::{Output, WorkDir};

const FILE: &str = "\
spring.kafka.producer.transaction-id-prefix=billing-${POD}-
spring.kafka.consumer.group-id=from-the-file
spring.kafka.consumer.groop-id=a
spring.kafka.security.protocol=SASL_SSL
spring.kafka.properties.sasl.mechanism=PLAIN
spring.kafka.properties.sasl.jaas.config=A required username=a password=hunter2;
spring.kafka.properties.custom=\\u001b[2J
";

async fn config(flags: &str) -> Output {
    let dir = WorkDir::new();
    dir.write("application.properties", FILE);
    let variables = [("POD", "0"), ("SPRING_KAFKA_CONSUMER_GROUPID", "billing")];
    let output = Output::wait_for(dir.command(&format!("config {flags}")).envs(variables).spawn().unwrap()).await;
    assert!(
        !format!("{}{}", output.out, output.err).contains("hunter2") && !output.out.contains('\u{1b}'),
        "{output:?}"
    );
    output
}

#[tokio::test]
async fn each_setting_is_shown_with_its_source_and_secrets_are_masked() {
    let lines = [
        "with ids billing-0-0 and up",
        "consumer.group.id billing $SPRING_KAFKA_CONSUMER_GROUPID",
        "producer.sasl.jaas.config ****** application.properties:6",
        "did you mean `spring.kafka.consumer.group-id`",
    ];
    config("").await.assert_exit(0, &lines);
    let report = config("--json").await.json(0);
    let found =
        [&report["transaction_id_prefix"], &report["consumer"]["group.id"], &report["producer"]["sasl.mechanism"]];
    assert_eq!(json!(found), json!(["billing-0-", "billing", "PLAIN"]));
}

#[tokio::test]
async fn a_prefix_that_replicas_would_share_is_pointed_out_until_it_is_made_unique() {
    let (dir, fixed) = (WorkDir::new(), "spring.kafka.producer.transaction-id-prefix=tx-\n");
    dir.write("application.properties", fixed);
    dir.run("config")
        .await
        .assert_exit(0, &["application.properties:1", "every replica", "kafka-tx.unique-prefix=true"]);
    dir.write("application.properties", &format!("{fixed}kafka-tx.unique-prefix=true"));
    assert_eq!(dir.run("config").await.assert_exit(0, &["start with tx-<random"]).err, "");
}

#[tokio::test]
async fn a_bad_setting_is_named_with_its_place() {
    let dir = WorkDir::new();
    dir.write("application.properties", FILE);
    dir.run("config").await.assert_exit(2, &["application.properties:1", "transaction-id-prefix", "${POD}"]);
}
