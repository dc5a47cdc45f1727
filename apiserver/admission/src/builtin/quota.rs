//! ResourceQuota: refuses what a namespace's quotas have no room for, and charges them for the rest.
//!
//! A charge is stored in the same transaction as its object, on condition that the quota is still as it was read.
//! So servers that race never exceed a quota, and a write that fails costs nothing. The controller gives usage back.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use keelson_kinds::quota::{Usage, matches_resource_name, matches_scopes, usage, usage_depends_on_content};
use keelson_model::status::Result;
use keelson_model::{Quantity, ValueExt};
use keelson_registry::{Attempt, Operation};
use keelson_storage::{Entry, Resource};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::builtin::common::{Ruling, all_recent, refuse, require};

/// Namespaces share this many locks.
const TURNS: usize = 64;
const KINDS: [(&str, &str); 3] = [
    ("apiserver.config.k8s.io/v1", "ResourceQuotaConfiguration"),
    ("resourcequota.admission.k8s.io/v1beta1", "Configuration"),
    ("resourcequota.admission.k8s.io/v1alpha1", "Configuration"),
];

pub struct Quotas {
    quotas: Arc<Resource>,
    limited: Vec<Limited>,
    /// One server's writes to a namespace's quotas take turns, or all but one would lose and start again.
    turns: [Arc<Mutex<()>>; TURNS],
    hasher: RandomState,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Settings {
    api_version: String,
    kind: String,
    limited_resources: Vec<Limited>,
}

/// What may be used only under a quota.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Limited {
    #[serde(default)]
    api_group: String,
    resource: String,
    #[serde(default)]
    match_contains: Vec<String>,
    #[serde(default)]
    match_scopes: Vec<Value>,
}

/// One write, as quotas see it.
struct Demand<'a> {
    group: &'a str,
    plural: &'a str,
    object: &'a Value,
    old: Option<&'a Value>,
}

impl Quotas {
    pub fn new(quotas: Arc<Resource>, settings: Settings) -> Ruling<Self> {
        let given = (settings.api_version.as_str(), settings.kind.as_str());
        let known = KINDS.contains(&given) || given == ("", "") && settings.limited_resources.is_empty();
        require(known, format!("the configuration of ResourceQuota must be a {} of {}", KINDS[0].1, KINDS[0].0))?;
        let turns = std::array::from_fn(|_| Arc::default());
        Ok(Self { quotas, limited: settings.limited_resources, turns, hasher: RandomState::new() })
    }

    pub async fn charge(&self, attempt: &Attempt<'_>, object: &Value) -> Result<()> {
        let group = attempt.resource.group();
        let plural = attempt.resource.names.plural.as_str();
        let demand = Demand { group, plural, object, old: attempt.old };
        if attempt.namespace.is_empty() || !demand.is_charged(attempt) {
            return Ok(());
        }
        // The cache only says which quotas to read. By their spec too, since their status may just have been filled in.
        let mut cached = all_recent(&self.quotas, attempt.namespace).await?;
        cached.retain(|quota| ["status", "spec"].iter().any(|part| demand.falls_under(quota.shared(), part)));
        if cached.is_empty() && self.limited.is_empty() {
            return Ok(());
        } else if !cached.is_empty() && !attempt.caller.dry_run {
            let turn = &self.turns[self.hasher.hash_one(attempt.namespace) as usize % TURNS];
            attempt.batch.hold(Arc::clone(turn).lock_owned().await);
        }
        let mut quotas = Vec::new();
        for quota in cached {
            let live = self.quotas.live(attempt.namespace, quota.name()).await?;
            quotas.extend(live.filter(|quota| demand.falls_under(quota.shared(), "status")));
        }
        let charges = self.judge(&demand, &quotas).map_err(|why| refuse(attempt, object, why))?;
        for (entry, totals) in quotas.iter().zip(charges).filter(|each| !each.1.is_empty() && !attempt.caller.dry_run) {
            let mut quota = entry.object()?;
            totals.into_iter().for_each(|(name, total)| quota["status"]["used"].set(&name, total));
            attempt.batch.put(&self.quotas, entry.revision, quota).await?;
        }
        Ok(())
    }

