//! `/healthz`, `/livez` and `/readyz`. The server listens only once its caches are full, so the three are alike.

use std::fmt::Write;
use std::time::Duration;

use http::StatusCode;

use super::options::Query;
use super::reply::{self, Reply};
use crate::status::{Result, Status};
use crate::storage::Storage;

const CHECKS: [&str; 2] = ["ping", "etcd"];
const STORE_TIMEOUT: Duration = Duration::from_secs(2);

/// `None` if the path is not a probe's.
pub async fn probe(storage: &Storage, path: &str, query: &Query<'_>) -> Option<Result<Reply>> {
    let path = path.strip_prefix('/')?;
    let (probe, only) = path.split_once('/').map_or((path, None), |(probe, check)| (probe, Some(check)));
    if !matches!(probe, "healthz" | "livez" | "readyz") {
        return None;
    } else if only.is_some_and(|check| !CHECKS.contains(&check)) {
        return Some(Err(Status::no_route()));
    }
    let (mut report, mut healthy) = (String::new(), true);
    for check in CHECKS.into_iter().filter(|check| only.is_none_or(|only| only == *check)) {
        let (sign, verdict) = if query.all("exclude").any(|excluded| excluded == check) {
            ('+', "excluded: ok")
        } else if check == "ping" || answers(storage).await {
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

async fn answers(storage: &Storage) -> bool {
    matches!(tokio::time::timeout(STORE_TIMEOUT, storage.revision()).await, Ok(Ok(_)))
}
