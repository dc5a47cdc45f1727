//! The audit log: who asked for what and how it ended, as `audit.k8s.io/v1` Events.
//!
//! The `policy` decides how much of a request is recorded. The request's [`AuditContext`] then builds its event, and
//! hands that to each `backend` at each stage.
//!
//! Invariants:
//! - The bodies of Secrets, token requests and token reviews are never recorded, whatever the policy says.
//! - An audited request reaches a final stage even if its client goes away or its handler panics.

mod backend;
mod context;
mod file;
mod flags;
mod policy;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use keelson_net::outbound::KubeconfigError;

use backend::Backend;
pub use context::{AuditContext, AuditedRequest};
pub use flags::Flags;
use policy::{Policy, PolicyError};

/// A server's audit policy and backends.
pub struct Audit {
    policy: Policy,
    /// Never empty.
    backends: Vec<Backend>,
}

/// Why auditing cannot be set up as the flags ask.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("--audit-policy-file {}: {cause}", path.display())]
    Policy { path: PathBuf, cause: PolicyError },
    #[error("--audit-log-path {}: {cause}", path.display())]
    Log { path: PathBuf, cause: io::Error },
    #[error("{0}")]
    Webhook(KubeconfigError),
}

impl Audit {
    /// Reads the policy and starts the backends. Returns `None` unless the flags give both a policy and a backend.
    pub fn new(flags: &Flags) -> Result<Option<Arc<Self>>, ConfigError> {
        let policy = flags.read_policy()?;
        let backends = flags.start_backends()?;
        match policy {
            Some(policy) if !backends.is_empty() => Ok(Some(Arc::new(Self { policy, backends }))),
            None if backends.is_empty() => Ok(None),
            _ => {
                tracing::warn!("nothing is audited: that takes --audit-policy-file and a log or a webhook");
                Ok(None)
            }
        }
    }

    /// Begins the event of a request. Returns `None` if the policy records nothing of it.
    pub fn begin(self: &Arc<Self>, request: AuditedRequest) -> Option<Arc<AuditContext>> {
        let config = self.policy.evaluate(request.user, request.attributes)?;
        Some(Arc::new(AuditContext::new(Arc::clone(self), config, request)))
    }

    /// Waits until every queued event has been written.
    pub async fn flush(&self) {
        for backend in &self.backends {
            backend.flush().await;
        }
    }
}
