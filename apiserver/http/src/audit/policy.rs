//! An audit `Policy`: how much of each request is recorded. The first rule that matches decides.

use std::collections::BTreeMap;
use std::path::Path;

use keelson_model::authorization::Attributes;
use keelson_model::user::User;
use keelson_model::{configuration, text};
use serde::Deserialize;
use serde::de::IgnoredAny;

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
    unknown: Unknown,
}

/// The fields that mean nothing. As in kube-apiserver, they get a warning and do not stop the start.
type Unknown = BTreeMap<String, IgnoredAny>;

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    None,
    Metadata,
    Request,
    RequestResponse,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
pub enum Stage {
    RequestReceived,
    ResponseStarted,
    ResponseComplete,
    Panic,
}

/// An absent list matches everything.
type List<T = String> = Option<Vec<T>>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rule {
    level: Level,
    users: List,
    user_groups: List,
    verbs: List,
    resources: List<Group>,
    namespaces: List,
    #[serde(rename = "nonResourceURLs")]
    urls: List,
    omit_stages: List<Stage>,
    omit_managed_fields: Option<bool>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Group {
    #[serde(default)]
    group: String,
    resources: List,
    resource_names: List,
    #[serde(flatten)]
    unknown: Unknown,
}

/// What is recorded of one request.
pub struct Detail {
    pub level: Level,
    pub omitted: Vec<Stage>,
    pub omit_managed_fields: bool,
}

fn items<T>(list: &List<T>) -> &[T] {
    list.as_deref().unwrap_or_default()
}

fn admits<T>(list: &List<T>, fits: impl Fn(&T) -> bool) -> bool {
    items(list).is_empty() || items(list).iter().any(fits)
}

impl Policy {
    pub fn read(path: &Path) -> Result<Self, String> {
        let bytes = std::fs::read(path).map_err(|error| error.to_string())?;
        let document = text::from_yaml(&bytes).map_err(|error| error.to_string())?;
        let policy: Self = configuration::from_value(document.value).map_err(|error| error.to_string())?;
        for fault in document.strict_errors.messages.into_iter().chain(policy.unknown_fields()) {
            tracing::warn!("the audit policy may not record what was meant: {fault}");
        }
        if (&*policy.api_version, &*policy.kind) != ("audit.k8s.io/v1", "Policy") {
            return Err(format!(
                "it must be a Policy of audit.k8s.io/v1, not a {:?} of {:?}",
                policy.kind, policy.api_version
            ));
        } else if policy.rules.is_empty() {
            return Err("it must have at least one rule".to_owned());
        }
        for (index, rule) in policy.rules.iter().enumerate() {
            let odd = |url: &String| url != "*" && (!url.starts_with('/') || url.trim_end_matches('*').contains('*'));
            let nameless =
                |group: &Group| !items(&group.resource_names).is_empty() && items(&group.resources).is_empty();
            let cause = if rule.is_about_resources() && !items(&rule.urls).is_empty() {
                "cannot apply to both resources and nonResourceURLs"
            } else if items(&rule.urls).iter().any(odd) {
                "has a URL that does not begin with '/', or has '*' before its end"
            } else if items(&rule.resources).iter().any(nameless) {
                "has resourceNames without resources"
            } else {
                continue;
            };
            return Err(format!("rules[{index}] {cause}"));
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

    /// `None` if nothing is recorded.
    pub fn detail(&self, user: &User, access: &Attributes) -> Option<Detail> {
        let rule = self
            .rules
            .iter()
            .find(|rule| rule.matches(user, access))
            .filter(|rule| rule.level != Level::None)?;
        Some(Detail {
            level: rule.level,
            omitted: [items(&self.omit_stages), items(&rule.omit_stages)].concat(),
            omit_managed_fields: rule.omit_managed_fields.unwrap_or(self.omit_managed_fields),
        })
    }
}

impl Rule {
    fn is_about_resources(&self) -> bool {
        !items(&self.resources).is_empty() || !items(&self.namespaces).is_empty()
    }

    fn matches(&self, user: &User, access: &Attributes) -> bool {
        let url = |url: &String| {
            url == access.path || url.strip_suffix('*').is_some_and(|start| access.path.starts_with(start))
        };
        let resource = |text: &String| match text.split_once('/') {
            None => text == "*" || text == access.resource && access.subresource.is_empty(),
            Some((main, "*")) => main == access.resource,
            Some((main, sub)) => sub == access.subresource && (main == "*" || main == access.resource),
        };
        let group = |group: &Group| {
            (group.group == access.group || group.group == "*")
                && admits(&group.resources, resource)
                && admits(&group.resource_names, |name| name == access.name)
        };
        admits(&self.users, |name| *name == user.name)
            && admits(&self.user_groups, |name| user.is_in(name))
            && admits(&self.verbs, |verb| verb == access.verb)
            && if access.path.is_empty() {
                items(&self.urls).is_empty()
                    && admits(&self.namespaces, |name| name == access.namespace)
                    && admits(&self.resources, group)
            } else {
                !self.is_about_resources() && admits(&self.urls, url)
            }
    }
}
