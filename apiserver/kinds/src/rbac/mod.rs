//! Roles and their bindings.

use std::sync::Arc;

use keelson_model::ValueExt;
use keelson_model::names::{self};
use keelson_model::status::FieldErrors;
use serde_json::Value;

use crate::columns::Column;
use crate::common::{self, FieldRef};
use crate::metadata::NameRule;
use crate::rules::Rules;
use crate::{Change, Strategy, metadata};

pub const GROUP: &str = "rbac.authorization.k8s.io";

struct Role {
    namespaced: bool,
}

struct Binding {
    namespaced: bool,
}

pub(crate) fn strategy(api_version: &str, plural: &str) -> Option<Arc<dyn Strategy>> {
    let namespaced = !plural.starts_with("cluster");
    match (api_version, plural) {
        ("rbac.authorization.k8s.io/v1", "roles" | "clusterroles") => Some(Arc::new(Role { namespaced })),
        ("rbac.authorization.k8s.io/v1", _) if plural.ends_with("bindings") => Some(Arc::new(Binding { namespaced })),
        _ => None,
    }
}

impl Strategy for Role {
    fn name_rule(&self) -> NameRule {
        NameRule::WholePathSegment
    }

    fn validate(&self, object: &Value, _: Change, errors: &mut FieldErrors) {
        metadata::validate_core_finalizers(object, errors);
        let role = FieldRef::new(object, "");
        for rule in role.field("rules").elements() {
            let [verbs, groups, resources, named, urls] =
                ["verbs", "apiGroups", "resources", "resourceNames", "nonResourceURLs"].map(|name| rule.field(name));
            if verbs.items().is_empty() {
                errors.required(verbs, "verbs must contain at least one value");
            }
            if urls.items().is_empty() {
                for (list, what) in [(groups, "api group"), (resources, "resource")] {
                    if list.items().is_empty() {
                        errors.required(list, format!("resource rules must supply at least one {what}"));
                    }
                }
                continue;
            }
            if self.namespaced {
                errors.invalid(urls, urls.value.clone(), "namespaced rules cannot apply to non-resource URLs");
            }
            if [groups, resources, named].iter().any(|list| !list.items().is_empty()) {
                errors.invalid(
                    urls,
                    urls.value.clone(),
                    "rules cannot apply to both regular resources and non-resource URLs",
                );
            }
        }
        if let Some(aggregation) = role.field("aggregationRule").present() {
            let selectors = aggregation.field("clusterRoleSelectors");
            if selectors.items().is_empty() {
                errors.required(selectors, "at least one clusterRoleSelector required if aggregationRule is non-nil");
            }
            for selector in selectors.elements() {
                let before = errors.len();
                common::label_selector(selector, errors);
                if errors.len() > before {
                    errors.invalid(selector, Value::Null, "invalid label selector.");
                }
            }
        }
    }

    fn allows_create_on_update(&self) -> bool {
        true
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
        for subject in object.get_mut("subjects").map_or(&mut [][..], ValueExt::items_mut) {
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
        errors.one_of("roleRef.kind", role["kind"].text(), &["Role", "ClusterRole"][usize::from(!self.namespaced)..]);
        match role["name"].text() {
            "" => errors.required("roleRef.name", ""),
            name => errors.check("roleRef.name", name, names::path_segment),
        }
        for subject in binding.field("subjects").elements() {
            let [kind, group, name, namespace] =
                ["kind", "apiGroup", "name", "namespace"].map(|key| subject.field(key));

            if name.text().is_empty() {
                errors.required(name, "");
            } else if kind.text() == "ServiceAccount" {
                errors.check(name, name.text(), names::dns_subdomain);
            }
            match kind.text() {
                "ServiceAccount" => {
                    errors.one_of(group, group.text(), &[""]);
                    if !self.namespaced && namespace.is_null() {
                        errors.required(namespace, "");
                    }
                }
                "User" | "Group" => errors.one_of(group, group.text(), &[GROUP]),
                other => errors.one_of(kind, other, &["ServiceAccount", "User", "Group"]),
            }
        }
        if change.old.is_some_and(|old| !common::semantic_equal("rbac.v1.RoleRef", role, &old["roleRef"])) {
            errors.refuse_typed(binding.field("roleRef"), "rbac.v1.RoleRef", "cannot change roleRef");
        }
    }

    fn allows_create_on_update(&self) -> bool {
        true
    }

    fn columns(&self) -> Vec<Column> {
        let subjects = |title, kind: &'static str| {
            let cell = move |binding: &Value| {
                let named = binding["subjects"].items().iter().filter(|subject| subject["kind"] == kind);
                let name = |subject: &Value| match kind {
                    "ServiceAccount" => format!("{}/{}", subject["namespace"].text(), subject["name"].text()),
                    _ => subject["name"].text().to_owned(),
                };
                named.map(name).collect::<Vec<_>>().join(", ")
            };
            Column::new(title, "Those who are given the role.", cell).wide()
        };
        let role =
            |binding: &Value| format!("{}/{}", binding["roleRef"]["kind"].text(), binding["roleRef"]["name"].text());
        vec![
            Column::name(),
            Column::new("Role", "The role that is given.", role),
            Column::age(),
            subjects("Users", "User"),
            subjects("Groups", "Group"),
            subjects("ServiceAccounts", "ServiceAccount"),
        ]
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::testing::objections;

    #[test]
    fn only_cluster_roles_name_urls_and_only_role_bindings_name_roles() {
        let role = json!({"rules": [{"verbs": ["get"], "nonResourceURLs": ["/a"]}]});
        assert_eq!(objections("rbac.authorization.k8s.io/v1/roles", role.clone(), None), ["rules[0].nonResourceURLs"]);
        assert_eq!(objections("rbac.authorization.k8s.io/v1/clusterroles", role, None), [""; 0]);
        let binding =
            json!({"roleRef": {"kind": "Role", "name": "r"}, "subjects": [{"kind": "ServiceAccount", "name": "s"}]});
        assert_eq!(objections("rbac.authorization.k8s.io/v1/rolebindings", binding.clone(), None), [""; 0]);
        let wrong = objections("rbac.authorization.k8s.io/v1/clusterrolebindings", binding, None);
        assert_eq!(wrong, ["roleRef.kind", "subjects[0].namespace"]);
    }
}
