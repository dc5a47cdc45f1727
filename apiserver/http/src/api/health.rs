//! `/healthz`, `/livez` and `/readyz`.
//!
//! All three fail when the store does not answer. Only `/readyz` also fails during a shutdown, and while a stored value
//! cannot be decoded.

use std::fmt::Write;
use std::time::Duration;

use http::StatusCode;
use keelson_model::status::{Result, Status};
use keelson_storage::{Catalog, Storage};

use super::options::Query;
use super::reply::{self, Reply};

const STORE_TIMEOUT: Duration = Duration::from_secs(2);

/// A request for `/PROBE`, or for `/PROBE/CHECK`.
pub struct Probe<'a> {
    name: &'a str,
    checks: &'static [Check],
    /// The name of the one check that the path asks for.
    only: Option<&'a str>,
}

#[derive(Clone, Copy)]
enum Check {
    Ping,
    Etcd,
    InformerSync,
    Shutdown,
}

impl<'a> Probe<'a> {
    /// `None` if the path is not a probe's.
    pub fn parse(path: &'a str) -> Option<Self> {
        let path = path.strip_prefix('/')?;
        let (name, only) = match path.split_once('/') {
            Some((name, check)) => (name, Some(resolve_alias(check))),
            None => (path, None),
        };
        let checks: &[Check] = match name {
            "healthz" | "livez" => &[Check::Ping, Check::Etcd],
            "readyz" => &[Check::Ping, Check::Etcd, Check::InformerSync, Check::Shutdown],
            _ => return None,
        };
        Some(Self { name, checks, only })
    }

    /// Runs the checks, and answers in upstream's format.
    pub async fn run(&self, catalog: &Catalog, is_stopping: bool, query: &Query<'_>) -> Result<Reply> {
        let mut checks = self.checks.to_vec();
        if let Some(only) = self.only {
            checks.retain(|check| check.name() == only);
        }
        if checks.is_empty() {
            return Err(Status::no_route());
        }

        let mut report = String::new();
        let mut is_healthy = true;
        for check in checks {
            let name = check.name();
            if query.all("exclude").any(|excluded| excluded == name) {
                _ = writeln!(report, "[+]{name} excluded: ok");
            } else if check.passes(catalog, is_stopping).await {
                _ = writeln!(report, "[+]{name} ok");
            } else {
                is_healthy = false;
                // Anyone may ask, and the reason could name the store's addresses.
                _ = writeln!(report, "[-]{name} failed: reason withheld");
            }
        }

        let probe = self.name;
        let (code, text) = if !is_healthy {
            (StatusCode::INTERNAL_SERVER_ERROR, format!("{report}{probe} check failed\n"))
        } else if query.boolean("verbose").is_some() {
            (StatusCode::OK, format!("{report}{probe} check passed\n"))
        } else {
            (StatusCode::OK, "ok".to_owned())
        };
        Ok(reply::whole(code, "text/plain; charset=utf-8", text))
    }
}

/// Maps the checks of upstream that installers wait on to ours. Our startup work is done before the first response,
/// so a post-start hook has always passed.
fn resolve_alias(check: &str) -> &str {
    match check {
        "etcd-readiness" => "etcd",
        "log" => "ping",
        _ if check.starts_with("poststarthook/") => "ping",
        _ => check,
    }
}

impl Check {
    fn name(self) -> &'static str {
        match self {
            Self::Ping => "ping",
            Self::Etcd => "etcd",
            Self::InformerSync => "informer-sync",
            Self::Shutdown => "shutdown",
        }
    }

    async fn passes(self, catalog: &Catalog, is_stopping: bool) -> bool {
        match self {
            Self::Ping => true,
            Self::Etcd => store_answers(catalog.storage()).await,
            Self::InformerSync => catalog.can_decode_all(),
            Self::Shutdown => !is_stopping,
        }
    }
}

/// Whether the store gives its revision in time.
pub async fn store_answers(storage: &Storage) -> bool {
    let answer = tokio::time::timeout(STORE_TIMEOUT, storage.revision()).await;
    answer.is_ok_and(|revision| revision.is_ok())
}
