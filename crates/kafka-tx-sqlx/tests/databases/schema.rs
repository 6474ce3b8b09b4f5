//! The tables, and their versions.

use kafka_tx::*;
use kafka_tx_sqlx::Database;

use crate::rig::*;

on_each_database!(a_missing_or_newer_schema_is_refused_with_the_step_to_take, the_printed_sql_does_what_the_call_does);

async fn a_missing_or_newer_schema_is_refused_with_the_step_to_take<DB: Tested>() {
    let rig = Rig::<DB>::unmigrated(Rig::<DB>::shared_server().await).await;
    let start = async || rig.journalled().await.run(async || anyhow::Ok(())).start().await;
    fails(start().await, ErrorKind::Config, "Database::migrate");
    fails(rig.database.outbox().await, ErrorKind::Config, "Database::migrate");

    futures_util::future::try_join_all((0..4).map(|_| rig.database.migrate())).await.unwrap();
    start().await.unwrap().stop().await.unwrap();
    let sqlx_own =
        DB::sql(&mut rig.database.pool().acquire().await.unwrap(), "SELECT 1 FROM _sqlx_migrations".into()).await;
    assert!(sqlx_own.is_err(), "the user's migrations keep their table to themselves");

    rig.sql("INSERT INTO kafka_tx_schema VALUES (2)").await;
    fails(start().await, ErrorKind::Config, "upgrade kafka-tx-sqlx");
    fails(rig.database.migrate().await, ErrorKind::Config, "upgrade kafka-tx-sqlx");
}

async fn the_printed_sql_does_what_the_call_does<DB: Tested>() {
    let rig = Rig::<DB>::unmigrated(Rig::<DB>::shared_server().await).await;
    for migration in Database::<DB>::migrations() {
        rig.sql(migration).await;
    }
    rig.feed(["a"]).await;
    let _listener = rig.start(rig.journalled().await).await;
    rig.ends_with(&["a"]).await;
}
