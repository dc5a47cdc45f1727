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
        let endpoints = store.select_endpoints(self.cluster).await?;
        match self.verb {
            Verb::Health => health(&endpoints, store, out).await,
            Verb::Status => {
                let ask = async |endpoint: &String| {
                    store.for_endpoint(endpoint)?.call(&methods::STATUS, pb::StatusRequest {}).await
                };
                let responses = join_all(endpoints.iter().map(ask)).await;
                STATUS.print(&endpoints, responses, out)
            }
            Verb::Hashkv { rev: revision } => {
                let ask = async |endpoint: &String| {
                    store.for_endpoint(endpoint)?.call_slow(&methods::HASH_KV, pb::HashKvRequest { revision }).await
                };
                let responses = join_all(endpoints.iter().map(ask)).await;
                HASH_KV.print(&endpoints, responses, out)
            }
        }
    }
}

/// How to print one kind of response from each of several endpoints.
struct Layout<Response> {
    /// What the error message calls the response.
    noun: &'static str,
    /// The field that holds the response in JSON.
    json_field: &'static str,
    titles: &'static [&'static str],
    /// The cells of a row, after the first, which is the endpoint.
    cells: fn(&Response) -> Vec<String>,
}

const STATUS: Layout<pb::StatusResponse> = Layout {
    noun: "status",
    json_field: "Status",
    titles: &[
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
    ],
    cells: status_cells,
};

const HASH_KV: Layout<pb::HashKvResponse> = Layout {
    noun: "hash",
    json_field: "HashKV",
    titles: &["endpoint", "hash"],
    cells: |response| vec![response.hash.to_string()],
};

impl<Response: Json> Layout<Response> {
    /// Prints a row for each endpoint that answered, and a warning for each that did not.
    fn print(&self, endpoints: &[String], responses: Vec<Result<Response>>, out: Output) -> Result {
        let mut json = Vec::new();
        let mut rows = Vec::new();
        for (endpoint, response) in endpoints.iter().zip(responses) {
            match response {
                Ok(response) => {
                    json.push(Object::default().field("Endpoint", endpoint).field(self.json_field, &response));
                    rows.push([vec![endpoint.clone()], (self.cells)(&response)].concat());
                }
                Err(cause) => {
                    output::warn(format!("Failed to get the {} of endpoint {endpoint} ({})", self.noun, cause.message));
                }
            }
        }
        out.print_rows(&json, self.titles, &rows)?;
        if rows.len() < endpoints.len() {
            return fail(FAILED, "");
        }
        Ok(())
    }
}

fn status_cells(status: &pb::StatusResponse) -> Vec<String> {
    let id = status.header.unwrap_or_default().member_id;
    vec![
        format!("{id:x}"),
        status.version.clone(),
        output::format_size(status.db_size.unsigned_abs()),
        (status.leader == id).to_string(),
        status.is_learner.to_string(),
        status.raft_term.to_string(),
        status.raft_index.to_string(),
        status.raft_applied_index.to_string(),
        status.errors.join(", "),
    ]
}

/// The outcome of checking one endpoint.
struct Health {
    /// Why the endpoint is unhealthy, if it is.
    error: Option<String>,
    /// How long the check took, as it is printed.
    took: String,
}

async fn health(endpoints: &[String], store: &Store, out: Output) -> Result {
    let timed_check = async |endpoint: &String| {
        let started = Instant::now();
        let error = check_health(endpoint, store).await.err().map(|failure| failure.message);
        Health { error, took: format!("{:?}", started.elapsed()) }
    };
    let outcomes = join_all(endpoints.iter().map(timed_check)).await;

    let mut json = Vec::new();
    let mut rows = Vec::new();
    for (endpoint, Health { error, took }) in endpoints.iter().zip(&outcomes) {
        match (out.format, error) {
            (Format::Simple, None) => {
                out.print_line(format!("{endpoint} is healthy: successfully committed proposal: took = {took}"))?;
            }
            (Format::Simple, Some(error)) => {
                output::warn(format!("{endpoint} is unhealthy: failed to commit proposal: {error}"));
            }
            _ => {
                let is_healthy = error.is_none();
                let object = Object::default()
                    .field("endpoint", endpoint)
                    .field("health", &is_healthy)
                    .field("took", took)
                    .field_unless_zero("error", error);
                json.push(object);
                rows.push(vec![
                    endpoint.clone(),
                    is_healthy.to_string(),
                    took.clone(),
                    error.clone().unwrap_or_default(),
                ]);
            }
        }
    }
    out.print_rows(&json, &["endpoint", "health", "took", "error"], &rows)?;

    if outcomes.iter().any(|outcome| outcome.error.is_some()) {
        return fail(FAILED, "unhealthy cluster");
    }
    Ok(())
}

/// An endpoint is healthy if it serves a linearizable read and no alarm is raised.
async fn check_health(endpoint: &str, store: &Store) -> Result {
    let member = store.for_endpoint(endpoint)?;
    let read = pb::RangeRequest { key: "health".into(), ..Default::default() };
    // A read that is denied has been through the quorum too.
    if let Err(failure) = member.call(&methods::RANGE, read).await
        && !failure.is_from(&Error::PermissionDenied)
    {
        return Err(failure);
    }

    let response = member.call(&methods::ALARM, pb::AlarmRequest::default()).await;
    let alarms = response.map_err(|failure| failure.context("Unable to fetch the alarm list"))?.alarms;
    if alarms.is_empty() {
        return Ok(());
    }
    let names: String = alarms.iter().map(|alarm| format!("{} ", alarm.alarm().as_str_name())).collect();
    fail(FAILED, format!("Active Alarm(s): {names}"))
}
