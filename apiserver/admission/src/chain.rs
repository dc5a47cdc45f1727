//! Which plugins see which requests, in upstream's order.

use std::sync::Arc;

use keelson_registry::Operation::{Create, Update};
use keelson_registry::{Admission, Attempt, Outcome, Registry, Resource};
use serde_json::Value;

use crate::flags::{Enabled, Flags, Plugin};
use crate::scheduling::Priorities;
use crate::{accounts, scheduling};

pub struct BuiltIns {
    on: Enabled,
    accounts: Arc<Resource>,
    priorities: Priorities,
    toleration_seconds: [i64; 2],
}

impl BuiltIns {
    pub fn new(flags: &Flags, on: Enabled, registry: &Registry) -> Result<Self, String> {
        let resource = |version, plural| registry.resource(version, plural).ok_or(format!("{plural} are not stored"));
        let seconds = [flags.default_not_ready_toleration_seconds, flags.default_unreachable_toleration_seconds];
        Ok(Self {
            on,
            accounts: resource("v1", "serviceaccounts")?,
            priorities: Priorities::new(resource("scheduling.k8s.io/v1", "priorityclasses")?),
            toleration_seconds: seconds.map(|seconds| seconds.unwrap_or(300)),
        })
    }
}

impl Admission for BuiltIns {
    fn mutate<'a>(&'a self, attempt: &'a Attempt<'a>, object: &'a mut Value) -> Outcome<'a> {
        Box::pin(async move {
            let names = &attempt.resource.names;
            if let ("v1", "pods", "", Create | Update) =
                (names.api_version.as_str(), names.plural.as_str(), attempt.subresource, attempt.operation)
            {
                if self.on.has(Plugin::ServiceAccount) && attempt.operation == Create {
                    accounts::assign(&self.accounts, attempt, object).await?;
                }
                if self.on.has(Plugin::Priority) {
                    self.priorities.assign(attempt, object).await?;
                }
                if self.on.has(Plugin::DefaultTolerationSeconds) {
                    scheduling::tolerate_outages(self.toleration_seconds, object);
                }
            }
            Ok(())
        })
    }

    fn validate<'a>(&'a self, attempt: &'a Attempt<'a>, object: &'a Value) -> Outcome<'a> {
        Box::pin(async move {
            match (attempt.resource.group(), attempt.resource.names.plural.as_str(), attempt.subresource, attempt.operation) {
                ("", "pods", "", Create) | ("", "pods", "ephemeralcontainers", Update) if self.on.has(Plugin::ServiceAccount) => {
                    accounts::check(&self.accounts, attempt, object).await
                }
                ("scheduling.k8s.io", "priorityclasses", "", Create | Update) if self.on.has(Plugin::Priority) => {
                    self.priorities.check_class(attempt, object).await
                }
                _ => Ok(()),
            }
        })
    }
}
