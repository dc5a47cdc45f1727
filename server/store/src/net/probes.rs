//! The plain HTTP endpoints: `/health`, `/livez`, `/readyz`, `/version` and `/metrics`.
//!
//! They need no credentials, and show no keys. Their answers have the form of etcd's, which scripts read.

use std::sync::Arc;

use http::request::Parts;
use http::{Method, Response, StatusCode};
use keelson_api::pb::AlarmType;
use serde_json::json;
use tonic::body::Body;

use super::response::{self, JSON};
use crate::metrics;
use crate::shared::Shared;

const LIVE_CHECKS: &[Check] = &[Check::SerializableRead];
const READY_CHECKS: &[Check] =
    &[Check::DataCorruption, Check::SerializableRead, Check::LinearizableRead, Check::NonLearner];

pub(super) async fn respond(shared: &Arc<Shared>, request: &Parts) -> Response<Body> {
    let mut segments = request.uri.path().splitn(3, '/').skip(1);
    let endpoint = segments.next().unwrap_or_default();
    let subpath = segments.next();
    let is_known = matches!(endpoint, "health" | "version" | "metrics" | "livez" | "readyz");
    if is_known && request.method != Method::GET && request.method != Method::HEAD {
        return response::method_not_allowed();
    }

    let query = Query(request.uri.query().unwrap_or_default());
    match (endpoint, subpath) {
        ("health", None) => health(shared, query).await,
        ("version", None) => version(),
        ("metrics", None) => response::complete(StatusCode::OK, metrics::CONTENT_TYPE, metrics::render(shared)),
        ("livez", _) => run_checks(shared, LIVE_CHECKS, subpath, query).await,
        ("readyz", _) => run_checks(shared, READY_CHECKS, subpath, query).await,
        _ => response::not_found(),
    }
}

/// A query string. The words that are looked for in it need no escapes, so none are decoded.
#[derive(Clone, Copy)]
struct Query<'a>(&'a str);

impl<'a> Query<'a> {
    fn values(self, name: &str) -> impl Iterator<Item = &'a str> {
        let pairs = self.0.split('&').map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        pairs.filter(move |(key, _)| *key == name).map(|(_, value)| value)
    }

    fn excludes(self, name: &str) -> bool {
        self.values("exclude").any(|excluded| excluded == name)
    }
}

fn version() -> Response<Body> {
    let versions = json!({
        "etcdserver": crate::ETCD_VERSION,
        "etcdcluster": crate::ETCD_CLUSTER_VERSION,
        "keelson": env!("CARGO_PKG_VERSION"),
    });
    response::complete(StatusCode::OK, JSON, versions.to_string())
}

/// Why `/health` fails. The texts are the `reason` of its answer.
#[derive(Debug, thiserror::Error)]
enum Unhealthy {
    #[error("ALARM {}", .0.as_str_name())]
    Alarm(AlarmType),
    #[error("DAMAGED FILES")]
    Damaged,
    #[error("DISK FULL")]
    DiskFull,
    #[error("RAFT NO LEADER")]
    NoLeader,
    #[error("RANGE ERROR:{0}")]
    Read(keelson_api::Error),
}

/// The body is JSON, but etcd labels it as plain text, and so does this.
async fn health(shared: &Shared, query: Query<'_>) -> Response<Body> {
    match check_health(shared, query).await {
        Ok(()) => {
            shared.metrics.healthy.inc();
            response::text(StatusCode::OK, json!({"health": "true", "reason": ""}).to_string())
        }
        Err(reason) => {
            shared.metrics.unhealthy.inc();
            let body = json!({"health": "false", "reason": reason.to_string()});
            response::text(StatusCode::SERVICE_UNAVAILABLE, format!("{body}\n"))
        }
    }
}

/// Excluding an alarm also excludes this member's own trouble of the same kind.
async fn check_health(shared: &Shared, query: Query<'_>) -> Result<(), Unhealthy> {
    let is_excluded = |alarm: AlarmType| query.excludes(alarm.as_str_name());
    let state = shared.state();
    if let Some(alarm) = state.alarms.list().find(|alarm| !is_excluded(alarm.alarm())) {
        return Err(Unhealthy::Alarm(alarm.alarm()));
    }
    if shared.damage().is_some() && !is_excluded(AlarmType::Corrupt) {
        return Err(Unhealthy::Damaged);
    }
    if state.stats.disk_full && !is_excluded(AlarmType::Nospace) {
        return Err(Unhealthy::DiskFull);
    }

    if query.values("serializable").any(|value| value == "true") {
        return Ok(());
    }
    if state.stats.leader.is_none() {
        return Err(Unhealthy::NoLeader);
    }
    shared.linearizable_state().await.map_err(Unhealthy::Read)?;
    Ok(())
}

/// Runs the check that the path names. If the path names none, runs all `checks` that the query does not exclude.
async fn run_checks(shared: &Shared, checks: &[Check], named: Option<&str>, query: Query<'_>) -> Response<Body> {
    if named.is_some_and(|name| checks.iter().all(|check| check.name() != name)) {
        return response::not_found();
    }

    let mut report = String::new();
    let mut all_passed = true;
    for check in checks {
        let name = check.name();
        let is_selected = match named {
            Some(named) => named == name,
            None => !query.excludes(name),
        };
        if !is_selected {
            continue;
        }
        match check.run(shared).await {
            Ok(()) => report += &format!("[+]{name} ok\n"),
            Err(failure) => {
                report += &format!("[-]{name} failed: {failure}\n");
                all_passed = false;
            }
        }
    }

    if !all_passed {
        response::text(StatusCode::SERVICE_UNAVAILABLE, report + "\n")
    } else if query.values("verbose").next().is_some() {
        response::text(StatusCode::OK, report + "ok\n")
    } else {
        response::text(StatusCode::OK, "ok\n")
    }
}

/// One of the checks behind `/livez` and `/readyz`.
#[derive(Clone, Copy)]
enum Check {
    DataCorruption,
    SerializableRead,
    LinearizableRead,
    NonLearner,
}

#[derive(Debug, thiserror::Error)]
enum CheckFailure {
    #[error("alarm activated: CORRUPT")]
    CorruptAlarm,
    #[error("{0}")]
    Damaged(&'static str),
    #[error("not supported for learner")]
    Learner,
    #[error("there is no leader")]
    NoLeader,
    #[error(transparent)]
    Request(#[from] keelson_api::Error),
}

impl Check {
    fn name(self) -> &'static str {
        match self {
            Self::DataCorruption => "data_corruption",
            Self::SerializableRead => "serializable_read",
            Self::LinearizableRead => "linearizable_read",
            Self::NonLearner => "non_learner",
        }
    }

    async fn run(self, shared: &Shared) -> Result<(), CheckFailure> {
        let state = shared.state();
        match self {
            Self::DataCorruption => {
                if state.alarms.has(AlarmType::Corrupt) {
                    return Err(CheckFailure::CorruptAlarm);
                }
                if let Some(damage) = shared.damage() {
                    return Err(CheckFailure::Damaged(damage));
                }
            }
            Self::SerializableRead => {
                // A read of the published state cannot fail, so this asks whether the member still answers.
                shared.request(keelson_member::Request::Ping).await?;
            }
            Self::LinearizableRead => {
                if state.stats.leader.is_none() {
                    return Err(CheckFailure::NoLeader);
                }
                shared.linearizable_state().await?;
            }
            Self::NonLearner => {
                if state.cluster.is_learner(shared.identity.member_id()) {
                    return Err(CheckFailure::Learner);
                }
            }
        }
        Ok(())
    }
}
