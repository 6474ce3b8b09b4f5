//! What every command has in common.

use std::net::TcpListener;

use crate::fixture::{Fixture, Output, WorkDir};

/// A local server that accepts connections and never answers.
fn silent_server() -> (TcpListener, String) {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap().to_string();
    (server, address)
}

#[tokio::test]
async fn help_and_completions_need_no_settings() {
    let dir = WorkDir::new();
    dir.run("--help").await.assert_exit(0, &["Examples:", "Exit codes:"]);
    dir.run("dlt replay --help").await.assert_exit(0, &["--dry-run", "kafka-tx dlt replay orders-dlt"]);
    for kind in ["bash", "zsh", "fish"] {
        dir.run(&format!("completions {kind}")).await.assert_exit(0, &["kafka-tx", "max-replays"]);
    }
}

#[tokio::test]
async fn a_cluster_that_does_not_answer_fails_every_command() {
    let (_server, address) = silent_server();
    let dir = WorkDir::new();
    for line in
        ["lag g", "stuck", "fence p- -y", "dlt list t", "dlt show t", "dlt replay t -y", "seek --group g --to-end"]
    {
        dir.run(&format!("{line} -b {address} --timeout 200ms")).await.assert_exit(3, &["cannot connect", &address]);
    }
    let doctor = dir.run(&format!("doctor -b {address} --timeout 200ms")).await;
    doctor.assert_exit(1, &["problem connection: cannot connect", "fix: check the address"]);
}

#[tokio::test]
async fn no_error_shows_a_secret() {
    let (_server, address) = silent_server();
    let dir = WorkDir::new();
    for (line, code) in [
        ("stuck -b SERVER -X hunter2", 2),
        ("stuck -b SERVER -X ssl.key.password=hunter2 -X security.protocol=hunter2", 2),
        ("outbox status --database-url postgres://me:hunter2@SERVER/books", 3),
        ("outbox status --database-url mysql://me:hunter2@SERVER/books", 3),
        ("outbox status --database-url postgres://SERVER/hunter2@SERVER/books", 2),
        ("outbox status --database-url oracle://me:hunter2@SERVER/books", 2),
        ("outbox status --help", 0),
    ] {
        let mut command = dir.command(&format!("{} -v --timeout 200ms", line.replace("SERVER", &address)));
        command.env("KAFKA_TX_DATABASE_URL", format!("postgres://me:hunter2@{address}/books"));
        let Output { out, err, .. } = Output::wait_for(command.spawn().unwrap()).await.assert_exit(code, &[]);
        assert!(!out.contains("hunter2") && !err.contains("hunter2"), "{line}: {out}{err}");
    }
}

#[tokio::test]
async fn a_database_error_is_printed_with_its_cause_once() {
    let dir = WorkDir::new();
    dir.write("garbage.db", &"not SQLite ".repeat(100));
    for (file, cause) in [("missing.db", "unable to open database file"), ("garbage.db", "file is not a database")] {
        let output = dir.run(&format!("outbox status --database-url sqlite:{file}")).await.assert_exit(3, &["cannot"]);
        assert!(output.err.matches(cause).count() == 1 && !output.err.contains("[Unavailable]"), "{output:?}");
    }
}

#[tokio::test]
async fn colour_gives_way_to_no_color() {
    let dir = WorkDir::new();
    let is_coloured = async |variables: &[&str]| {
        let mut command = dir.command("outbox status");
        let child = command.envs(variables.iter().map(|name| (name, "1"))).spawn().unwrap();
        Output::wait_for(child).await.assert_exit(2, &["KAFKA_TX_DATABASE_URL"]).err.contains('\x1b')
    };
    assert!(is_coloured(&["CLICOLOR_FORCE"]).await);
    assert!(!is_coloured(&["CLICOLOR_FORCE", "NO_COLOR"]).await && !is_coloured(&[]).await);
}

#[tokio::test]
async fn the_services_files_are_used_and_flags_override_them() {
    let fixture = Fixture::new().await;
    let (_server, silent) = silent_server();
    let file = |brokers: &str| {
        let text = format!("spring.kafka:\n  bootstrap-servers: {brokers}\n  consumer.group-id: GROUP\n");
        fixture.dir.write("application.yml", &fixture.expand(&text));
    };
    let lag = fixture.expand("lag --topic TOPIC");
    let fine = fixture.expand("GROUP is 0 records behind");
    file("BROKERS");
    fixture.dir.run(&lag).await.assert_exit(0, &[&fine]);
    WorkDir::new().run(&format!("{lag} -C {}", fixture.dir.path())).await.assert_exit(0, &[&fine]);
    fixture.dir.run("config").await.assert_exit(0, &[&fixture.group]);
    file(&silent);
    fixture.run(&lag).await.assert_exit(0, &[&fine]);
    file("[");
    fixture.run(&lag).await.assert_exit(2, &["application.yml", "--no-config"]);
    fixture.run("lag GROUP --topic TOPIC --no-config").await.assert_exit(0, &[&fine]);
}
