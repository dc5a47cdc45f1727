//! The flow schemas in order, each with its priority level, and which of them a request matches.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::{HeaderName, HeaderValue};
use keelson_kinds::flow::defaults::{self, MANDATORY};
use keelson_model::ValueExt;
use keelson_model::authorization::Attributes;
use keelson_model::user::User;
use keelson_storage::Resource;
use serde_json::{Value, json};

use crate::flow::Flow;
use crate::flow::metrics::Series;
use crate::flow::pool::Limits;

/// However large a list, it takes at most this many seats, and at most this part of its level's.
const MAX_SEATS: u32 = 100;
const MAX_SEATS_PERCENT: u32 = 15;

pub struct Table {
    /// Never empty. The last takes what no other does.
    pub schemas: Vec<Arc<Schema>>,
}

pub struct Schema {
    pub name: String,
    spec: Value,
    /// Those of each rule. Every request is tried on most schemas, and these are what rules it out.
    subjects: Vec<Vec<Subject>>,
    /// `None` if it is exempt.
    pub level: Option<Arc<str>>,
    pub max_seats: u32,
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub metrics: Series,
}

/// A name may be `*`.
enum Subject {
    User(String),
    Group(String),
    Account { namespace: String, name: String },
}

/// By name, with the mandatory ones even while someone has deleted them. Those that are unreadable are left out,
/// because refusing every request would shut out whoever comes to mend them.
fn objects(resource: &Resource, defaults: Vec<(&str, Value)>) -> BTreeMap<String, Value> {
    let mandatory = defaults.into_iter().filter(|each| MANDATORY.contains(&each.0));
    let stored = resource
        .all_readable("")
        .into_iter()
        .filter_map(|entry| Some((entry.name().to_owned(), entry.object().ok()?)));
    mandatory.map(|(name, spec)| (name.to_owned(), json!({"spec": spec}))).chain(stored).collect()
}

impl Table {
    /// Also gives the pool its new limits.
    pub fn new(flow: &Flow) -> Self {
        if !flow.flags.is_fair() {
            return Self::reads_and_writes(flow);
        }
        let levels = objects(&flow.levels, defaults::levels());
        let section = |level: &Value| {
            if level["spec"]["type"] == "Exempt" { "exempt" } else { "limited" }
        };
        let shares = |level: &Value| level["spec"][section(level)]["nominalConcurrencyShares"].number().unsigned_abs();
        let all_shares = levels.values().map(shares).sum::<u64>().max(1);
        let limited = levels.iter().filter(|(_, level)| section(level) == "limited");
        let limits: BTreeMap<Arc<str>, _> = limited
            .map(|(name, level)| {
                let nominal = flow.flags.seats().saturating_mul(shares(level)).div_ceil(all_shares);
                (name.as_str().into(), limits(&level["spec"]["limited"], u32::try_from(nominal).unwrap_or(u32::MAX)))
            })
            .collect();
        flow.metrics.nominal.clear();
        for (name, limits) in &limits {
            flow.metrics
                .nominal
                .get_or_create(&vec![("priority_level", name.to_string())])
                .set(limits.nominal.into());
        }

        let schema = |(name, mut object): (String, Value)| {
            let (level_name, level) =
                levels.get_key_value(object["spec"]["priorityLevelConfiguration"]["name"].text())?;
            let uids = [("x-kubernetes-pf-flowschema-uid", &object), ("x-kubernetes-pf-prioritylevel-uid", level)];
            let headers = uids.into_iter().filter_map(|(header, object)| {
                Some((HeaderName::from_static(header), object["metadata"]["uid"].as_str()?.parse().ok()?))
            });
            let limited = limits.get_key_value(level_name.as_str());
            let max_seats = limited.map_or(MAX_SEATS, |(_, limits)| {
                let part = limits.nominal.saturating_mul(MAX_SEATS_PERCENT).div_ceil(100);
                part.min(limits.nominal / limits.hand.max(1)).clamp(1, MAX_SEATS)
            });
            Some(Arc::new(Schema {
                headers: headers.collect(),
                level: limited.map(|(name, _)| Arc::clone(name)),
                max_seats,
                metrics: flow.metrics.series(&name, level_name),
                subjects: object["spec"]["rules"].items().iter().map(Subject::all_of).collect(),
                spec: object["spec"].take(),
                name,
            }))
        };
        let mut schemas: Vec<_> = objects(&flow.schemas, defaults::schemas()).into_iter().filter_map(schema).collect();
        // Stable, so names decide among equals.
        schemas.sort_by_key(|schema| schema.spec["matchingPrecedence"].number());
        schemas.extend(schemas.iter().find(|schema| schema.name == "catch-all").cloned());
        flow.pool.configure(limits);
        Self { schemas }
    }

