//! Finds the FlowSchema that a request matches, and works out each priority level's limits from the stored objects.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::{HeaderName, HeaderValue};
use keelson_kinds::flow::defaults::{self, MANDATORY};
use keelson_model::ValueExt;
use keelson_model::authorization::Attributes;
use keelson_model::user::{MASTERS, User};
use keelson_storage::Resource;
use serde_json::{Value, json};

use super::FlowControl;
use super::metrics::Series;
use super::pool::{Limits, LimitsByLevel};

/// However large a list is, it takes at most this many seats.
const MAX_SEATS: u32 = 100;
/// A list also takes at most this share of its level's nominal seats.
const MAX_SEATS_PERCENT: u32 = 15;

/// The FlowSchemas, ready to be matched.
pub enum SchemaTable {
    PriorityAndFairness {
        /// In order of precedence, and never empty. The last one also takes the requests that match none.
        schemas: Vec<Arc<FlowSchema>>,
    },
    /// Without priority and fairness there is one limit on reads, and one on writes.
    MaxInFlight { exempt: Arc<FlowSchema>, read_only: Arc<FlowSchema>, mutating: Arc<FlowSchema> },
}

/// A FlowSchema, joined with what a request needs to know of its priority level.
pub struct FlowSchema {
    pub name: String,
    spec: Value,
    /// The subjects of each rule. They are parsed in advance, because they rule out most schemas for most requests.
    subjects_by_rule: Vec<Vec<Subject>>,
    /// The name of the priority level, or `None` if that level is exempt.
    pub limited_level: Option<Arc<str>>,
    /// The most seats that one request may take. It is at least 1.
    pub max_seats: u32,
    /// The response headers that name this schema and its level.
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub metrics: Series,
}

/// Whom a rule applies to. Any name may be `*`.
enum Subject {
    User(String),
    Group(String),
    ServiceAccount { namespace: String, name: String },
}

impl SchemaTable {
    /// Builds the table from the cached objects, and gives the pool its new limits.
    pub fn build(flow: &FlowControl) -> Self {
        if !flow.flags.has_priority_and_fairness() {
            return Self::max_in_flight(flow);
        }
        let levels = objects_by_name(&flow.priority_levels, defaults::levels());
        let limits = divide_seats(flow.flags.total_seats(), &levels);
        flow.metrics.set_nominal_seats(&limits);

        let mut schemas = Vec::new();
        for (name, mut object) in objects_by_name(&flow.flow_schemas, defaults::schemas()) {
            let level_name = object["spec"]["priorityLevelConfiguration"]["name"].text();
            // A dangling schema matches no request.
            let Some(level) = levels.get(level_name) else { continue };
            let limited = limits.get_key_value(level_name);
            schemas.push(Arc::new(FlowSchema {
                headers: uid_headers(&object, level),
                limited_level: limited.map(|(name, _)| Arc::clone(name)),
                max_seats: limited.map_or(MAX_SEATS, |(_, limits)| max_seats(limits)),
                metrics: flow.metrics.series(&name, level_name),
                subjects_by_rule: object["spec"]["rules"].items().iter().map(Subject::parse_all).collect(),
                spec: object["spec"].take(),
                name,
            }));
        }
        // The sort is stable, so schemas of equal precedence stay in the order of their names.
        schemas.sort_by_key(|schema| schema.spec["matchingPrecedence"].number());
        let catch_all = schemas.iter().find(|schema| schema.name == "catch-all").cloned();
        schemas.extend(catch_all);

        flow.pool.configure(limits);
        Self::PriorityAndFairness { schemas }
    }

    fn max_in_flight(flow: &FlowControl) -> Self {
        let mut limits = LimitsByLevel::new();
        // Each class has a level of its own with no queues. Zero seats mean no limit.
        let mut add_class = |name: &str, seats: u32| {
            limits.insert(name.into(), Limits { nominal: seats, ..Limits::default() });
            Arc::new(FlowSchema {
                name: name.to_owned(),
                spec: Value::Null,
                subjects_by_rule: Vec::new(),
                limited_level: (seats > 0).then(|| name.into()),
                max_seats: 1,
                headers: Vec::new(),
                metrics: flow.metrics.series(name, name),
            })
        };
        let table = Self::MaxInFlight {
            exempt: add_class("exempt", 0),
            read_only: add_class("readOnly", flow.flags.max_requests_inflight),
            mutating: add_class("mutating", flow.flags.max_mutating_requests_inflight),
        };
        flow.pool.configure(limits);
        table
    }

