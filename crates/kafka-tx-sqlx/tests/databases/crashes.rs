//! Workers as processes that are killed or frozen at each step.
//!
//! Each test starts its own binary again as a child process, which takes the first branch of that same test.

#![cfg(target_os = "linux")]

use std::env;
use std::future::pending;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use kafka_tx::*;
use kafka_tx_test::{Message, eventually};
use tokio::process::{Child, Command};

use crate::fixture::*;
use crate::hooked_database::HookedDatabase;

on_each_database!(
    a_worker_killed_at_each_step_leaves_rows_and_records_equal,
    shared_commits_survive_a_kill_at_each_step,
    shared_commits_in_key_order_survive_a_kill_at_each_step,
    a_frozen_worker_cannot_add_to_what_its_successor_has_settled,
);

const CHILD_VARIABLE: &str = "KAFKA_TX_TEST_VICTIM";

/// In a child process: the fixture, the signal that the child is to send itself, and the step at which to do so. `None`
/// in the parent.
pub(crate) async fn child_process_args<DB: TestBackend>() -> Option<(&'static Fixture<DB>, &'static str, &'static str)>
{
    let [name, url, signal, step] =
        env::var(CHILD_VARIABLE).ok()?.leak().splitn(4, ' ').collect::<Vec<_>>().try_into().unwrap();
    Some((Fixture::open(name.into(), url.into()).await, signal, step))
}

pub(crate) fn spawn_child<DB: TestBackend>(fixture: &Fixture<DB>, signal: &str, step: &str) -> Child {
    Command::new(env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env(CHILD_VARIABLE, format!("{} {} {signal} {step}", fixture.name, fixture.url))
        .env(kafka_tx_test::BOOTSTRAP_VARIABLE, fixture.cluster.bootstrap())
        .stdout(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap()
}

pub(crate) fn signal(name: &str, process: u32) {
    assert!(
        std::process::Command::new("sh").args(["-c", &format!("kill -{name} {process}")]).status().unwrap().success()
    );
}

pub(crate) async fn wait_until_killed(mut child: Child) {
    let status = tokio::time::timeout(millis(60_000), child.wait()).await.unwrap().unwrap();
    assert_eq!(status.signal(), Some(9));
}

pub(crate) async fn wait_until_frozen(child: &Child) {
    let status = || std::fs::read_to_string(format!("/proc/{}/status", child.id().unwrap())).unwrap();
    eventually("the freeze", async || status().contains("T (stopped)").then_some(())).await;
}

/// Gives the child work, and freezes it over and over until it is caught with a Kafka transaction open.
pub(crate) async fn catch_in_transaction<DB: TestBackend>(
    fixture: &Fixture<DB>,
    child: &Child,
    mut work: impl AsyncFnMut(),
) {
    for _ in 0..500 {
        let watch = async {
            while fixture.open_transaction_ids().await.is_empty() {}
            signal("STOP", child.id().unwrap());
        };
        work().await;
        let caught = tokio::time::timeout(millis(300), watch).await;
        // The broker is asked twice, so that an EndTxn request which had already left has time to arrive.
        if caught.is_ok()
            && !fixture.open_transaction_ids().await.is_empty()
            && !fixture.open_transaction_ids().await.is_empty()
        {
            return;
        }
        signal("CONT", child.id().unwrap());
    }
    panic!("it was never caught");
}

#[derive(Clone, Copy, PartialEq)]
enum Commits {
    Each,
    Shared(Order),
}

impl Commits {
    fn set(self, listener: ListenerBuilder) -> ListenerBuilder {
        // After these kills the crash guard would run records one at a time, and also hold up the other tests' listeners.
        let listener = listener.static_member("a").crash_guard(None);
        match self {
            Self::Each => listener,
            Self::Shared(order) => listener.shared_database_commits(true).order(order).concurrency(2),
        }
    }
}

/// Works until it has made some progress and gets to `step`, where it sends itself `action`.
async fn worker<DB: TestBackend>(
    fixture: &'static Fixture<DB>,
    commits: Commits,
    action: &'static str,
    step: &'static str,
) {
    let on_step = move |at: &str| {
        let times = fixture.note(at);
        let is_due = match commits {
            Commits::Each => times == if step == "prune" { 1 } else { 3 },
            // The child waits for a shared commit first, so its death also proves that records have shared a
            // transaction.
            Commits::Shared(_) => fixture.notes().iter().any(|note| note == "shared"),
        };
        if at == step && is_due {
            signal(action, std::process::id());
        }
    };
    let journal = HookedDatabase::new(&fixture.database, move |at| async move {
        on_step(at);
        Ok(())
    });
    let handler = move |value: String, mut db: Enlisted<HookedDatabase<DB>>, tx: Tx| async move {
        insert_booking::<DB>(&mut db, &value).await?;
        tx.send(&fixture.output, Null, value)?;
        on_step("handler");
        anyhow::Ok(tx.after_commit(async move { on_step("kafka committed") })?)
    };
    commits
        .set(fixture.listener(&fixture.kafka().await))
        .journal(journal)
        .run(handler)
        .until(pending::<()>())
        .await
        .unwrap();
}

async fn kill_at_each_step<DB: TestBackend>(commits: Commits) {
    if let Some((fixture, action, step)) = child_process_args::<DB>().await {
        return worker(fixture, commits, action, step).await;
    }
    let fixture = Fixture::<DB>::new().await;
    let mut fed = 0;
    let count = if commits == Commits::Each { 5 } else { 40 };
    let mut write_input = async || {
        // Ten keys, so that each has several records in one transaction or the next.
        let message = |value: &String| Message::new(value).with_key(&value[5..]);
        fixture.cluster.write(&fixture.input, numbers(fed..fed + count).iter().map(message)).await;
        fed += count;
    };
    for step in ["handler", "write", "commit", "committed", "kafka committed", "prune"] {
        write_input().await;
        wait_until_killed(spawn_child(fixture, "KILL", step)).await;
    }
    let mut sending = spawn_child(fixture, "KILL", "none");
    fixture.committed_values(&fixture.output).await;
    catch_in_transaction(fixture, &sending, &mut write_input).await;
    sending.kill().await.unwrap();

    let _survivor = fixture.start(commits.set(fixture.journalled().await)).await;
    fixture.assert_final_state(&numbers(0..fed)).await;
    assert_eq!(fixture.committed_values(&fixture.dlt).await, NOTHING);
}

async fn a_worker_killed_at_each_step_leaves_rows_and_records_equal<DB: TestBackend>() {
    kill_at_each_step::<DB>(Commits::Each).await;
}

async fn shared_commits_survive_a_kill_at_each_step<DB: TestBackend>() {
    kill_at_each_step::<DB>(Commits::Shared(Order::Partition)).await;
}

async fn shared_commits_in_key_order_survive_a_kill_at_each_step<DB: TestBackend>() {
    kill_at_each_step::<DB>(Commits::Shared(Order::Key)).await;
}

/// An instance that has found its record missing from the journal, and freezes until `thaw` is noted.
///
/// Its listener's task stays blocked until the handler has finished, or it would learn of the rebalance and cancel the
/// handler. So only the journal is left to stop the write.
async fn zombie<DB: TestBackend>(fixture: &'static Fixture<DB>) {
    let journal = HookedDatabase::new(&fixture.database, move |step| async move {
        fixture.note(step);
        if step == "begin" {
            fixture.wait_for_note_forever("thaw").await;
        }
        Ok(())
    });
    let handler = move |value: String, mut db: Enlisted<HookedDatabase<DB>>, tx: Tx| async move {
        tx.after_completion(move |_| async move { _ = fixture.note("refused") })?;
        anyhow::Ok(insert_booking::<DB>(&mut db, &value).await?)
    };
    let freeze = move |event: &ListenerEvent| match event {
        ListenerEvent::Status(Status::Stopping) => {
            tokio::task::block_in_place(|| {
                tokio::runtime::Handle::current().block_on(fixture.wait_for_note_forever("refused"))
            });
        }
        ListenerEvent::Status(Status::Stopped(_)) => _ = fixture.note("stopped"),
        _ => {}
    };
    let listener =
        fixture.listener(&fixture.builder("zombie").connect().await.unwrap()).property("max.poll.interval.ms", "2000");
    // The crash guard's commit would make it prune, and the notes would no longer be of the record alone.
    let listener = listener.crash_guard(None).journal(journal).on_event(freeze).run(handler).start().await.unwrap();
    fixture.wait_for_note("begin").await;
    // Dropping the handle announces `Stopping`, at which the observer above blocks the listener's task.
    drop(listener);
}

async fn a_frozen_worker_cannot_add_to_what_its_successor_has_settled<DB: TestBackend>() {
    for (dead_lettered, pruned) in [(false, true), (true, true), (true, false)] {
        let fixture = Fixture::<DB>::new().await;
        fixture.write_input(["a"]).await;
        zombie(fixture).await;
        let journal = HookedDatabase::new(&fixture.database, move |step| async move {
            if step == "prune" && !pruned { Err("not now".into()) } else { Ok(()) }
        });
        let handler = move |value: String, mut db: Enlisted<HookedDatabase<DB>>, tx: Tx| async move {
            anyhow::ensure!(!dead_lettered, Failure::permanent("no"));
            insert_booking::<DB>(&mut db, &value).await?;
            Ok(tx.send(&fixture.output, Null, value).map(drop)?)
        };
        let _successor = fixture.listener(&fixture.kafka().await).journal(journal).run(handler).start().await.unwrap();
        let expected = if dead_lettered { &[][..] } else { &["a"] };
        fixture.assert_final_state(expected).await;
        if pruned {
            fixture.wait_until_empty("kafka_tx_journal").await;
        }

        fixture.note("thaw");
        fixture.wait_for_note("stopped").await;
        assert_eq!(fixture.notes(), ["begin", "thaw", "write", "refused", "stopped"]);
        fixture.assert_final_state(expected).await;
    }
}
