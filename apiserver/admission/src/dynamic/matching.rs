//! Whether a webhook, a policy or a binding wants a write, and in which version.

use std::sync::Arc;

use keelson_kinds::Kind;
use keelson_model::ValueExt;
use keelson_model::selector::selects;
use keelson_model::status::Result;
use keelson_registry::Attempt;
use keelson_storage::Resource;
use serde_json::Value;

use crate::dynamic::request::Request;

/// The version in which a write is to be shown.
#[derive(Clone)]
pub enum Version {
    Requested,
    Equivalent(Arc<Resource>),
}

pub struct Criteria {
    /// `None` takes every write.
    rules: Option<Vec<Rule>>,
    exclusions: Vec<Rule>,
    takes_equivalents: bool,
    /// `None` where the selector is empty.
    namespaces: Option<Value>,
    objects: Option<Value>,
}

struct Rule {
    operations: Vec<String>,
    groups: Vec<String>,
    versions: Vec<String>,
    /// Each with its subresource, which may be empty.
    resources: Vec<(String, String)>,
    names: Vec<String>,
    namespaced: Option<bool>,
}

impl Criteria {
    pub fn of_webhook(hook: &Value) -> Self {
        Self { rules: Some(Rule::list(&hook["rules"])), ..Self::of_policy(hook) }
    }

    /// From a `MatchResources`, or null.
    pub fn of_policy(criteria: &Value) -> Self {
        let selector = |key: &str| {
            let selector = &criteria[key];
            let has_terms = selector["matchLabels"].entries().next().is_some();
            (has_terms || !selector["matchExpressions"].items().is_empty()).then(|| selector.clone())
        };
        Self {
            rules: Some(Rule::list(&criteria["resourceRules"])).filter(|rules| !rules.is_empty()),
            exclusions: Rule::list(&criteria["excludeResourceRules"]),
            takes_equivalents: criteria["matchPolicy"] != "Exact",
            namespaces: selector("namespaceSelector"),
            objects: selector("objectSelector"),
        }
    }

    /// It fails only if the write matches in all else, and its namespace cannot be read.
    pub async fn select(&self, request: &Request<'_>, object: &Value) -> Result<Option<Version>> {
        let attempt = request.attempt;
        let found = self.rules.as_ref().map_or(Some(Version::Requested), |rules| self.version(rules, attempt));
        if found.is_none() || self.version(&self.exclusions, attempt).is_some() {
            return Ok(None);
        }
        if let Some(selector) = &self.objects {
            let takes = |object: &Value| !object.is_null() && selects(selector, &object["metadata"]["labels"]);
            if !takes(object) && !attempt.old.is_some_and(takes) {
                return Ok(None);
            }
        }
        let Some(selector) = &self.namespaces else { return Ok(found) };
        let takes = |namespace: &Value| selects(selector, &namespace["metadata"]["labels"]);
        let selected = if request.is_for_namespace() {
            takes(attempt.old.filter(|_| object.is_null() || !attempt.subresource.is_empty()).unwrap_or(object))
        } else {
            request.namespace().await?.is_none_or(takes)
        };
        Ok(found.filter(|_| selected))
    }

    /// The request's own version if any rule names it, and else the first other that a rule names.
    fn version(&self, rules: &[Rule], attempt: &Attempt) -> Option<Version> {
        let mut near = rules.iter().filter(|rule| rule.fits_but_for_version(attempt)).peekable();
        near.peek()?;
        if near.clone().any(|rule| rule.names_version(attempt.resource)) {
            return Some(Version::Requested);
        }
        let others = self.takes_equivalents.then(|| equivalents(attempt))?;
        near.find_map(|rule| others.iter().find(|other| rule.names_version(&other.kind)).cloned())
            .map(Version::Equivalent)
    }
}

impl Rule {
    fn list(rules: &Value) -> Vec<Self> {
        rules.items().iter().map(Self::new).collect()
    }

    fn new(rule: &Value) -> Self {
        let texts = |key: &str| rule[key].items().iter().map(|text| text.text().to_owned()).collect();
        let split = |entry: &Value| {
            let (resource, subresource) = entry.text().split_once('/').unwrap_or((entry.text(), ""));
            (resource.to_owned(), subresource.to_owned())
        };
        Self {
            operations: texts("operations"),
            groups: texts("apiGroups"),
            versions: texts("apiVersions"),
            resources: rule["resources"].items().iter().map(split).collect(),
            names: texts("resourceNames"),
            namespaced: rule["scope"].as_str().filter(|scope| *scope != "*").map(|scope| scope == "Namespaced"),
        }
    }

    fn fits_but_for_version(&self, attempt: &Attempt) -> bool {
        let names = &attempt.resource.names;
        self.resources
            .iter()
            .any(|entry| fits(&entry.0, &names.plural) && fits(&entry.1, attempt.subresource))
            && self.operations.iter().any(|operation| fits(operation, attempt.operation.name()))
            && self.namespaced.is_none_or(|namespaced| namespaced == names.namespaced)
            && (self.names.is_empty() || self.names.iter().any(|name| name == attempt.name))
    }

    fn names_version(&self, kind: &Kind) -> bool {
        self.groups.iter().any(|group| fits(group, kind.group()))
            && self.versions.iter().any(|version| fits(version, kind.version()))
    }
}

fn fits(pattern: &str, text: &str) -> bool {
    pattern == "*" || pattern == text
}

/// The versions that hold the same objects as the requested one, and have its subresource.
fn equivalents(attempt: &Attempt) -> Vec<Arc<Resource>> {
    let own = attempt.resource;
    let plural = &attempt.resource.names.plural;
    let mut found = if own.built_in_schema().is_some() {
        let home = |kind: &Kind| kind.strategy.stored_as().unwrap_or(&kind.names.api_version).to_owned();
        let served = attempt.catalog().served();
        served
            .named(plural)
            .filter(|route| home(&route.kind) == home(own))
            .filter_map(|route| route.resource.clone())
            .collect()
    } else {
        attempt.catalog().custom(&format!("{plural}.{}", own.group()))
    };
    found.retain(|other| attempt.subresource.is_empty() || other.kind.subresource(attempt.subresource).is_some());
    found
}
