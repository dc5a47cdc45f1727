//! Validation ratcheting for pod specs.
//!
//! Kubernetes gained some rules after clusters had stored objects that break them. Such an object may go on breaking
//! the rule. Otherwise it could never be updated, not even to remove its finalizers.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;

use keelson_model::status::FieldErrors;
use serde_json::Value;

use crate::common::FieldRef;

/// A rule that applies to an update only if the stored spec obeys it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum RatchetedRule {
    /// An amount of huge pages is a multiple of the page size.
    WholeHugePages,
    /// The label selectors of pod affinity terms are valid.
    AffinitySelectors,
    /// The values in a required node selector are valid label values.
    NodeLabelValues,
    /// The label selectors of topology spread constraints are valid.
    TopologySpreadSelectors,
    /// The `matchLabelKeys` of topology spread constraints are valid.
    TopologySpreadLabelKeys,
    /// The path of a projected service account token stays inside its volume.
    TokenPaths,
    /// No sysctl belongs to a kernel namespace that the pod shares with the host.
    HostNamespaceSysctls,
    /// `seLinuxChangePolicy` is `Recursive`.
    SeLinuxChangePolicy,
    /// A pod in its own user namespace has no block devices.
    DevicesInUserNamespaces,
}

/// Applies the ratcheted rules to one pod spec. The default has no stored spec, and so enforces them all.
#[derive(Default)]
pub struct Ratchet<'a> {
    stored_spec: Option<&'a Value>,
    /// The rules that the stored spec breaks. They are computed only once the new spec breaks a rule, which is rare.
    waived: OnceCell<BTreeSet<RatchetedRule>>,
    /// The rules that the spec under validation has broken so far.
    broken: RefCell<BTreeSet<RatchetedRule>>,
}

impl<'a> Ratchet<'a> {
    pub fn new(stored_spec: Option<&'a Value>) -> Self {
        Self { stored_spec, ..Self::default() }
    }

    /// Runs `validate`, and adds what it finds to `errors` unless the stored spec breaks `rule` too.
    pub fn check(&self, rule: RatchetedRule, errors: &mut FieldErrors, validate: impl FnOnce(&mut FieldErrors)) {
        let mut found = FieldErrors::default();
        validate(&mut found);
        if found.is_empty() {
            return;
        }
        self.broken.borrow_mut().insert(rule);
        let waived = self.waived.get_or_init(|| self.rules_broken_by_stored_spec());
        if !waived.contains(&rule) {
            errors.append(found);
        }
    }

    fn rules_broken_by_stored_spec(&self) -> BTreeSet<RatchetedRule> {
        let strict = Ratchet::default();
        if let Some(spec) = self.stored_spec {
            super::validate_with_ratchet(FieldRef::new(spec, ""), None, &strict, &mut FieldErrors::default());
        }
        strict.broken.into_inner()
    }
}
