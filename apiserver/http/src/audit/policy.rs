//! An audit `Policy`: how much of each request is recorded. The first rule that matches decides.

use std::collections::BTreeMap;
use std::path::Path;

use keelson_model::authorization::Attributes;
use keelson_model::user::User;
use keelson_model::{DecodeError, configuration, text};
use serde::Deserialize;
use serde::de::IgnoredAny;

/// The contents of `--audit-policy-file`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Policy {
    api_version: String,
    kind: String,
    #[serde(rename = "metadata")]
    _metadata: Option<IgnoredAny>,
    rules: Vec<Rule>,
    omit_stages: Option<Vec<Stage>>,
    #[serde(default)]
    omit_managed_fields: bool,
    #[serde(flatten)]
    unknown: UnknownFields,
}

/// The fields that a policy does not define. As in kube-apiserver, they cause a warning and not an error.
type UnknownFields = BTreeMap<String, IgnoredAny>;

/// How much of a request is recorded. Each level includes those before it.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    None,
    Metadata,
    Request,
    RequestResponse,
}

/// A point in the life of a request at which its event is logged.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
pub enum Stage {
    RequestReceived,
    /// The headers of a watch's response have been sent.
    ResponseStarted,
    ResponseComplete,
    Panic,
}

/// A list that may be absent or null. An absent or empty list in a rule matches every request.
type List<T = String> = Option<Vec<T>>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rule {
    level: Level,
    users: List,
    user_groups: List,
    verbs: List,
    resources: List<GroupResources>,
    namespaces: List,
    #[serde(rename = "nonResourceURLs")]
    non_resource_urls: List,
    omit_stages: List<Stage>,
    omit_managed_fields: Option<bool>,
    #[serde(flatten)]
    unknown: UnknownFields,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct GroupResources {
    #[serde(default)]
    group: String,
    resources: List,
    resource_names: List,
    #[serde(flatten)]
    unknown: UnknownFields,
}

/// What is recorded of one request.
pub struct RequestConfig {
    pub level: Level,
    pub omitted_stages: Vec<Stage>,
    pub omit_managed_fields: bool,
}

/// Why a policy file is unusable.
#[derive(Debug, thiserror::Error)]
pub enum PolicyError {
    #[error("{0}")]
    Read(std::io::Error),
    #[error("{0}")]
    Syntax(DecodeError),
    #[error("{0}")]
    Shape(serde_json::Error),
    #[error("it must be a Policy of audit.k8s.io/v1, not a {kind:?} of {api_version:?}")]
    WrongKind { kind: String, api_version: String },
    #[error("it must have at least one rule")]
    NoRules,
    #[error("rules[{rule}] cannot apply to both resources and nonResourceURLs")]
    ResourcesAndUrls { rule: usize },
    #[error("rules[{rule}] has a URL that does not begin with '/', or has '*' before its end")]
    InvalidUrl { rule: usize },
    #[error("rules[{rule}] has resourceNames without resources")]
    NamesWithoutResources { rule: usize },
}

fn items<T>(list: &List<T>) -> &[T] {
    list.as_deref().unwrap_or_default()
}

fn is_empty_or_any<T>(list: &List<T>, matches: impl Fn(&T) -> bool) -> bool {
    items(list).is_empty() || items(list).iter().any(matches)
}

impl Policy {
    /// Reads and validates a policy in YAML or JSON.
    pub fn read(path: &Path) -> Result<Self, PolicyError> {
        let bytes = std::fs::read(path).map_err(PolicyError::Read)?;
        let document = text::from_yaml(&bytes).map_err(PolicyError::Syntax)?;
        let policy: Self = configuration::from_value(document.value).map_err(PolicyError::Shape)?;
        for warning in document.strict_errors.messages.into_iter().chain(policy.unknown_fields()) {
            tracing::warn!("the audit policy may not record what was meant: {warning}");
        }

        if policy.api_version != "audit.k8s.io/v1" || policy.kind != "Policy" {
            return Err(PolicyError::WrongKind { kind: policy.kind, api_version: policy.api_version });
        }
        if policy.rules.is_empty() {
            return Err(PolicyError::NoRules);
        }
        for (index, rule) in policy.rules.iter().enumerate() {
            rule.validate(index)?;
        }
        Ok(policy)
    }

    fn unknown_fields(&self) -> Vec<String> {
        let mut paths = Vec::from_iter(self.unknown.keys().cloned());
        for (index, rule) in self.rules.iter().enumerate() {
            paths.extend(rule.unknown.keys().map(|name| format!("rules[{index}].{name}")));
            for (position, group) in items(&rule.resources).iter().enumerate() {
                paths.extend(group.unknown.keys().map(|name| format!("rules[{index}].resources[{position}].{name}")));
            }
        }
        paths.iter().map(|path| format!("unknown field {path:?}")).collect()
    }

    /// Finds out what to record of a request. Returns `None` if that is nothing.
    pub fn evaluate(&self, user: &User, attributes: &Attributes) -> Option<RequestConfig> {
        let rule = self.rules.iter().find(|rule| rule.matches(user, attributes))?;
        if rule.level == Level::None {
            return None;
        }
        Some(RequestConfig {
            level: rule.level,
            omitted_stages: [items(&self.omit_stages), items(&rule.omit_stages)].concat(),
            omit_managed_fields: rule.omit_managed_fields.unwrap_or(self.omit_managed_fields),
        })
    }
}

impl Rule {
    fn is_about_resources(&self) -> bool {
        !items(&self.resources).is_empty() || !items(&self.namespaces).is_empty()
    }

    /// `index` is the rule's position in the policy.
    fn validate(&self, index: usize) -> Result<(), PolicyError> {
        let urls = items(&self.non_resource_urls);
        if self.is_about_resources() && !urls.is_empty() {
            return Err(PolicyError::ResourcesAndUrls { rule: index });
        }
        let is_valid_url =
            |url: &String| url == "*" || (url.starts_with('/') && !url.trim_end_matches('*').contains('*'));
        if !urls.iter().all(is_valid_url) {
            return Err(PolicyError::InvalidUrl { rule: index });
        }
        for group in items(&self.resources) {
            if !items(&group.resource_names).is_empty() && items(&group.resources).is_empty() {
                return Err(PolicyError::NamesWithoutResources { rule: index });
            }
        }
        Ok(())
    }

    fn matches(&self, user: &User, attributes: &Attributes) -> bool {
        is_empty_or_any(&self.users, |name| *name == user.name)
            && is_empty_or_any(&self.user_groups, |group| user.is_in(group))
            && is_empty_or_any(&self.verbs, |verb| verb == attributes.verb)
            && self.matches_target(attributes)
    }

    fn matches_target(&self, attributes: &Attributes) -> bool {
        let is_resource_request = attributes.path.is_empty();
        if is_resource_request {
            items(&self.non_resource_urls).is_empty()
                && is_empty_or_any(&self.namespaces, |namespace| namespace == attributes.namespace)
                && is_empty_or_any(&self.resources, |group| group.matches(attributes))
        } else {
            !self.is_about_resources()
                && is_empty_or_any(&self.non_resource_urls, |url| url_matches(url, attributes.path))
        }
    }
}

impl GroupResources {
    fn matches(&self, attributes: &Attributes) -> bool {
        (self.group == attributes.group || self.group == "*")
            && is_empty_or_any(&self.resources, |resource| resource_matches(resource, attributes))
            && is_empty_or_any(&self.resource_names, |name| name == attributes.name)
    }
}

/// `pattern` has one of the forms `*`, `pods`, `pods/log`, `pods/*` and `*/scale`.
fn resource_matches(pattern: &str, attributes: &Attributes) -> bool {
    match pattern.split_once('/') {
        None => pattern == "*" || (pattern == attributes.resource && attributes.subresource.is_empty()),
        Some((resource, "*")) => resource == attributes.resource,
        Some((resource, subresource)) => {
            subresource == attributes.subresource && (resource == "*" || resource == attributes.resource)
        }
    }
}

fn url_matches(pattern: &str, path: &str) -> bool {
    pattern == path || pattern.strip_suffix('*').is_some_and(|prefix| path.starts_with(prefix))
}
