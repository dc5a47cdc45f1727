//! Whether a webhook, a policy or a binding applies to a write, and in which API version it is to see the write.

use std::sync::Arc;

use keelson_kinds::Kind;
use keelson_model::ValueExt;
use keelson_model::selector::selects;
use keelson_model::status::Result;
use keelson_registry::Attempt;
use keelson_storage::Resource;
use serde_json::Value;

use super::request::Request;

/// The version in which a write is to be shown.
#[derive(Clone)]
pub enum MatchedVersion {
    /// The version in the request's path.
    Requested,
    /// Another version of the same objects, which a rule names under `matchPolicy: Equivalent`.
    Equivalent(Arc<Resource>),
}

/// The rules and selectors of a webhook, a policy or a binding.
pub struct Matcher {
    /// `None` matches every write, while an empty list matches none.
    rules: Option<Vec<Rule>>,
    exclude_rules: Vec<Rule>,
    matches_equivalents: bool,
    /// A selector is `None` if it is empty, and so selects everything.
    namespace_selector: Option<Value>,
    object_selector: Option<Value>,
}

/// In each list of a rule, `*` matches anything.
struct Rule {
    operations: Vec<String>,
    groups: Vec<String>,
    versions: Vec<String>,
    resources: Vec<ResourcePattern>,
    /// An empty list matches every name.
    names: Vec<String>,
    /// `None` matches both scopes.
    namespaced: Option<bool>,
}

struct ResourcePattern {
    resource: String,
    /// Empty for the resource itself.
    subresource: String,
}

impl Matcher {
    /// A webhook with no rules matches nothing.
    pub fn for_webhook(webhook: &Value) -> Self {
        Self { rules: Some(Rule::parse_list(&webhook["rules"])), ..Self::for_match_resources(webhook) }
    }

    /// Reads a policy's `matchConstraints` or a binding's `matchResources`. With no rules, it matches every resource.
    pub fn for_match_resources(spec: &Value) -> Self {
        let rules = Rule::parse_list(&spec["resourceRules"]);
        Self {
            rules: if rules.is_empty() { None } else { Some(rules) },
            exclude_rules: Rule::parse_list(&spec["excludeResourceRules"]),
            matches_equivalents: spec["matchPolicy"] != "Exact",
            namespace_selector: non_empty_selector(&spec["namespaceSelector"]),
            object_selector: non_empty_selector(&spec["objectSelector"]),
        }
    }

    /// Returns `None` if the write does not match. It fails only if all else matches and the namespace cannot be read.
    pub async fn matches(&self, request: &Request<'_>, object: &Value) -> Result<Option<MatchedVersion>> {
        let attempt = request.attempt;
        let version = match &self.rules {
            Some(rules) => self.match_rules(rules, attempt),
            None => Some(MatchedVersion::Requested),
        };
        let is_match = version.is_some()
            && self.match_rules(&self.exclude_rules, attempt).is_none()
            && self.selects_object(attempt, object)
            && self.selects_namespace(request, object).await?;
        Ok(if is_match { version } else { None })
    }

    /// The request's own version if a rule names it, or else the first equivalent version that a rule names.
    fn match_rules(&self, rules: &[Rule], attempt: &Attempt) -> Option<MatchedVersion> {
        let mut candidates = rules.iter().filter(|rule| rule.matches_except_version(attempt)).peekable();
        candidates.peek()?;
        if candidates.clone().any(|rule| rule.matches_version(attempt.resource)) {
            return Some(MatchedVersion::Requested);
        }
        if !self.matches_equivalents {
            return None;
        }
        let equivalents = equivalent_resources(attempt);
        let equivalent =
            candidates.find_map(|rule| equivalents.iter().find(|other| rule.matches_version(&other.kind)))?;
        Some(MatchedVersion::Equivalent(Arc::clone(equivalent)))
    }

    /// Either the new or the old object may match, so that removing a label does not escape a rule.
    fn selects_object(&self, attempt: &Attempt, object: &Value) -> bool {
        let Some(selector) = &self.object_selector else { return true };
        let is_selected = |object: &Value| !object.is_null() && selects(selector, &object["metadata"]["labels"]);
        is_selected(object) || attempt.old.is_some_and(is_selected)
    }