    /// For each quota, the totals that change.
    fn judge(&self, demand: &Demand, quotas: &[Arc<Entry>]) -> Ruling<Vec<Usage>> {
        quotas.iter().try_for_each(|quota| demand.check_countable(quota))?;
        let mut wanted = usage(demand.group, demand.plural, demand.object);
        wanted.retain(|_, amount| !amount.is_zero());
        let negative: Vec<_> = wanted.iter().filter(|each| each.1.is_negative()).map(|each| each.0.as_str()).collect();
        require(negative.is_empty(), format!("quota usage is negative for resource(s): {}", negative.join(",")))?;
        let held = demand.old.map(|old| usage(demand.group, demand.plural, old)).unwrap_or_default();
        let growth = |(name, amount): (&String, &Quantity)| {
            let growth = *amount - held.get(name).copied().unwrap_or_default();
            (growth > Quantity::default()).then(|| (name.clone(), growth))
        };
        let grown: Usage = wanted.iter().filter_map(growth).collect();
        // A quota into whose scope the object moves has counted none of it.
        let counted = |quota: &Entry| demand.old.is_some_and(|old| demand.is_in(&quota.shared()["spec"], old));
        if !grown.is_empty() || !quotas.iter().all(|quota| counted(quota)) {
            self.check_covered(demand, &wanted, quotas)?;
        }
        quotas.iter().map(|quota| add(quota, if counted(quota) { &grown } else { &wanted })).collect()
    }

    fn check_covered(&self, demand: &Demand, wanted: &Usage, quotas: &[Arc<Entry>]) -> Ruling {
        let rules = self
            .limited
            .iter()
            .filter(|rule| rule.api_group == demand.group && rule.resource == demand.plural);
        let parts: Vec<_> = rules.clone().flat_map(|rule| &rule.match_contains).collect();
        let limited = wanted.keys().map(String::as_str).filter(|name| parts.iter().any(|part| name.contains(*part)));
        let has_quota = |name: &str| quotas.iter().any(|quota| !quota.shared()["status"]["hard"][name].is_null());
        let bare: Vec<_> = limited.filter(|name| !has_quota(name)).collect();
        require(bare.is_empty(), format!("insufficient quota to consume: {}", bare.join(",")))?;

        let names_scope = |spec: &Value, scope: &Value| {
            spec["scopes"].items().contains(scope)
                || spec["scopeSelector"]["matchExpressions"].items().iter().any(|each| each["scopeName"] == *scope)
        };
        let bare: Vec<_> = rules
            .flat_map(|rule| &rule.match_scopes)
            .filter(|scope| demand.is_in(&json!({"scopeSelector": {"matchExpressions": [scope]}}), demand.object))
            .filter(|scope| !quotas.iter().any(|quota| names_scope(&quota.shared()["spec"], &scope["scopeName"])))
            .map(|scope| {
                let values: Vec<_> = scope["values"].items().iter().map(ValueExt::text).collect();
                format!("{{{} {} [{}]}}", scope["scopeName"].text(), scope["operator"].text(), values.join(" "))
            })
            .collect();
        require(bare.is_empty(), format!("insufficient quota to match these scopes: [{}]", bare.join(" ")))
    }
}

