//! The RBAC authorizer. It reads roles and bindings from the watch cache, so a change is in force as soon as the cache
//! has it.
//!
//! RBAC only ever allows: it has no opinion on a request that no rule covers. A role or a binding that cannot be
//! decoded grants nothing.

mod defaults;
mod escalation;
mod rules;

use std::collections::HashMap;
use std::sync::Arc;

use keelson_model::ValueExt;
use keelson_model::authorization::{Attributes, Decision};
use keelson_model::status::Result;
use keelson_model::user::User;
use keelson_storage::{CacheView, Catalog, Entry, Resource};
use serde_json::Value;

pub(super) use defaults::{default_objects, reconcile_defaults};
pub use escalation::EscalationCheck;
pub(super) use rules::{rule_allows, rules_allowing_everything};

const API_VERSION: &str = "rbac.authorization.k8s.io/v1";

pub(super) struct Rbac {
    roles: Arc<Resource>,
    cluster_roles: Arc<Resource>,
    role_bindings: Arc<Resource>,
    cluster_role_bindings: Arc<Resource>,
    cluster_grants: CacheView<ClusterGrants>,
}

/// The ClusterRoleBindings with their roles, indexed by subject. RoleBindings need no index, as a namespace has few.
#[derive(Default)]
struct ClusterGrants {
    /// A service account is here under its user name.
    by_user: HashMap<String, Vec<Grant>>,
    by_group: HashMap<String, Vec<Grant>>,
}

/// A binding together with the role that it refers to.
#[derive(Clone)]
pub(super) struct Grant {
    binding: Arc<Entry>,
    role: BoundRole,
}

#[derive(Clone)]
enum BoundRole {
    Found(Arc<Entry>),
    Missing,
    Undecodable,
}

impl Rbac {
    pub fn new(catalog: &Catalog) -> Self {
        let resource = |plural| catalog.resource(API_VERSION, plural).expect("RBAC's kinds are built in");
        Self {
            roles: resource("roles"),
            cluster_roles: resource("clusterroles"),
            role_bindings: resource("rolebindings"),
            cluster_role_bindings: resource("clusterrolebindings"),
            cluster_grants: CacheView::default(),
        }
    }

    pub async fn authorize(&self, user: &User, attributes: &Attributes<'_>) -> Decision {
        for resource in self.resources() {
            resource.catch_up().await;
        }
        let mut problems = Vec::new();
        let allowed_by = self.find_in_grants(user, attributes.namespace, |grant| {
            problems.extend(grant.problem());
            let allows = grant.rules().iter().any(|rule| rule_allows(rule, attributes));
            allows.then(|| grant.describe(user))
        });
        match allowed_by {
            Some(grant) => Decision::Allow(format!("RBAC: allowed by {grant}")),
            None if problems.is_empty() => Decision::NoOpinion(String::new()),
            None => Decision::NoOpinion(format!("RBAC: {}", problems.join(", "))),
        }
    }

    /// Everything that `user` is granted cluster-wide, and in `namespace` unless that is empty. Each binding appears
    /// once.
    pub fn grants(&self, user: &User, namespace: &str) -> Vec<Grant> {
        let mut grants: Vec<Grant> = Vec::new();
        self.find_in_grants::<()>(user, namespace, |grant| {
            if !grants.iter().any(|known| Arc::ptr_eq(&known.binding, &grant.binding)) {
                grants.push(grant.clone());
            }
            None
        });
        grants
    }

    /// Waits until the caches have every change to roles and bindings that the store has now.
    pub async fn wait_until_fresh(&self) -> Result<()> {
        for resource in self.resources() {
            resource.wait_until_fresh().await?;
        }
        Ok(())
    }

    fn resources(&self) -> [&Resource; 4] {
        [&self.roles, &self.cluster_roles, &self.role_bindings, &self.cluster_role_bindings]
    }

