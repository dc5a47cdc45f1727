//! `/healthz`, `/livez` and `/readyz`. Only the last fails during a stop, or while a stored value cannot be decoded.

use std::fmt::Write;
use std::time::Duration;

use http::StatusCode;

use super::options::Query;
use super::reply::{self, Reply};
use keelson_model::status::{Result, Status};
use keelson_storage::{Catalog, Storage};

const STORE_TIMEOUT: Duration = Duration::from_secs(2);

/// `None` if the path is not a probe's.
pub async fn probe(catalog: &Catalog, stopping: bool, path: &str, query: &Query<'_>) -> Option<Result<Reply>> {
    let path = path.strip_prefix('/')?;
    let (probe, only) = path.split_once('/').map_or((path, None), |(probe, check)| (probe, Some(check)));
    let checks: &[_] = match probe {
        "healthz" | "livez" => &["ping", "etcd"],
        "readyz" => &["ping", "etcd", "informer-sync", "shutdown"],
        _ => return None,
    };
    // Installers wait on these of upstream's checks. All of that is done here before the first answer.
    let only = only.map(|check| match check {
        "etcd-readiness" => "etcd",
        "log" => "ping",
        _ if check.starts_with("poststarthook/") => "ping",
        other => other,
    });
    if only.is_some_and(|check| !checks.contains(&check)) {
        return Some(Err(Status::no_route()));
    }
    let mut report = String::new();
    let mut healthy = true;
    for check in checks.iter().copied().filter(|check| only.is_none_or(|only| only == *check)) {
        let (sign, verdict) = if query.all("exclude").any(|excluded| excluded == check) {
            ('+', "excluded: ok")
        } else if passes(check, catalog, stopping).await {
            ('+', "ok")
        } else {
            healthy = false;
            // Anyone may ask, and the reason could name the store's addresses.
            ('-', "failed: reason withheld")
        };
        _ = writeln!(report, "[{sign}]{check} {verdict}");
    }
    let (code, text) = match (healthy, query.flag("verbose")) {
        (true, None) => (StatusCode::OK, "ok".to_owned()),
        (true, Some(_)) => (StatusCode::OK, format!("{report}{probe} check passed\n")),
        (false, _) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{report}{probe} check failed\n")),
    };
    Some(Ok(reply::whole(code, "text/plain; charset=utf-8", text)))
}

async fn passes(check: &str, catalog: &Catalog, stopping: bool) -> bool {
    match check {
        "etcd" => answers(catalog.storage()).await,
        "informer-sync" => catalog.can_decode_all(),
        "shutdown" => !stopping,
        _ => true,
    }
}

pub async fn answers(storage: &Storage) -> bool {
    matches!(tokio::time::timeout(STORE_TIMEOUT, storage.revision()).await, Ok(Ok(_)))
}