    /// Without priority and fairness: exempt requests, reads and writes, in that order.
    fn reads_and_writes(flow: &Flow) -> Self {
        let seats = [0, flow.flags.max_requests_inflight, flow.flags.max_mutating_requests_inflight];
        let classes = || ["exempt", "readOnly", "mutating"].into_iter().zip(seats);
        flow.pool.configure(
            classes()
                .map(|(name, nominal)| (name.into(), Limits { nominal, ..Limits::default() }))
                .collect(),
        );
        let schema = |(name, seats): (&str, u32)| {
            let level = (seats > 0).then(|| name.into());
            let metrics = flow.metrics.series(name, name);
            Arc::new(Schema {
                name: name.to_owned(),
                spec: Value::Null,
                subjects: Vec::new(),
                level,
                max_seats: 1,
                headers: Vec::new(),
                metrics,
            })
        };
        Self { schemas: classes().map(schema).collect() }
    }

    pub fn position(&self, user: &User, access: &Attributes) -> usize {
        let matches = |schema: &Arc<Schema>| {
            schema.subjects.iter().enumerate().any(|(rule, subjects)| {
                subjects.iter().any(|subject| subject.names(user)) && covers(&schema.spec["rules"][rule], access)
            })
        };
        self.schemas.iter().position(matches).unwrap_or(self.schemas.len() - 1)
    }
}

fn limits(limited: &Value, nominal: u32) -> Limits {
    let percent = |percent: i64| (f64::from(nominal) * percent as f64 / 100.0).round() as u32;
    let [queues, hand, length] = ["queues", "handSize", "queueLengthLimit"]
        .map(|key| u32::try_from(limited["limitResponse"]["queuing"][key].number()).unwrap_or(0));
    let borrowable = limited["borrowingLimitPercent"].as_i64().map_or(u32::MAX, percent);
    Limits {
        nominal,
        lendable: percent(limited["lendablePercent"].number()),
        borrowable,
        queues,
        hand,
        length,
    }
}

impl Schema {
    pub fn distinguisher<'a>(&self, user: &'a User, access: &Attributes<'a>) -> &'a str {
        match self.spec["distinguisherMethod"]["type"].text() {
            "ByUser" => &user.name,
            "ByNamespace" => access.namespace,
            _ => "",
        }
    }
}

fn covers(rule: &Value, access: &Attributes) -> bool {
    let has = |list: &Value, wanted: &str| list.items().iter().any(|each| each == "*" || each == wanted);
    let is_resource =
        |text: &str| text == "*" || text.split_once('/').unwrap_or((text, "")) == (access.resource, access.subresource);
    let resource = |rule: &Value| {
        has(&rule["verbs"], access.verb)
            && has(&rule["apiGroups"], access.group)
            && rule["resources"].items().iter().map(ValueExt::text).any(is_resource)
            && if access.namespace.is_empty() {
                rule["clusterScope"] == true
            } else {
                has(&rule["namespaces"], access.namespace)
            }
    };
    // A path also covers those below it.
    let is_path = |text: &str| {
        let below = access.path.strip_prefix(text.trim_end_matches('*').trim_end_matches('/'));
        text == "*" || text == access.path || below.is_some_and(|rest| rest.starts_with('/'))
    };
    let path = |rule: &Value| {
        has(&rule["verbs"], access.verb) && rule["nonResourceURLs"].items().iter().map(ValueExt::text).any(is_path)
    };
    match access.path {
        "" => rule["resourceRules"].items().iter().any(resource),
        _ => rule["nonResourceRules"].items().iter().any(path),
    }
}

impl Subject {
    fn all_of(rule: &Value) -> Vec<Self> {
        let read = |subject: &Value| {
            let text = |kind, field| subject[kind][field].text().to_owned();
            match subject["kind"].text() {
                "User" => Self::User(text("user", "name")),
                "Group" => Self::Group(text("group", "name")),
                _ => Self::Account {
                    namespace: text("serviceAccount", "namespace"),
                    name: text("serviceAccount", "name"),
                },
            }
        };
        rule["subjects"].items().iter().map(read).collect()
    }

    fn names(&self, user: &User) -> bool {
        match self {
            Self::User(name) => name == "*" || *name == user.name,
            Self::Group(name) => name == "*" || user.is_in(name),
            Self::Account { namespace, name } => {
                let account = user.name.strip_prefix("system:serviceaccount:").and_then(|rest| rest.split_once(':'));
                account.is_some_and(|account| namespace == account.0 && (name == "*" || name == account.1))
            }
        }
    }
}