    /// A namespace is matched by its own labels. Any other cluster-scoped object always matches.
    async fn selects_namespace(&self, request: &Request<'_>, object: &Value) -> Result<bool> {
        let Some(selector) = &self.namespace_selector else { return Ok(true) };
        let is_selected = |namespace: &Value| selects(selector, &namespace["metadata"]["labels"]);
        if !request.is_for_namespace() {
            return Ok(request.namespace().await?.is_none_or(is_selected));
        }
        // A deletion has no new object, and a write of a subresource cannot change the labels.
        let uses_stored_labels = object.is_null() || !request.attempt.subresource.is_empty();
        Ok(match request.attempt.old {
            Some(stored) if uses_stored_labels => is_selected(stored),
            _ => is_selected(object),
        })
    }
}

fn non_empty_selector(selector: &Value) -> Option<Value> {
    let is_empty =
        selector["matchLabels"].entries().next().is_none() && selector["matchExpressions"].items().is_empty();
    if is_empty { None } else { Some(selector.clone()) }
}

impl Rule {
    fn parse_list(rules: &Value) -> Vec<Self> {
        rules.items().iter().map(Self::parse).collect()
    }

    fn parse(rule: &Value) -> Self {
        let strings = |field: &str| rule[field].items().iter().map(|item| item.text().to_owned()).collect();
        let parse_pattern = |item: &Value| {
            let (resource, subresource) = item.text().split_once('/').unwrap_or((item.text(), ""));
            ResourcePattern { resource: resource.to_owned(), subresource: subresource.to_owned() }
        };
        Self {
            operations: strings("operations"),
            groups: strings("apiGroups"),
            versions: strings("apiVersions"),
            resources: rule["resources"].items().iter().map(parse_pattern).collect(),
            names: strings("resourceNames"),
            namespaced: match rule["scope"].as_str() {
                None | Some("*") => None,
                Some(scope) => Some(scope == "Namespaced"),
            },
        }
    }

    /// Whether everything but the API group and version matches.
    fn matches_except_version(&self, attempt: &Attempt) -> bool {
        let names = &attempt.resource.names;
        let matches_resource = |pattern: &ResourcePattern| {
            pattern_matches(&pattern.resource, &names.plural)
                && pattern_matches(&pattern.subresource, attempt.subresource)
        };
        self.resources.iter().any(matches_resource)
            && self.operations.iter().any(|operation| pattern_matches(operation, attempt.operation.name()))
            && self.namespaced.is_none_or(|namespaced| namespaced == names.namespaced)
            && (self.names.is_empty() || self.names.iter().any(|name| name == attempt.name))
    }

    fn matches_version(&self, kind: &Kind) -> bool {
        self.groups.iter().any(|group| pattern_matches(group, kind.group()))
            && self.versions.iter().any(|version| pattern_matches(version, kind.version()))
    }
}

fn pattern_matches(pattern: &str, text: &str) -> bool {
    pattern == "*" || pattern == text
}

/// The served versions that hold the same objects as the requested one, and have its subresource.
fn equivalent_resources(attempt: &Attempt) -> Vec<Arc<Resource>> {
    let requested = attempt.resource;
    let plural = &requested.names.plural;
    let mut resources = if requested.built_in_schema().is_some() {
        let served = attempt.catalog().served();
        let routes = served.named(plural).filter(|route| storage_version(&route.kind) == storage_version(requested));
        routes.filter_map(|route| route.resource.clone()).collect()
    } else {
        attempt.catalog().custom(&format!("{plural}.{}", requested.group()))
    };
    if !attempt.subresource.is_empty() {
        resources.retain(|resource| resource.kind.subresource(attempt.subresource).is_some());
    }
    resources
}

/// The `apiVersion` in which a built-in kind is stored.
fn storage_version(kind: &Kind) -> &str {
    kind.strategy.stored_as().unwrap_or(&kind.names.api_version)
}
