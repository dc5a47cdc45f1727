//! The admission plugins that are compiled in. Each module holds the plugin that it is named for, or a few related
//! ones.
//!
//! A plugin is a few plain functions. `chain` looks at a request's resource once, and calls the plugins that concern it
//! in kube-apiserver's order. Messages are kube-apiserver's too, because clients and tests match them.

mod always_pull_images;
mod anti_affinity;
mod certificates;
mod chain;
mod default_class;
mod external_ips;
mod limit_ranger;
mod lookup;
mod namespace_exists;
mod node_restriction;
mod objects;
mod owner_references;
mod pod_node_selector;
mod pod_security;
mod priority;
mod resource_quota;
mod runtime_class;
mod service_account;
mod storage;
mod taints;

use std::collections::HashSet;

use keelson_model::ValueExt;
use keelson_model::status::Status;
use keelson_registry::Attempt;
use serde_json::Value;

pub use chain::{BuiltInPlugins, FinalPlugins};
pub use pod_node_selector::InvalidSelector;
pub use pod_security::PodSecurityConfigError;

/// What a plugin returns.
type Result<T = ()> = std::result::Result<T, Rejection>;

/// Why a plugin stops a write.
enum Rejection {
    /// The write breaks the plugin's rule, for this reason. The client gets a 403.
    Forbidden(String),
    /// Any other error, such as a failed read. The client gets it as it is.
    Status(Status),
}

impl From<Status> for Rejection {
    fn from(status: Status) -> Self {
        Self::Status(status)
    }
}

impl Rejection {
    /// The answer for the client. An `object` that has no name yet is called by its `generateName`.
    fn into_status(self, attempt: &Attempt, object: &Value) -> Status {
        match self {
            Self::Status(status) => status,
            Self::Forbidden(reason) => {
                let names = [attempt.name, object["metadata"]["generateName"].text()];
                let name = names.into_iter().find(|name| !name.is_empty()).unwrap_or("Unknown");
                Status::forbidden(attempt.resource.by_resource(name), &reason)
            }
        }
    }
}

fn forbid<T>(reason: impl Into<String>) -> Result<T> {
    Err(Rejection::Forbidden(reason.into()))
}

/// Forbids the write if there are any `reasons`. Each is listed once, and several are put in brackets.
fn forbid_if_any(reasons: &[String]) -> Result {
    let mut seen = HashSet::new();
    let distinct: Vec<_> = reasons.iter().map(String::as_str).filter(|reason| seen.insert(*reason)).collect();
    match distinct[..] {
        [] => Ok(()),
        [only] => forbid(only),
        _ => forbid(format!("[{}]", distinct.join(", "))),
    }
}
