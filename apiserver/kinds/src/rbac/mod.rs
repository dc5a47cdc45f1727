//! Roles, ClusterRoles, and their bindings. Whether a writer may grant a permission is the authorizer's concern.

use std::sync::Arc;

use keelson_model::status::FieldErrors;
use keelson_model::{ValueExt, names};
use serde_json::Value;

use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::fields::list_mut;
use crate::metadata::{self, NameRule};
use crate::rules::FieldChecks;
use crate::{Change, Strategy};

/// The API group of roles and bindings, and of the users and groups that bindings name.
pub const GROUP: &str = "rbac.authorization.k8s.io";

/// A Role, or a ClusterRole if it is not `namespaced`.
struct Role {
    namespaced: bool,
}

/// A RoleBinding, or a ClusterRoleBinding if it is not `namespaced`.
struct Binding {
    namespaced: bool,
}

pub(crate) fn strategy(api_version: &str, plural: &str) -> Option<Arc<dyn Strategy>> {
    Some(match (api_version.strip_prefix("rbac.authorization.k8s.io/")?, plural) {
        ("v1", "roles") => Arc::new(Role { namespaced: true }),
        ("v1", "clusterroles") => Arc::new(Role { namespaced: false }),
        ("v1", "rolebindings") => Arc::new(Binding { namespaced: true }),
        ("v1", "clusterrolebindings") => Arc::new(Binding { namespaced: false }),
        _ => return None,
    })
}

impl Strategy for Role {
    fn name_rule(&self) -> NameRule {
        NameRule::WholePathSegment
    }

    fn validate(&self, object: &Value, _: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        let role = FieldRef::new(object, "");
        for rule in role.field("rules").elements() {
            self.validate_rule(rule, errors);
        }
        if let Some(aggregation) = role.field("aggregationRule").present() {
            validate_aggregation_rule(aggregation, errors);
        }
    }

    fn allows_create_on_update(&self) -> bool {
        true
    }
}

impl Role {
    /// A rule is about either resources or non-resource URLs, and only a ClusterRole's may be about URLs.
    fn validate_rule(&self, rule: FieldRef, errors: &mut FieldErrors) {
        errors.require_with_detail(rule.field("verbs"), "verbs must contain at least one value");
        let urls = rule.field("nonResourceURLs");
        if urls.items().is_empty() {
            errors.require_with_detail(rule.field("apiGroups"), "resource rules must supply at least one api group");
            errors.require_with_detail(rule.field("resources"), "resource rules must supply at least one resource");
            return;
        }
        if self.namespaced {
            errors.invalid_field(urls, "namespaced rules cannot apply to non-resource URLs");
        }
        if ["apiGroups", "resources", "resourceNames"].iter().any(|list| !rule[list].items().is_empty()) {
            errors.invalid_field(urls, "rules cannot apply to both regular resources and non-resource URLs");
        }
    }
}

fn validate_aggregation_rule(aggregation: FieldRef, errors: &mut FieldErrors) {
    let selectors = aggregation.field("clusterRoleSelectors");
    errors.require_with_detail(selectors, "at least one clusterRoleSelector required if aggregationRule is non-nil");
    for selector in selectors.elements() {
        let errors_before = errors.len();
        common::validate_label_selector(selector, errors);
        if errors.len() > errors_before {
            errors.invalid(selector, Value::Null, "invalid label selector.");
        }
    }
}

impl Strategy for Binding {
    fn name_rule(&self) -> NameRule {
        NameRule::WholePathSegment
    }

    fn set_defaults(&self, object: &mut Value) {
        if object["roleRef"]["apiGroup"].text().is_empty() {
            object["roleRef"].set("apiGroup", GROUP);
        }
        for subject in list_mut(object, "subjects") {
            if matches!(subject["kind"].text(), "User" | "Group") {
                subject.set_default("apiGroup", GROUP);
            }
        }
    }

