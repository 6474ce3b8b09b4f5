//! A web service that commits for each request. Concurrent requests share Kafka transactions.

use std::env;

use anyhow::Context;
use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::post;
use kafka_tx::{CommitMode, ErrorKind, Kafka, Template};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

async fn transfer(State(template): State<Template>, Path(id): Path<String>, amount: String) -> StatusCode {
    let committed = template.execute_in_transaction(async |tx| {
        tx.send("debits", &id, &amount)?;
        tx.send("credits", &id, &amount)
    });
    match committed.await {
        Ok(_) => StatusCode::CREATED,
        Err(error) if error.is_retryable() => StatusCode::SERVICE_UNAVAILABLE,
        Err(error) if error.kind() == ErrorKind::Refused => StatusCode::UNPROCESSABLE_ENTITY,
        // The outcome may be unknown, so the client has to check for the transfer before it tries again.
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

/// Returns a future that completes on SIGTERM or Ctrl-C.
fn shutdown_signal() -> std::io::Result<impl Future<Output = ()>> {
    let mut sigterm = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = sigterm.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
    })
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let brokers = env::var("KAFKA_BOOTSTRAP").context("set KAFKA_BOOTSTRAP to host:port")?;
    let kafka = Kafka::builder(brokers).unique_prefix("web").connect().await?;
    let template = kafka.template().commit_mode(CommitMode::Grouped);
    let routes = Router::new().route("/transfers/{id}", post(transfer)).with_state(template);
    let shutdown = shutdown_signal()?;

    let socket = TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", socket.local_addr()?);
    axum::serve(socket, routes).with_graceful_shutdown(shutdown).await?;
    // A request whose client has hung up was dropped, but its commit may still be under way.
    Ok(kafka.close().await?)
}
