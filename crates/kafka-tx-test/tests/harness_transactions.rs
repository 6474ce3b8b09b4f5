//! Templates and scopes in the harness.

use kafka_tx::*;
use kafka_tx_test::{Harness, Message};

fn values(harness: &Harness, topic: &str) -> Vec<String> {
    harness.read_committed(topic).iter().map(|message| message.value_text().to_owned()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_scope_commits_whole_or_not_at_all_in_either_mode() {
    for mode in [CommitMode::Alone, CommitMode::Grouped] {
        let harness = Harness::new();
        let template = harness.kafka().template().commit_mode(mode);
        for (word, succeeds) in [("a", true), ("b", false), ("c", true)] {
            let scope = template.execute_in_transaction(async |tx| {
                tx.send("words", Null, word)?;
                tx.send("copies", Null, word)?;
                anyhow::ensure!(succeeds, "no");
                Ok(())
            });
            assert_eq!(scope.await.is_ok(), succeeds);
        }
        assert_eq!([values(&harness, "words"), values(&harness, "copies")], [["a", "c"]; 2], "{mode:?}");
    }
}

struct Orders {
    transactions: TransactionManager,
    template: Template,
}

impl Orders {
    #[transactional(manager = self.transactions)]
    async fn place(&self, order: &str) -> anyhow::Result<()> {
        self.template.send("orders", Null, order).await?;
        self.audit(order).await?;
        anyhow::ensure!(order != "bad", "refused");
        Ok(())
    }

    #[transactional(manager = self.transactions, propagation = RequiresNew)]
    async fn audit(&self, order: &str) -> anyhow::Result<()> {
        self.template.send("audit", Null, order).await?;
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn an_independent_nested_transaction_outlives_the_abort_of_the_outer_one() {
    let harness = Harness::new();
    let orders =
        Orders { transactions: harness.kafka().transaction_manager().unwrap(), template: harness.kafka().template() };
    orders.place("good").await.unwrap();
    orders.place("bad").await.unwrap_err();
    assert_eq!(values(&harness, "orders"), ["good"]);
    assert_eq!(values(&harness, "audit"), ["good", "bad"]);
}

#[tokio::test(start_paused = true)]
async fn receipts_and_offsets_work_and_a_listener_sees_only_what_has_committed() {
    let harness = Harness::new();
    let copy = async |word: String, tx: Tx| tx.send("copies", Null, word).map(drop);
    let _listener = harness.kafka().listener("copier", ["words"]).run(copy).start().await.unwrap();
    let manager = harness.kafka().transaction_manager().unwrap();
    let (aborted, committed) = (manager.begin().await.unwrap(), manager.begin().await.unwrap());
    assert_eq!(aborted.send("words", Null, "aborted").unwrap().await.unwrap().offset, 0);
    assert_eq!(committed.send("words", Null, "committed").unwrap().await.unwrap().offset, 1);
    committed.send_offsets(ConsumerOffsets::for_group("own").offset("input", 0, 7)).await.unwrap();
    assert_eq!(harness.committed_offsets("own", "input"), [None]);

    committed.commit().await.unwrap();
    harness.write("words", [Message::new("plain")]);
    harness.settle().await;
    assert!(values(&harness, "copies").is_empty(), "the open transaction holds the listener up");
    aborted.abort().await.unwrap();
    harness.settle().await;
    assert_eq!(values(&harness, "copies"), ["committed", "plain"]);
    assert_eq!(harness.committed_offsets("own", "input"), [Some(7)]);
}

#[tokio::test(start_paused = true)]
async fn a_send_outside_a_transaction_is_visible_at_once() {
    let harness = Harness::new();
    let template = harness.kafka().template().allow_non_transactional(true);
    assert_eq!(template.send("words", Null, "a").await.unwrap().await.unwrap().offset, 0);
    assert_eq!(values(&harness, "words"), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn close_lets_a_handler_and_an_open_transaction_finish_and_refuses_what_is_new() {
    let harness = Harness::new();
    let (kafka, template) = (harness.kafka(), harness.kafka().template());
    let audit = |template: Template, text| async move {
        template.execute_in_transaction(async |tx| tx.send("audit", Null, text).map(drop)).await
    };
    let (started, has_started) = tokio::sync::watch::channel(false);
    let handler = {
        let template = template.clone();
        move |stop: extract::StopSignal| {
            started.send_replace(true);
            let auditing = audit(template.clone(), "by the handler");
            async move {
                stop.wait().await;
                tokio::spawn(auditing).await.unwrap()
            }
        }
    };
    harness.write("words", [Message::new("a")]);
    let listener = kafka.listener("group", ["words"]).run(handler).start().await.unwrap();
    has_started.clone().wait_for(|&has_started| has_started).await.unwrap();
    let open = kafka.transaction_manager().unwrap().begin().await.unwrap();

    let unfinished = kafka.close().await.unwrap_err();
    assert!(unfinished.kind() == ErrorKind::TimedOut && unfinished.to_string().contains("a transaction"));
    assert!(matches!(listener.status(), Status::Stopped(None)));
    assert_eq!(harness.committed_offsets("group", "words"), [Some(1)]);
    let refusals = [
        audit(template.clone(), "too late").await.unwrap_err(),
        template.allow_non_transactional(true).send("audit", Null, "too late").await.unwrap_err(),
        kafka.listener("group", ["words"]).run(async || anyhow::Ok(())).start().await.unwrap_err(),
    ];
    assert!(refusals.iter().all(|it| it.kind() == ErrorKind::Closed && !it.is_retryable()), "{refusals:?}");

    open.scope(audit(template, "nested")).await.unwrap();
    open.commit().await.unwrap();
    kafka.close().await.unwrap();
    assert_eq!(values(&harness, "audit"), ["by the handler", "nested"]);
}