    /// The resource and the namespace in which to look for the role that `binding` refers to.
    fn locate_role<'a>(&self, binding: &'a Value) -> (&Resource, &'a str) {
        match binding["roleRef"]["kind"].text() {
            "Role" => (&self.roles, binding["metadata"]["namespace"].text()),
            _ => (&self.cluster_roles, ""),
        }
    }

    fn resolve(&self, binding: Arc<Entry>) -> Grant {
        let (roles, namespace) = self.locate_role(binding.shared());
        let role = match roles.cached(namespace, binding.shared()["roleRef"]["name"].text()) {
            Ok(Some(role)) => BoundRole::Found(role),
            Ok(None) => BoundRole::Missing,
            Err(_) => BoundRole::Undecodable,
        };
        Grant { binding, role }
    }

    /// Passes the user's grants to `visit`, the cluster-wide ones first, until it returns something. A binding that
    /// names the user in several ways may be passed more than once.
    fn find_in_grants<T>(&self, user: &User, namespace: &str, mut visit: impl FnMut(&Grant) -> Option<T>) -> Option<T> {
        let sources = [&*self.cluster_role_bindings, &*self.cluster_roles];
        let index = self.cluster_grants.get(&sources, |_| self.index_cluster_grants());
        let by_name = index.by_user.get(&user.name).into_iter();
        let by_group = user.groups.iter().filter_map(|group| index.by_group.get(group));
        let found = by_name.chain(by_group).flatten().find_map(&mut visit);
        if found.is_some() || namespace.is_empty() {
            return found;
        }

        self.role_bindings
            .all_readable(namespace)
            .into_iter()
            // The lookup is by key prefix, and a `namespace` with a slash would reach into another namespace's keys.
            .filter(|binding| binding.namespace() == namespace)
            .filter(|binding| matching_subject(binding, user).is_some())
            .find_map(|binding| visit(&self.resolve(binding)))
    }

    fn index_cluster_grants(&self) -> ClusterGrants {
        let mut index = ClusterGrants::default();
        for binding in self.cluster_role_bindings.all_readable("") {
            let grant = self.resolve(Arc::clone(&binding));
            for subject in binding.shared()["subjects"].items() {
                let entry = match subject["kind"].text() {
                    "Group" => index.by_group.entry(subject["name"].text().to_owned()),
                    "User" => index.by_user.entry(subject["name"].text().to_owned()),
                    _ => index.by_user.entry(service_account_user(&binding, subject)),
                };
                entry.or_default().push(grant.clone());
            }
        }
        index
    }
}

/// The first of a binding's subjects that applies to `user`.
fn matching_subject<'a>(binding: &'a Entry, user: &User) -> Option<&'a Value> {
    binding.shared()["subjects"].items().iter().find(|subject| {
        let name = subject["name"].text();
        match subject["kind"].text() {
            "User" => user.name == name,
            "Group" => user.is_in(name),
            // Comparing the suffix first spares most subjects the formatting.
            _ => user.name.ends_with(name) && user.name == service_account_user(binding, subject),
        }
    })
}

/// The user name of a subject that is a service account.
fn service_account_user(binding: &Entry, subject: &Value) -> String {
    format!("system:serviceaccount:{}:{}", service_account_namespace(binding, subject), subject["name"].text())
}

fn service_account_namespace<'a>(binding: &'a Entry, subject: &'a Value) -> &'a str {
    subject["namespace"].as_str().unwrap_or(binding.namespace())
}

impl Grant {
    pub fn rules(&self) -> &[Value] {
        match &self.role {
            BoundRole::Found(role) => role.shared()["rules"].items(),
            BoundRole::Missing | BoundRole::Undecodable => &[],
        }
    }

    /// Says why the binding's role cannot be used, if it cannot.
    pub fn problem(&self) -> Option<String> {
        let fault = match self.role {
            BoundRole::Found(_) => return None,
            BoundRole::Missing => "not found",
            BoundRole::Undecodable => "cannot be decoded",
        };
        let role = &self.binding.shared()["roleRef"];
        Some(format!("{}.rbac.authorization.k8s.io {} {fault}", role["kind"].text().to_lowercase(), role["name"]))
    }

    /// Names the binding, its role and the subject that applies to `user`, in the words of kube-apiserver's audit log.
    fn describe(&self, user: &User) -> String {
        let binding = &self.binding;
        let subject = matching_subject(binding, user).unwrap_or(&Value::Null);
        let subject_name = subject["name"].text();
        let subject = match subject["kind"].text() {
            "ServiceAccount" => {
                format!("ServiceAccount \"{subject_name}/{}\"", service_account_namespace(binding, subject))
            }
            kind => format!("{kind} {subject_name:?}"),
        };

        let role = &binding.shared()["roleRef"];
        let role_kind = role["kind"].text();
        let role_name = role["name"].text();
        let name = binding.name();
        match binding.namespace() {
            "" => format!("ClusterRoleBinding {name:?} of {role_kind} {role_name:?} to {subject}"),
            namespace => format!("RoleBinding \"{name}/{namespace}\" of {role_kind} {role_name:?} to {subject}"),
        }
    }
}
