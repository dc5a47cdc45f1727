//! The webhooks and policies in force, built from the caches whenever one of those has changed.

use std::collections::HashMap;
use std::sync::Arc;

use keelson_model::ValueExt;
use keelson_model::status::{Result, Status};
use keelson_registry::Attempt;
use keelson_storage::{CacheView, Catalog, Entry, Resource};

use crate::dynamic::policies::{Binding, Bound, Policy};
use crate::dynamic::webhooks::Hook;
use crate::dynamic::{GROUP, MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS};

/// Each list is in the order of its objects' names.
#[derive(Default)]
pub struct Configuration {
    pub mutating_hooks: Vec<Arc<Hook>>,
    pub validating_hooks: Vec<Arc<Hook>>,
    pub mutating_policies: Vec<Bound>,
    pub validating_policies: Vec<Bound>,
    /// Set if a stored one is missing, because it cannot be decoded.
    gap: Option<Status>,
}

pub struct Sources {
    /// Mutating and validating webhooks, then the mutating and the validating policies, each before its bindings.
    /// `None` for what is turned off.
    resources: [Option<Arc<Resource>>; 6],
    built: CacheView<Configuration>,
}

impl Sources {
    pub fn new(catalog: &Catalog, is_enabled: &dyn Fn(&str) -> bool) -> Self {
        let served = catalog.served();
        let wanted = [
            (MUTATING_WEBHOOKS, "v1", "mutatingwebhookconfigurations"),
            (VALIDATING_WEBHOOKS, "v1", "validatingwebhookconfigurations"),
            ("MutatingAdmissionPolicy", "v1beta1", "mutatingadmissionpolicies"),
            ("MutatingAdmissionPolicy", "v1beta1", "mutatingadmissionpolicybindings"),
            ("ValidatingAdmissionPolicy", "v1", "validatingadmissionpolicies"),
            ("ValidatingAdmissionPolicy", "v1", "validatingadmissionpolicybindings"),
        ];
        // What is not served cannot be mended, so it is not in force either.
        let resources = wanted.map(|(plugin, version, plural)| {
            served.route(GROUP, version, plural).filter(|_| is_enabled(plugin))?.resource.clone()
        });
        Self { resources, built: CacheView::default() }
    }

    /// With all that this server has written. While there is a gap, only the configuration itself may be changed.
    pub async fn current(&self, attempt: &Attempt<'_>) -> Result<Arc<Configuration>> {
        let Some(any) = self.resources.iter().flatten().next() else {
            return Ok(Arc::default());
        };
        let watched = self.resources.each_ref().map(|resource| &**resource.as_ref().unwrap_or(any));
        for resource in watched {
            resource.catch_up().await;
        }
        let all = self.built.get(&watched, |before| self.build(before.unwrap_or(&Configuration::default())));
        // Reviews are not stored, and tell clients what they may do.
        let is_exempt = || matches!(attempt.resource.group(), GROUP | "authentication.k8s.io" | "authorization.k8s.io");
        all.gap.clone().filter(|_| !is_exempt()).map_or(Ok(all), Err)
    }

    fn build(&self, before: &Configuration) -> Configuration {
        let mut gap = None;
        let mut read = |resource: &Arc<Resource>| {
            resource.all_cached("").unwrap_or_else(|unreadable| {
                gap = Some(unreadable);
                resource.all_readable("")
            })
        };
        let [mutating, validating, mutators, mutator_bindings, validators, validator_bindings] =
            self.resources.each_ref().map(|resource| resource.as_ref().map_or(Vec::new(), &mut read));
        Configuration {
            mutating_hooks: hooks(&mutating, &before.mutating_hooks),
            validating_hooks: hooks(&validating, &before.validating_hooks),
            mutating_policies: policies(mutators, mutator_bindings, &before.mutating_policies),
            validating_policies: policies(validators, validator_bindings, &before.validating_policies),
            gap,
        }
    }
}

/// A configuration that has not changed keeps what it has compiled.
fn hooks(entries: &[Arc<Entry>], before: &[Arc<Hook>]) -> Vec<Arc<Hook>> {
    let kept: HashMap<_, _> = before.iter().map(|hook| ((Arc::as_ptr(&hook.entry), hook.position), hook)).collect();
    let places = entries
        .iter()
        .flat_map(|entry| (0..entry.shared()["webhooks"].items().len()).map(move |at| (entry, at)));
    let hook = |(entry, position): (&Arc<Entry>, usize)| match kept.get(&(Arc::as_ptr(entry), position)) {
        Some(hook) => Arc::clone(hook),
        None => Arc::new(Hook::new(Arc::clone(entry), position)),
    };
    places.map(hook).collect()
}

/// Only those that are bound.
fn policies(entries: Vec<Arc<Entry>>, bindings: Vec<Arc<Entry>>, before: &[Bound]) -> Vec<Bound> {
    let kept: HashMap<_, _> = before.iter().map(|bound| (Arc::as_ptr(&bound.policy.entry), &bound.policy)).collect();
    let mut by_policy = HashMap::<String, Vec<Binding>>::new();
    for binding in bindings.into_iter().map(Binding::new) {
        by_policy.entry(binding.spec()["policyName"].text().to_owned()).or_default().push(binding);
    }
    let bind = |entry: Arc<Entry>| {
        let bindings = by_policy.remove(entry.name())?;
        let policy = kept
            .get(&Arc::as_ptr(&entry))
            .map_or_else(|| Arc::new(Policy::new(entry)), |kept| Arc::clone(kept));
        Some(Bound { policy, bindings })
    };
    entries.into_iter().filter_map(bind).collect()
}
