//! The permissions that the manual lists are enough, and each is needed.

use kafka_tx::ErrorKind::Unauthorized;
use kafka_tx::{Backoff, Kafka, Null, OutgoingRecord, Publication, RetryTopics, Sasl, StallKind, Tx};
use kafka_tx_test::Permission::{self, *};

use super::broker::{PASSWORD, SecuredBroker, assert_refused};
use super::logins::jaas;
use crate::rig::*;

impl SecuredBroker {
    async fn user(&self, permissions: &[(Permission, &String)]) -> String {
        let cluster = self.broker.cluster();
        let user = cluster.unique_name("user");
        cluster.add_scram_user(&user, PASSWORD).await;
        for &(permission, prefix) in permissions {
            cluster.allow(&user, permission, prefix).await;
        }
        user
    }
}

#[tokio::test]
async fn the_listed_permissions_are_enough_even_when_split_between_two_users() {
    let secured = SecuredBroker::shared().await;
    let rig = secured.rig().await;
    let retry = format!("{}-retry", rig.input);
    let reader = secured.user(&[(ReadTopic, &rig.input), (ReadGroup, &rig.group)]).await;
    let writes = [(WriteTopic, &rig.output), (WriteTopic, &rig.dlt), (WriteTopic, &retry), (CreateTopic, &retry)];
    let commits = [(WriteTransactionalId, &rig.prefix), (ReadGroup, &rig.group), (ReadTopic, &rig.input)];
    let writer = secured.user(&[&writes[..], &commits].concat()).await;
    let logins =
        jaas("producer.", "SCRAM-SHA-256", &writer, PASSWORD) + &jaas("consumer.", "SCRAM-SHA-512", &reader, PASSWORD);
    let kafka = secured.spring("LOGIN", &logins).transaction_id_prefix(&rig.prefix).connect().await.unwrap();

    rig.write_input(["good", "bad"]).await;
    let listener =
        rig.listener_on(&kafka).create_topics(true).retry_topics(RetryTopics::new(2, Backoff::fixed(millis(1))));
    let handler = move |value: String, tx: Tx| async move {
        rig.forward(&value, &tx)?;
        if value == "bad" { Err(anyhow::anyhow!("no")) } else { Ok(()) }
    };
    let _listener = listener.run(handler).start().await.unwrap();
    assert_eq!(values(&rig.cluster.wait_for_committed(&rig.dlt, 1).await), ["bad"]);
    assert_eq!(rig.drained_output().await, ["good"]);
}

#[tokio::test]
async fn one_prefixed_acl_covers_every_id_of_replicas_with_unique_prefixes() {
    let secured = SecuredBroker::shared().await;
    let (rig, name) = (secured.rig().await, secured.broker.cluster().unique_name("billing"));
    let user = secured.user(&[(WriteTopic, &rig.output), (WriteTransactionalId, &format!("{name}-"))]).await;
    let builder = secured.builder("LOGIN").sasl(Sasl::scram_sha_512(user, PASSWORD)).unique_prefix(&name);
    let mut open = Vec::new();
    for _replica in 0..2 {
        let manager = builder.clone().connect().await.unwrap().transaction_manager().unwrap();
        for manager in [manager.transaction_id_prefix(&format!("{name}-own")), manager] {
            for mode in MODES {
                let transaction = manager.commit_mode(mode).begin().await.unwrap();
                transaction.send(&rig.output, Null, "a").unwrap();
                open.push(transaction);
            }
        }
    }
    // If any two had one id, the first would have been fenced by now.
    for transaction in open {
        transaction.commit().await.unwrap();
    }
    assert_eq!((rig.wait_for_outputs(8).await.len(), rig.cluster.transactions(&name).await.len()), (8, 8));
    assert_refused(builder.unique_prefix(format!("{name}2")).connect(), Unauthorized, &["ACL"]).await;
}

#[tokio::test]
async fn a_former_group_that_may_not_be_described_stops_the_start() {
    let secured = SecuredBroker::shared().await;
    let rig = secured.rig().await;
    let user =
        secured.user(&[(ReadTopic, &rig.input), (ReadGroup, &rig.group), (WriteTransactionalId, &rig.prefix)]).await;
    let builder = secured.builder("LOGIN").sasl(Sasl::scram_sha_512(user, PASSWORD));
    let kafka = builder.transaction_id_prefix(&rig.prefix).connect().await.unwrap();
    let listener = rig.listener_on(&kafka).retry_topics(RetryTopics::default()).former_group("forbidden");
    assert_refused(rig.forwarder(listener).start(), Unauthorized, &["forbidden", "ACL"]).await;
}

#[tokio::test]
async fn the_listed_permissions_are_enough_for_an_outbox_relay() {
    let secured = SecuredBroker::shared().await;
    let rig = secured.rig().await;
    let name = rig.cluster.unique_name("relay");
    let own = [CreateTopic, ReadTopic, WriteTopic, WriteTransactionalId].map(|permission| (permission, &name));
    let user = secured.user(&[&own[..], &[(WriteTopic, &rig.output)]].concat()).await;
    let kafka = secured.builder("LOGIN").sasl(Sasl::scram_sha_256(user, PASSWORD)).connect().await.unwrap();
    let publisher = || async { kafka.outbox_publisher(&name, "outbox").await.unwrap() };
    assert!(matches!(
        publisher().await.publish(7, &[OutgoingRecord::to(&rig.output).value("a").encoded().unwrap()]).await.unwrap(),
        Publication::Committed(_)
    ));
    assert_eq!(publisher().await.mark(), Some(7));
    assert_eq!(values(&rig.cluster.wait_for_committed(&rig.output, 1).await), ["a"]);
}

#[tokio::test]
async fn a_missing_permission_is_named() {
    let secured = SecuredBroker::shared().await;
    let rig = secured.rig().await;
    let user = secured.user(&[]).await;
    let builder =
        secured.builder("LOGIN").sasl(Sasl::scram_sha_512(&user, PASSWORD)).transaction_id_prefix(&rig.prefix);
    assert_refused(builder.clone().connect(), Unauthorized, &[&rig.prefix, "ACL"]).await;

    rig.cluster.allow(&user, WriteTransactionalId, &rig.prefix).await;
    let kafka: Kafka = builder.connect().await.unwrap();
    let run = || rig.forwarder(rig.listener_on(&kafka)).until(std::future::pending::<()>());
    assert_refused(run(), Unauthorized, &[&rig.input, "ACL"]).await;

    // The dead letters' name starts with the input's, so they can be described now.
    rig.cluster.allow(&user, ReadTopic, &rig.input).await;
    assert_refused(run(), Unauthorized, &["Group authorization failed", "ACL"]).await;

    rig.cluster.allow(&user, ReadGroup, &rig.group).await;
    let template = kafka.template();
    let send = template.execute_in_transaction(async |tx| tx.send(&rig.output, Null, "a"));
    assert_refused(send, Unauthorized, &[&rig.output, "ACL"]).await;

    // A running listener waits for it, and loses nothing.
    rig.write_input(["a"]).await;
    let listener = rig.forwarder(rig.listener_on(&kafka)).start().await.unwrap();
    assert!(wait_for_stall(&listener, StallKind::Output).await.reason.contains("ACL"));
    rig.cluster.allow(&user, WriteTopic, &rig.output).await;
    assert_eq!(rig.drained_output().await, ["a"]);
}
