//! The plain HTTP endpoints: health, version and metrics. They need no credentials and show no keys.

use std::sync::Arc;

use http::request::Parts;
use http::{Method, Response, StatusCode};
use keelson_api::pb::AlarmType;
use serde_json::json;
use tonic::body::Body;

use super::{not_found, response, text, whole};
use crate::metrics;
use crate::shared::Shared;

const LIVE_CHECKS: &[&str] = &["serializable_read"];
const READY_CHECKS: &[&str] = &["data_corruption", "serializable_read", "linearizable_read", "non_learner"];

pub(super) async fn respond(shared: &Arc<Shared>, request: &Parts) -> Response<Body> {
    let query = Query(request.uri.query().unwrap_or_default());
    let mut segments = request.uri.path().splitn(3, '/').skip(1);
    let first = segments.next().unwrap_or_default();
    let rest = segments.next();
    match (first, rest) {
        ("health" | "version" | "metrics" | "livez" | "readyz", _)
            if ![Method::GET, Method::HEAD].contains(&request.method) =>
        {
            text(StatusCode::METHOD_NOT_ALLOWED, "Method Not Allowed\n")
        }
        // etcd calls this JSON plain text.
        ("health", None) => match health(shared, query).await {
            Ok(()) => {
                shared.metrics.healthy.inc();
                text(StatusCode::OK, json!({"health": "true", "reason": ""}).to_string())
            }
            Err(reason) => {
                shared.metrics.unhealthy.inc();
                text(StatusCode::SERVICE_UNAVAILABLE, format!("{}\n", json!({"health": "false", "reason": reason})))
            }
        },
        ("version", None) => {
            let server = crate::ETCD_VERSION;
            let cluster = crate::ETCD_CLUSTER_VERSION;
            let own = env!("CARGO_PKG_VERSION");
            let versions = json!({"etcdserver": server, "etcdcluster": cluster, "keelson": own});
            response(StatusCode::OK, "application/json", whole(versions.to_string()))
        }
        ("metrics", None) => response(StatusCode::OK, metrics::CONTENT_TYPE, whole(metrics::render(shared))),
        ("livez", only) => checks(shared, LIVE_CHECKS, only, query).await,
        ("readyz", only) => checks(shared, READY_CHECKS, only, query).await,
        _ => not_found(),
    }
}

#[derive(Clone, Copy)]
struct Query<'a>(&'a str);

impl Query<'_> {
    fn has(self, name: &str, value: Option<&str>) -> bool {
        let mut pairs = self.0.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        pairs.any(|pair| pair.0 == name && value.is_none_or(|value| pair.1 == value))
    }
}

async fn health(shared: &Shared, query: Query<'_>) -> Result<(), String> {
    let state = shared.state();
    let mut alarms = state.alarms.list().map(|alarm| alarm.alarm().as_str_name());
    if let Some(alarm) = alarms.find(|name| !query.has("exclude", Some(name))) {
        return Err(format!("ALARM {alarm}"));
    }
    if shared.damage().is_some() && !query.has("exclude", Some(AlarmType::Corrupt.as_str_name())) {
        return Err("DAMAGED FILES".into());
    }
    if state.stats.disk_full && !query.has("exclude", Some(AlarmType::Nospace.as_str_name())) {
        return Err("DISK FULL".into());
    }
    if query.has("serializable", Some("true")) {
        return Ok(());
    }
    state.stats.leader.ok_or("RAFT NO LEADER")?;
    shared.linearizable().await.map(drop).map_err(|error| format!("RANGE ERROR:{error}"))
}

/// Runs the checks, or `only` one of them.
async fn checks(shared: &Shared, all: &[&str], only: Option<&str>, query: Query<'_>) -> Response<Body> {
    if only.is_some_and(|only| !all.contains(&only)) {
        return not_found();
    }
    let mut report = String::new();
    let mut passed = true;
    for name in all.iter().filter(|name| only.map_or(!query.has("exclude", Some(name)), |only| only == **name)) {
        let result = check(shared, name).await;
        passed &= result.is_ok();
        report +=
            &result.map_or_else(|problem| format!("[-]{name} failed: {problem}\n"), |()| format!("[+]{name} ok\n"));
    }
    match (passed, query.has("verbose", None)) {
        (false, _) => text(StatusCode::SERVICE_UNAVAILABLE, report + "\n"),
        (true, true) => text(StatusCode::OK, report + "ok\n"),
        (true, false) => text(StatusCode::OK, "ok\n"),
    }
}

async fn check(shared: &Shared, name: &str) -> Result<(), String> {
    let state = shared.state();
    let learner = state.cluster.is_learner(shared.identity.member_id());
    let problem = match name {
        "data_corruption" if state.alarms.has(AlarmType::Corrupt) => Some("alarm activated: CORRUPT".into()),
        "data_corruption" => shared.damage().map(String::from),
        "non_learner" => learner.then(|| "not supported for learner".into()),
        "linearizable_read" if state.stats.leader.is_none() => Some("there is no leader".into()),
        "linearizable_read" => shared.linearizable().await.err().map(|error| error.to_string()),
        // A read of what is published cannot fail, so ask whether the member still answers.
        _ => shared.ask(keelson_member::Request::Ping).await.err().map(|error| error.to_string()),
    };
    problem.map_or(Ok(()), Err)
}
