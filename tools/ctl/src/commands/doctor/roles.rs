//! Finds RBAC roles that grant by wildcard, and says who has them. A default role is reported only if it is bound to
//! someone beyond its default subjects.

use std::collections::HashMap;

use keelson_model::ValueExt;
use serde_json::Value;

use super::api::{Api, ApiError};
use super::report::{Problem, Report, kubectl_name};

pub const CHECK: &str = "roles";
const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1";
/// Names that begin with `system:` but stand for anybody at all, or for every service account.
const BROAD_SUBJECTS: [&str; 4] =
    ["system:anonymous", "system:unauthenticated", "system:authenticated", "system:serviceaccounts"];

/// Identifies a Role or, with an empty namespace, a ClusterRole.
#[derive(PartialEq, Eq, Hash)]
struct RoleId<'a> {
    namespace: &'a str,
    name: &'a str,
}

pub async fn check(api: &Api, report: &mut Report) -> Result<(), ApiError> {
    let bindings = list_both_scopes(api, "rolebindings").await?;
    let holders_by_role = holders_by_role(&bindings);
    for role in &list_both_scopes(api, "roles").await? {
        let id = RoleId { namespace: namespace_of(role), name: role["metadata"]["name"].text() };
        let holders = holders_by_role.get(&id).map(Vec::as_slice).unwrap_or_default();
        if let Some(problem) = check_role(role, holders) {
            report.add(problem);
        }
    }
    Ok(())
}

/// Lists a resource, such as `roles`, after its cluster-wide counterpart, such as `clusterroles`.
async fn list_both_scopes(api: &Api, resource: &str) -> Result<Vec<Value>, ApiError> {
    let mut objects = api.list(&format!("{RBAC}/cluster{resource}")).await?;
    objects.extend(api.list(&format!("{RBAC}/{resource}")).await?);
    Ok(objects)
}

/// Describes who is bound to each role, leaving out the subjects that every cluster starts with.
fn holders_by_role(bindings: &[Value]) -> HashMap<RoleId<'_>, Vec<String>> {
    let mut holders: HashMap<RoleId<'_>, Vec<String>> = HashMap::new();
    for binding in bindings {
        let role_ref = &binding["roleRef"];
        let namespace = if role_ref["kind"] == "Role" { namespace_of(binding) } else { "" };
        let role_holders = holders.entry(RoleId { namespace, name: role_ref["name"].text() }).or_default();
        for subject in binding["subjects"].items() {
            // People add subjects of their own to the default bindings too.
            let came_with_cluster = is_default(binding) && is_system_component(subject);
            if !came_with_cluster {
                role_holders.push(format!("{} (by {})", subject_name(subject), object_name("rolebinding", binding)));
            }
        }
    }
    holders
}

fn check_role(role: &Value, holders: &[String]) -> Option<Problem> {
    let fields = fields_with_wildcards(role);
    if fields.is_empty() || (is_default(role) && holders.is_empty()) {
        return None;
    }
    let subject = object_name("role", role);
    let fix = if is_default(role) {
        "Bind a narrower role to them, and take them out of those bindings.".into()
    } else if holders.is_empty() {
        format!("Remove it before someone binds it: `kubectl delete {subject}`.")
    } else {
        format!("Name the groups, resources and verbs that they need: `kubectl edit {subject}`.")
    };
    let holders = if holders.is_empty() { "nobody".into() } else { holders.join(", ") };
    let problem = format!("It has `*` among its {}, and is bound to {holders}.", fields.join(", "));
    Some(Problem { check: CHECK, subject, problem, fix })
}

/// The fields in which some rule of the role has a wildcard.
fn fields_with_wildcards(role: &Value) -> Vec<&'static str> {
    let is_wildcard = |word: &Value| matches!(word.text(), "*" | "/*") || word.text().starts_with("*/");
    let has_wildcard =
        |field: &&str| role["rules"].items().iter().any(|rule| rule[*field].items().iter().any(is_wildcard));
    ["apiGroups", "resources", "verbs", "nonResourceURLs"]
        .into_iter()
        .filter(has_wildcard)
        .collect()
}

/// Whether a role or a binding is one that the API server creates at its start.
fn is_default(object: &Value) -> bool {
    object["metadata"]["labels"]["kubernetes.io/bootstrapping"] == "rbac-defaults"
}

/// Whether a subject is one of Kubernetes' own components.
fn is_system_component(subject: &Value) -> bool {
    let name = subject["name"].text();
    match subject["kind"].text() {
        "ServiceAccount" => subject["namespace"] == "kube-system" && name != "default",
        _ => name.starts_with("system:") && !BROAD_SUBJECTS.iter().any(|broad| name.starts_with(broad)),
    }
}

fn namespace_of(object: &Value) -> &str {
    object["metadata"]["namespace"].text()
}

/// kubectl's name for an object of `resource` or, if it has no namespace, of the cluster-wide counterpart.
fn object_name(resource: &str, object: &Value) -> String {
    let name = object["metadata"]["name"].text();
    match namespace_of(object) {
        "" => kubectl_name(&format!("cluster{resource}"), "", name),
        namespace => kubectl_name(resource, namespace, name),
    }
}

fn subject_name(subject: &Value) -> String {
    let kind = subject["kind"].text();
    let name = subject["name"].text();
    match subject["namespace"].text() {
        "" => format!("{kind} {name}"),
        namespace => format!("{kind} {namespace}/{name}"),
    }
}