    fn validate(&self, object: &Value, change: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        let binding = FieldRef::new(object, "");
        let role = &object["roleRef"];
        errors.one_of("roleRef.apiGroup", role["apiGroup"].text(), &[GROUP]);
        let role_kinds: &[&str] = if self.namespaced {
            &["Role", "ClusterRole"]
        } else {
            &["ClusterRole"]
        };
        errors.one_of("roleRef.kind", role["kind"].text(), role_kinds);
        errors.require_valid(binding.field("roleRef").field("name"), names::path_segment);
        for subject in binding.field("subjects").elements() {
            self.validate_subject(subject, errors);
        }
        if change.old.is_some_and(|old| !common::semantic_equal("rbac.v1.RoleRef", role, &old["roleRef"])) {
            errors.invalid_struct(binding.field("roleRef"), "rbac.v1.RoleRef", "cannot change roleRef");
        }
    }

    fn allows_create_on_update(&self) -> bool {
        true
    }

    fn columns(&self) -> Vec<Column> {
        let role =
            |binding: &Value| format!("{}/{}", binding["roleRef"]["kind"].text(), binding["roleRef"]["name"].text());
        vec![
            Column::name(),
            Column::new("Role", "The role that is given.", role),
            Column::age(),
            subjects_column("Users", "User"),
            subjects_column("Groups", "Group"),
            subjects_column("ServiceAccounts", "ServiceAccount"),
        ]
    }
}

impl Binding {
    fn validate_subject(&self, subject: FieldRef, errors: &mut FieldErrors) {
        let kind = subject.field("kind");
        let group = subject.field("apiGroup");
        let name = subject.field("name");
        if errors.require(name) && kind.text() == "ServiceAccount" {
            errors.check_string(name, names::dns_subdomain);
        }
        match kind.text() {
            "ServiceAccount" => {
                errors.check_one_of(group, &[""]);
                // In a RoleBinding, the namespace defaults to the binding's own.
                if !self.namespaced && subject["namespace"].is_null() {
                    errors.required(subject.field("namespace"), "");
                }
            }
            "User" | "Group" => errors.check_one_of(group, &[GROUP]),
            other => errors.one_of(kind, other, &["ServiceAccount", "User", "Group"]),
        }
    }
}

/// A wide column that lists a binding's subjects of one kind.
fn subjects_column(heading: &'static str, kind: &'static str) -> Column {
    let name_of = move |subject: &Value| match kind {
        "ServiceAccount" => format!("{}/{}", subject["namespace"].text(), subject["name"].text()),
        _ => subject["name"].text().to_owned(),
    };
    let cell = move |binding: &Value| {
        let subjects = binding["subjects"].items().iter().filter(|subject| subject["kind"] == kind);
        subjects.map(name_of).collect::<Vec<_>>().join(", ")
    };
    Column::new(heading, "Those who are given the role.", cell).wide()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::testing::{NO_FIELDS, invalid_fields};

    #[test]
    fn only_cluster_roles_name_urls_and_only_role_bindings_name_roles() {
        let role = json!({"rules": [{"verbs": ["get"], "nonResourceURLs": ["/a"]}]});
        assert_eq!(
            invalid_fields("rbac.authorization.k8s.io/v1/roles", role.clone(), None),
            ["rules[0].nonResourceURLs"]
        );
        assert_eq!(invalid_fields("rbac.authorization.k8s.io/v1/clusterroles", role, None), NO_FIELDS);
        let binding =
            json!({"roleRef": {"kind": "Role", "name": "r"}, "subjects": [{"kind": "ServiceAccount", "name": "s"}]});
        assert_eq!(invalid_fields("rbac.authorization.k8s.io/v1/rolebindings", binding.clone(), None), NO_FIELDS);
        let wrong = invalid_fields("rbac.authorization.k8s.io/v1/clusterrolebindings", binding, None);
        assert_eq!(wrong, ["roleRef.kind", "subjects[0].namespace"]);
    }
}
