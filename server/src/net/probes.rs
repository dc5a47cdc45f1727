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
    let (first, rest) = request
        .uri
        .path()
        .trim_start_matches('/')
        .split_once('/')
        .unwrap_or((request.uri.path().trim_start_matches('/'), ""));
    let json = |status, body: serde_json::Value| response(status, "application/json", whole(body.to_string()));
    match (first, rest) {
        ("health" | "version" | "metrics" | "livez" | "readyz", _)
            if ![Method::GET, Method::HEAD].contains(&request.method) =>
        {
            text(StatusCode::METHOD_NOT_ALLOWED, "Method Not Allowed\n")
        }
        ("health", "") => match health(shared, query).await {
            Ok(()) => json(StatusCode::OK, json!({"health": "true", "reason": ""})),
            Err(reason) => json(StatusCode::SERVICE_UNAVAILABLE, json!({"health": "false", "reason": reason})),
        },
        ("version", "") => {
            let (server, cluster, own) = (crate::ETCD_VERSION, crate::ETCD_CLUSTER_VERSION, env!("CARGO_PKG_VERSION"));
            json(StatusCode::OK, json!({"etcdserver": server, "etcdcluster": cluster, "keelson": own}))
        }
        ("metrics", "") => response(StatusCode::OK, metrics::CONTENT_TYPE, whole(metrics::render(shared))),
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
    if query.has("serializable", Some("true")) {
        return Ok(());
    }
    state.stats.leader.ok_or("RAFT NO LEADER")?;
    shared.linearizable().await.map(drop).map_err(|error| format!("RANGE ERROR:{error}"))
}

/// Runs the checks, or `only` one of them.
async fn checks(shared: &Shared, all: &[&str], only: &str, query: Query<'_>) -> Response<Body> {
    if !only.is_empty() && !all.contains(&only) {
        return not_found();
    }
    let (mut report, mut passed) = (String::new(), true);
    for name in all.iter().filter(|name| [**name, ""].contains(&only) && !query.has("exclude", Some(name))) {
        let result = check(shared, name).await;
        passed &= result.is_ok();
        report +=
            &result.map_or_else(|problem| format!("[-]{name} failed: {problem}\n"), |()| format!("[+]{name} ok\n"));
    }
    match (passed, query.has("verbose", None)) {
        (false, _) => text(StatusCode::SERVICE_UNAVAILABLE, report),
        (true, true) => text(StatusCode::OK, report + "ok\n"),
        (true, false) => text(StatusCode::OK, "ok\n"),
    }
}

async fn check(shared: &Shared, name: &str) -> Result<(), String> {
    let state = shared.state();
    let own = state.cluster.members.get(&shared.identity.member_id);
    let problem = match name {
        "data_corruption" => state.alarms.has(AlarmType::Corrupt).then(|| "the CORRUPT alarm is raised".into()),
        "non_learner" => own.is_some_and(|own| own.learner).then(|| "this member is a learner".into()),
        "linearizable_read" if state.stats.leader.is_none() => Some("there is no leader".into()),
        "linearizable_read" => shared.linearizable().await.err().map(|error| error.to_string()),
        // A read of what is published cannot fail, so ask whether the member's thread still answers.
        _ => shared.ask(keelson_member::Request::Ping).await.err().map(|error| error.to_string()),
    };
    problem.map_or(Ok(()), Err)
}
