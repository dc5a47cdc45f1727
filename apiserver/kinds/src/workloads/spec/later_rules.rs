//! Rules that Kubernetes gained after clusters had stored objects that break them. Such an object may go on breaking
//! the rule, or it could never be updated, nor lose its finalizers.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;

use keelson_model::status::FieldErrors;
use serde_json::Value;

use crate::common::FieldRef;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LaterRule {
    WholeHugePages,
    AffinitySelectors,
    NodeLabelValues,
    SpreadingSelectors,
    SpreadingLabelKeys,
    TokenPaths,
    SysctlsOfTheHost,
    RecursiveRelabelling,
    DevicesInUserNamespaces,
}

/// Applies the later rules to one pod spec. The default excuses nothing.
#[derive(Default)]
pub struct LaterRules<'a> {
    stored_spec: Option<&'a Value>,
    /// Those that the stored spec breaks. It is looked at only once the new spec breaks one.
    excused: OnceCell<BTreeSet<LaterRule>>,
    broken: RefCell<BTreeSet<LaterRule>>,
}

impl<'a> LaterRules<'a> {
    pub fn excusing(stored_spec: Option<&'a Value>) -> Self {
        Self { stored_spec, ..Self::default() }
    }

    /// Keeps what `check` finds, unless the stored spec breaks `rule` too.
    pub fn check(&self, rule: LaterRule, errors: &mut FieldErrors, check: impl FnOnce(&mut FieldErrors)) {
        let mut found = FieldErrors::default();
        check(&mut found);
        if found.is_empty() {
            return;
        }
        self.broken.borrow_mut().insert(rule);
        if !self.excused.get_or_init(|| self.broken_by_stored()).contains(&rule) {
            errors.append(found);
        }
    }

    fn broken_by_stored(&self) -> BTreeSet<LaterRule> {
        let strict = LaterRules::default();
        if let Some(spec) = self.stored_spec {
            super::validate_with(FieldRef::new(spec, ""), None, &strict, &mut FieldErrors::default());
        }
        strict.broken.into_inner()
    }
}