    /// `is_list` is true for a list, and for a watch that begins with one.
    pub fn find(&self, user: &User, attributes: &Attributes, is_list: bool) -> &Arc<FlowSchema> {
        match self {
            Self::PriorityAndFairness { schemas } => {
                let matching = schemas.iter().find(|schema| schema.matches(user, attributes));
                matching.or(schemas.last()).expect("the mandatory schemas are always present")
            }
            Self::MaxInFlight { exempt, .. } if user.is_in(MASTERS) => exempt,
            Self::MaxInFlight { exempt, read_only, mutating } => match attributes.verb {
                "watch" if !is_list => exempt,
                "get" | "list" | "watch" | "head" => read_only,
                _ => mutating,
            },
        }
    }
}

impl FlowSchema {
    /// What tells this request's flow from the other flows of the schema.
    pub fn distinguisher<'a>(&self, user: &'a User, attributes: &Attributes<'a>) -> &'a str {
        match self.spec["distinguisherMethod"]["type"].text() {
            "ByUser" => &user.name,
            "ByNamespace" => attributes.namespace,
            _ => "",
        }
    }

    fn matches(&self, user: &User, attributes: &Attributes) -> bool {
        self.subjects_by_rule.iter().enumerate().any(|(index, subjects)| {
            subjects.iter().any(|subject| subject.matches(user)) && rule_matches(&self.spec["rules"][index], attributes)
        })
    }
}

impl Subject {
    fn parse_all(rule: &Value) -> Vec<Self> {
        rule["subjects"].items().iter().map(Self::parse).collect()
    }

    fn parse(subject: &Value) -> Self {
        let text = |kind, field| subject[kind][field].text().to_owned();
        match subject["kind"].text() {
            "User" => Self::User(text("user", "name")),
            "Group" => Self::Group(text("group", "name")),
            _ => Self::ServiceAccount {
                namespace: text("serviceAccount", "namespace"),
                name: text("serviceAccount", "name"),
            },
        }
    }

    fn matches(&self, user: &User) -> bool {
        match self {
            Self::User(name) => name == "*" || *name == user.name,
            Self::Group(name) => name == "*" || user.is_in(name),
            Self::ServiceAccount { namespace, name } => {
                let account = user.name.strip_prefix("system:serviceaccount:").and_then(|rest| rest.split_once(':'));
                let Some((user_namespace, user_name)) = account else { return false };
                namespace == user_namespace && (name == "*" || name == user_name)
            }
        }
    }
}

/// The stored objects, and the mandatory `defaults` even while they are deleted.
///
/// Unreadable objects are left out. Refusing every request instead would lock out whoever comes to repair them.
fn objects_by_name(resource: &Resource, defaults: Vec<(&str, Value)>) -> BTreeMap<String, Value> {
    let mut objects = BTreeMap::new();
    for (name, spec) in defaults {
        if MANDATORY.contains(&name) {
            objects.insert(name.to_owned(), json!({"spec": spec}));
        }
    }
    for entry in resource.all_readable("") {
        if let Ok(object) = entry.object() {
            objects.insert(entry.name().to_owned(), object);
        }
    }
    objects
}

