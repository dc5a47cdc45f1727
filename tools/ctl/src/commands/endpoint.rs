//! `endpoint`: asks every endpoint at once, prints those that answer, and fails if any did not.

use std::time::Instant;

use clap::{Args, Subcommand};
use futures_util::future::join_all;
use keelson_api::{Error, methods, pb};

use crate::failure::{FAILED, Result, fail};
use crate::output::json::{Json, Object};
use crate::output::{self, Format, Output};
use crate::store::Store;

#[derive(Args)]
pub struct Endpoint {
    #[command(subcommand)]
    verb: Verb,
    /// Ask every member of the cluster
    #[arg(long, global = true)]
    cluster: bool,
}

#[derive(Subcommand)]
enum Verb {
    /// Check that each can read through a quorum and has no alarm
    Health,
    /// Print each one's id, version, size and place in Raft
    Status,
    /// Print a hash of each one's keys and their history
    Hashkv {
        /// Hash up to this revision, and not the newest
        #[arg(long, default_value_t)]
        rev: i64,
    },
}

impl Endpoint {
    pub async fn run(self, store: &Store, out: Output) -> Result {
        let endpoints = store.endpoints(self.cluster).await?;
        match self.verb {
            Verb::Health => health(&endpoints, store, out).await,
            Verb::Status => {
                let ask = async |endpoint| store.at(endpoint)?.call(&methods::STATUS, pb::StatusRequest {}).await;
                let answers = join_all(endpoints.iter().map(String::as_str).map(ask)).await;
                let titles = [
                    "endpoint",
                    "id",
                    "version",
                    "db size",
                    "is leader",
                    "is learner",
                    "raft term",
                    "raft index",
                    "raft applied index",
                    "errors",
                ];
                report(&endpoints, answers, ("status", "Status"), &titles, status_cells, out)
            }
            Verb::Hashkv { rev: revision } => {
                let ask = async |endpoint| {
                    let member = store.at(endpoint)?;
                    let request = pb::HashKvRequest { revision };
                    member.patiently(async { Ok(member.client.call(&methods::HASH_KV, request).await?) }).await
                };
                let answers = join_all(endpoints.iter().map(String::as_str).map(ask)).await;
                let cells = |answer: &pb::HashKvResponse| vec![answer.hash.to_string()];
                report(&endpoints, answers, ("hash", "HashKV"), &["endpoint", "hash"], cells, out)
            }
        }
    }
}

fn report<T: Json>(
    endpoints: &[String],
    answers: Vec<Result<T>>,
    (subject, field): (&str, &str),
    titles: &[&str],
    cells: impl Fn(&T) -> Vec<String>,
    out: Output,
) -> Result {
    let mut json = Vec::new();
    let mut rows = Vec::new();
    for (endpoint, answer) in endpoints.iter().zip(answers) {
        match answer {
            Ok(answer) => {
                json.push(Object::default().field("Endpoint", endpoint).field(field, &answer));
                rows.push([vec![endpoint.clone()], cells(&answer)].concat());
            }
            Err(cause) => {
                output::warn(format!("Failed to get the {subject} of endpoint {endpoint} ({})", cause.message))
            }
        }
    }
    out.rows(&json, titles, &rows)?;
    if rows.len() < endpoints.len() { fail(FAILED, "") } else { Ok(()) }
}

fn status_cells(status: &pb::StatusResponse) -> Vec<String> {
    let id = status.header.unwrap_or_default().member_id;
    vec![
        format!("{id:x}"),
        status.version.clone(),
        output::size(status.db_size.unsigned_abs()),
        (status.leader == id).to_string(),
        status.is_learner.to_string(),
        status.raft_term.to_string(),
        status.raft_index.to_string(),
        status.raft_applied_index.to_string(),
        status.errors.join(", "),
    ]
}

async fn health(endpoints: &[String], store: &Store, out: Output) -> Result {
    let timed = async |endpoint: &String| {
        let started = Instant::now();
        let error = check(endpoint, store).await.err().map(|failure| failure.message);
        (error, format!("{:?}", started.elapsed()))
    };
    let answers = join_all(endpoints.iter().map(timed)).await;
    let mut json = Vec::new();
    let mut rows = Vec::new();
    for (endpoint, (error, took)) in endpoints.iter().zip(&answers) {
        match (out.format, error) {
            (Format::Simple, None) => {
                out.line(format!("{endpoint} is healthy: successfully committed proposal: took = {took}"))?;
            }
            (Format::Simple, Some(error)) => {
                output::warn(format!("{endpoint} is unhealthy: failed to commit proposal: {error}"));
            }
            _ => {
                let object = Object::default().field("endpoint", endpoint).field("health", &error.is_none());
                json.push(object.field("took", took).unless_zero("error", error));
                let health = error.is_none().to_string();
                let error = error.clone().unwrap_or_default();
                rows.push(vec![endpoint.clone(), health, took.clone(), error]);
            }
        }
    }
    out.rows(&json, &["endpoint", "health", "took", "error"], &rows)?;
    if answers.iter().any(|(error, _)| error.is_some()) {
        fail(FAILED, "unhealthy cluster")
    } else {
        Ok(())
    }
}

async fn check(endpoint: &str, store: &Store) -> Result {
    let member = store.at(endpoint)?;
    match member
        .call(&methods::RANGE, pb::RangeRequest { key: "health".into(), ..Default::default() })
        .await
    {
        // A refusal has been through the quorum too.
        Err(failure) if !failure.is(&Error::PermissionDenied) => return Err(failure),
        _ => {}
    }
    let alarms = member.call(&methods::ALARM, pb::AlarmRequest::default()).await;
    let alarms = alarms.map_err(|failure| failure.context("Unable to fetch the alarm list"))?.alarms;
    let names: String = alarms.iter().map(|alarm| format!("{} ", alarm.alarm().as_str_name())).collect();
    if alarms.is_empty() {
        Ok(())
    } else {
        fail(FAILED, format!("Active Alarm(s): {names}"))
    }
}
