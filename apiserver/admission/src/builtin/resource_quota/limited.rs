//! The plugin's settings, which list the things that may be used only where a quota covers them. Anything else is
//! unlimited in a namespace that has no quota for it.

use std::sync::Arc;

use keelson_kinds::quota::Usage;
use keelson_model::ValueExt;
use keelson_storage::Entry;
use serde::Deserialize;
use serde_json::{Value, json};

use super::request::QuotaRequest;
use crate::ConfigError;
use crate::builtin::{Result, forbid};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Settings {
    api_version: String,
    kind: String,
    limited_resources: Vec<LimitedResource>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct LimitedResource {
    #[serde(default)]
    api_group: String,
    resource: String,
    /// Usage whose name contains one of these needs a quota.
    #[serde(default)]
    match_contains: Vec<String>,
    /// An object that matches one of these scope selector requirements needs a quota for that scope.
    #[serde(default)]
    match_scopes: Vec<Value>,
}

pub(super) struct LimitedResources {
    rules: Vec<LimitedResource>,
}

impl LimitedResources {
    pub fn new(settings: Settings) -> std::result::Result<Self, ConfigError> {
        let is_valid = match (settings.api_version.as_str(), settings.kind.as_str()) {
            ("apiserver.config.k8s.io/v1", "ResourceQuotaConfiguration") => true,
            ("resourcequota.admission.k8s.io/v1beta1", "Configuration") => true,
            ("resourcequota.admission.k8s.io/v1alpha1", "Configuration") => true,
            ("", "") => settings.limited_resources.is_empty(),
            _ => false,
        };
        if !is_valid {
            return Err(ConfigError::ResourceQuotaKind);
        }
        Ok(Self { rules: settings.limited_resources })
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// Fails if the write uses something limited that none of `quotas` covers.
    pub fn require_covered(&self, request: &QuotaRequest, usage: &Usage, quotas: &[Arc<Entry>]) -> Result {
        let rules = || {
            self.rules
                .iter()
                .filter(|rule| rule.api_group == request.group && rule.resource == request.plural)
        };

        let is_limited = |name: &str| rules().flat_map(|rule| &rule.match_contains).any(|part| name.contains(part));
        let has_quota = |name: &str| quotas.iter().any(|quota| !quota.shared()["status"]["hard"][name].is_null());
        let uncovered: Vec<_> =
            usage.keys().map(String::as_str).filter(|name| is_limited(name) && !has_quota(name)).collect();
        if !uncovered.is_empty() {
            return forbid(format!("insufficient quota to consume: {}", uncovered.join(",")));
        }

        let mut uncovered_scopes = Vec::new();
        for scope in rules().flat_map(|rule| &rule.match_scopes) {
            let is_in_scope = request.is_in_scope(&json!({"scopeSelector": {"matchExpressions": [scope]}}));
            if is_in_scope && !quotas.iter().any(|quota| has_scope(quota, &scope["scopeName"])) {
                uncovered_scopes.push(describe_scope(scope));
            }
        }
        if !uncovered_scopes.is_empty() {
            return forbid(format!("insufficient quota to match these scopes: [{}]", uncovered_scopes.join(" ")));
        }
        Ok(())
    }
}

fn has_scope(quota: &Entry, scope_name: &Value) -> bool {
    let spec = &quota.shared()["spec"];
    let requirements = spec["scopeSelector"]["matchExpressions"].items();
    spec["scopes"].items().contains(scope_name)
        || requirements.iter().any(|requirement| requirement["scopeName"] == *scope_name)
}

/// Writes a requirement as Go prints it, such as `{PriorityClass In [high critical]}`.
fn describe_scope(scope: &Value) -> String {
    let values: Vec<_> = scope["values"].items().iter().map(ValueExt::text).collect();
    format!("{{{} {} [{}]}}", scope["scopeName"].text(), scope["operator"].text(), values.join(" "))
}