impl Demand<'_> {
    fn is_charged(&self, attempt: &Attempt) -> bool {
        let differs = |read: fn(&Value) -> &Value| self.old.is_some_and(|old| read(old) != read(self.object));
        match (self.group, self.plural, attempt.subresource, attempt.operation) {
            ("" | "events.k8s.io", "events", ..) | ("", "bindings", ..) | ("authorization.k8s.io", ..) => false,
            (.., "", Operation::Create) | ("", "pods", "resize", Operation::Update) => true,
            ("", "pods", "", Operation::Update) => {
                let ends = |pod: &Value| !pod["spec"]["activeDeadlineSeconds"].is_null();
                self.old.is_some_and(|old| ends(old) != ends(self.object))
            }
            ("", "persistentvolumeclaims", "status", Operation::Update) => {
                differs(|claim| &claim["status"]["allocatedResources"]["storage"])
                    || differs(|claim| &claim["status"]["currentVolumeAttributesClassName"])
                    || differs(|claim| &claim["status"]["modifyVolumeStatus"]["targetVolumeAttributesClassName"])
            }
            (group, plural, "", Operation::Update) => usage_depends_on_content(group, plural),
            _ => false,
        }
    }

    fn is_in(&self, spec: &Value, object: &Value) -> bool {
        matches_scopes(spec, self.group, self.plural, object)
    }

    /// The names in a quota's `spec` or `status` that this resource counts towards.
    fn measured<'a>(&'a self, part: &'a Value) -> impl Iterator<Item = &'a str> {
        part["hard"]
            .entries()
            .map(|each| each.0.as_str())
            .filter(|name| matches_resource_name(self.group, self.plural, name))
    }

    fn falls_under(&self, quota: &Value, part: &str) -> bool {
        self.measured(&quota[part]).next().is_some() && self.is_in(&quota["spec"], self.object)
    }

    /// A container that states no CPU or memory could use any amount, and so escape a quota on it.
    fn check_countable(&self, quota: &Entry) -> Ruling {
        let status = &quota.shared()["status"];
        let spec = &self.object["spec"];
        let pod_level = ["requests", "limits"].iter().any(|side| !spec["resources"][side].is_null());
        let unstated = self.measured(status).filter(|_| !pod_level).filter_map(|name| {
            let (side, resource) = name.split_once('.').unwrap_or(("requests", name));
            let containers = spec["containers"].items().iter().chain(spec["initContainers"].items());
            let silent = containers.filter(|each| each["resources"][side][resource].is_null());
            let silent: BTreeSet<_> = silent.map(|each| each["name"].text()).collect();
            let matters = matches!(resource, "cpu" | "memory") && !silent.is_empty();
            matters.then(|| format!("{name} for: {}", Vec::from_iter(silent).join(",")))
        });
        let unstated: Vec<_> = unstated.collect();
        if !unstated.is_empty() {
            return Err(format!("failed quota: {}: must specify {}", quota.name(), unstated.join("; ")));
        } else if self.measured(status).any(|name| status["used"][name].is_null()) {
            let names: Vec<_> = self.measured(status).collect();
            return Err(format!("status unknown for quota: {}, resources: {}", quota.name(), names.join(",")));
        }
        Ok(())
    }
}

fn add(quota: &Entry, more: &Usage) -> Ruling<Usage> {
    let status = &quota.shared()["status"];
    let [used, hard] = ["used", "hard"].map(|part| move |name: &str| Quantity::of(&status[part][name]));
    let limited = more.iter().filter(|(name, _)| !status["hard"][name].is_null());
    let totals: Usage = limited.map(|(name, amount)| (name.clone(), used(name) + *amount)).collect();
    let exceeded: Vec<_> = totals.iter().filter(|(name, total)| **total > hard(name)).map(|each| each.0).collect();
    if exceeded.is_empty() {
        return Ok(totals);
    }
    let show = |amount: &dyn Fn(&str) -> Quantity| {
        exceeded.iter().map(|name| format!("{name}={}", amount(name))).collect::<Vec<_>>().join(",")
    };
    let (name, requested, used, hard) = (quota.name(), show(&|name| more[name]), show(&used), show(&hard));
    Err(format!("exceeded quota: {name}, requested: {requested}, used: {used}, limited: {hard}"))
}