/// Divides the server's seats among the levels by their shares. Exempt levels have shares too, but get no limits.
fn divide_seats(total_seats: u64, levels: &BTreeMap<String, Value>) -> LimitsByLevel {
    let is_exempt = |level: &Value| level["spec"]["type"] == "Exempt";
    let shares = |level: &Value| {
        let section = if is_exempt(level) { "exempt" } else { "limited" };
        level["spec"][section]["nominalConcurrencyShares"].number().unsigned_abs()
    };
    let total_shares = levels.values().map(shares).sum::<u64>().max(1);

    let mut limits = LimitsByLevel::new();
    for (name, level) in levels.iter().filter(|(_, level)| !is_exempt(level)) {
        let nominal = total_seats.saturating_mul(shares(level)).div_ceil(total_shares);
        let nominal = u32::try_from(nominal).unwrap_or(u32::MAX);
        limits.insert(name.as_str().into(), level_limits(&level["spec"]["limited"], nominal));
    }
    limits
}

fn level_limits(limited: &Value, nominal: u32) -> Limits {
    let percent_of_nominal = |percent: i64| (f64::from(nominal) * percent as f64 / 100.0).round() as u32;
    let queuing = |key: &str| u32::try_from(limited["limitResponse"]["queuing"][key].number()).unwrap_or(0);
    Limits {
        nominal,
        lendable: percent_of_nominal(limited["lendablePercent"].number()),
        borrowable: limited["borrowingLimitPercent"].as_i64().map_or(u32::MAX, percent_of_nominal),
        queues: queuing("queues"),
        hand_size: queuing("handSize"),
        queue_length: queuing("queueLengthLimit"),
    }
}

/// The most seats for one request: few enough that one from each queue of a hand can run at the same time.
fn max_seats(limits: &Limits) -> u32 {
    let share_of_level = limits.nominal.saturating_mul(MAX_SEATS_PERCENT).div_ceil(100);
    let share_of_hand = limits.nominal / limits.hand_size.max(1);
    share_of_level.min(share_of_hand).clamp(1, MAX_SEATS)
}

/// A mandatory object that is not stored has no UID, and gets no header.
fn uid_headers(schema: &Value, level: &Value) -> Vec<(HeaderName, HeaderValue)> {
    let header = |name, object: &Value| {
        let uid = object["metadata"]["uid"].as_str()?;
        Some((HeaderName::from_static(name), uid.parse().ok()?))
    };
    let headers =
        [header("x-kubernetes-pf-flowschema-uid", schema), header("x-kubernetes-pf-prioritylevel-uid", level)];
    headers.into_iter().flatten().collect()
}

/// Whether a rule covers what a request asks for. The caller has matched the rule's subjects.
fn rule_matches(rule: &Value, attributes: &Attributes) -> bool {
    if attributes.path.is_empty() {
        rule["resourceRules"].items().iter().any(|rule| resource_rule_matches(rule, attributes))
    } else {
        rule["nonResourceRules"].items().iter().any(|rule| non_resource_rule_matches(rule, attributes))
    }
}

fn resource_rule_matches(rule: &Value, attributes: &Attributes) -> bool {
    let matches_resource = |pattern: &str| {
        let (resource, subresource) = pattern.split_once('/').unwrap_or((pattern, ""));
        pattern == "*" || (resource == attributes.resource && subresource == attributes.subresource)
    };
    let matches_scope = || match attributes.namespace {
        "" => rule["clusterScope"] == true,
        namespace => contains_or_wildcard(&rule["namespaces"], namespace),
    };
    contains_or_wildcard(&rule["verbs"], attributes.verb)
        && contains_or_wildcard(&rule["apiGroups"], attributes.group)
        && rule["resources"].items().iter().map(ValueExt::text).any(matches_resource)
        && matches_scope()
}

fn non_resource_rule_matches(rule: &Value, attributes: &Attributes) -> bool {
    // A URL also covers the paths below it, whether or not it ends with `/*`.
    let matches_url = |pattern: &str| {
        let below = attributes.path.strip_prefix(pattern.trim_end_matches('*').trim_end_matches('/'));
        pattern == "*" || pattern == attributes.path || below.is_some_and(|rest| rest.starts_with('/'))
    };
    contains_or_wildcard(&rule["verbs"], attributes.verb)
        && rule["nonResourceURLs"].items().iter().map(ValueExt::text).any(matches_url)
}

fn contains_or_wildcard(list: &Value, value: &str) -> bool {
    list.items().iter().any(|item| item == "*" || item == value)
}
