//! Roles and bindings, read from the watch cache. A change is in force as soon as the cache has it.
//!
//! A role or a binding that is unreadable grants nothing.

use std::collections::HashMap;
use std::sync::Arc;

use keelson_model::ValueExt;
use keelson_model::authorization::{Attributes, Decision};
use keelson_model::status::{Result, Status};
use keelson_model::user::User;
use keelson_storage::{CacheView, Catalog, Entry, Resource};
use serde_json::Value;

use crate::authz::rules;

pub const API_VERSION: &str = "rbac.authorization.k8s.io/v1";

pub struct Rbac {
    pub roles: Arc<Resource>,
    pub cluster_roles: Arc<Resource>,
    pub bindings: Arc<Resource>,
    pub cluster_bindings: Arc<Resource>,
    index: CacheView<Index>,
}

/// Cluster role bindings, with their roles, by the users and groups that they name.
#[derive(Default)]
struct Index {
    users: HashMap<String, Vec<Grant>>,
    groups: HashMap<String, Vec<Grant>>,
}

/// A binding that names a user, and its role if that exists.
#[derive(Clone)]
pub struct Grant {
    binding: Arc<Entry>,
    role: Option<Arc<Entry>>,
    role_is_unreadable: bool,
}

impl Rbac {
    pub fn new(catalog: &Catalog) -> Self {
        let [roles, cluster_roles, bindings, cluster_bindings] =
            ["roles", "clusterroles", "rolebindings", "clusterrolebindings"]
                .map(|plural| catalog.resource(API_VERSION, plural).expect("RBAC's kinds are built in"));
        Self { roles, cluster_roles, bindings, cluster_bindings, index: CacheView::default() }
    }

    pub async fn authorize(&self, user: &User, access: &Attributes<'_>) -> Decision {
        for resource in [&self.roles, &self.cluster_roles, &self.bindings, &self.cluster_bindings] {
            resource.catch_up().await;
        }
        let mut problems = Vec::new();
        let allowing = self.visit(user, access.namespace, |grant| {
            problems.extend(grant.problem());
            grant.rules().iter().any(|rule| rules::allows(rule, access)).then(|| grant.describe(user))
        });
        match allowing {
            Some(grant) => Decision::Allow(format!("RBAC: allowed by {grant}")),
            None if problems.is_empty() => Decision::NoOpinion(String::new()),
            None => Decision::NoOpinion(format!("RBAC: {}", problems.join(", "))),
        }
    }

    /// All that a user is given cluster-wide, and in `namespace` unless that is empty.
    pub fn grants(&self, user: &User, namespace: &str) -> Vec<Grant> {
        let mut grants: Vec<Grant> = Vec::new();
        self.visit(user, namespace, |grant| {
            if !grants.iter().any(|known| Arc::ptr_eq(&known.binding, &grant.binding)) {
                grants.push(grant.clone());
            }
            None::<()>
        });
        grants
    }

    /// Waits until the caches have every change so far.
    pub async fn catch_up(&self) -> Result<()> {
        for resource in [&self.roles, &self.cluster_roles, &self.bindings, &self.cluster_bindings] {
            resource.wait_until_fresh().await?;
        }
        Ok::<_, Status>(())
    }

    /// The resource and namespace of the role that a binding refers to.
    pub fn role_of<'a>(&self, binding: &'a Value) -> (&Resource, &'a str) {
        match binding["roleRef"]["kind"].text() {
            "Role" => (&self.roles, binding["metadata"]["namespace"].text()),
            _ => (&self.cluster_roles, ""),
        }
    }

    fn grant(&self, binding: Arc<Entry>) -> Grant {
        let (roles, namespace) = self.role_of(binding.shared());
        let role = roles.cached(namespace, binding.shared()["roleRef"]["name"].text());
        Grant { role_is_unreadable: role.is_err(), role: role.ok().flatten(), binding }
    }

    fn visit<T>(&self, user: &User, namespace: &str, mut visitor: impl FnMut(&Grant) -> Option<T>) -> Option<T> {
        let index = self.index.get(&[&self.cluster_bindings, &self.cluster_roles], |_| Index::new(self));
        let by_group = user.groups.iter().filter_map(|group| index.groups.get(group));
        let found = index.users.get(&user.name).into_iter().chain(by_group).flatten().find_map(&mut visitor);
        if found.is_some() || namespace.is_empty() {
            return found;
        }
        // A name with a slash would reach into the keys of another namespace.
        let local = self
            .bindings
            .all_readable(namespace)
            .into_iter()
            .filter(|binding| binding.namespace() == namespace);
        local
            .filter(|binding| subject_for(binding, user).is_some())
            .find_map(|binding| visitor(&self.grant(binding)))
    }
}

impl Index {
    fn new(rbac: &Rbac) -> Self {
        let mut index = Self::default();
        for binding in rbac.cluster_bindings.all_readable("") {
            let grant = rbac.grant(Arc::clone(&binding));
            for subject in binding.shared()["subjects"].items() {
                let (map, name) = match subject["kind"].text() {
                    "Group" => (&mut index.groups, subject["name"].text().to_owned()),
                    "User" => (&mut index.users, subject["name"].text().to_owned()),
                    _ => (&mut index.users, account_name(&binding, subject)),
                };
                map.entry(name).or_default().push(grant.clone());
            }
        }
        index
    }
}

fn account_name(binding: &Entry, subject: &Value) -> String {
    let namespace = subject["namespace"].as_str().unwrap_or(binding.namespace());
    format!("system:serviceaccount:{namespace}:{}", subject["name"].text())
}

fn subject_for<'a>(binding: &'a Entry, user: &User) -> Option<&'a Value> {
    binding.shared()["subjects"]
        .items()
        .iter()
        .find(|subject| match (subject["kind"].text(), subject["name"].text()) {
            ("User", name) => user.name == name,
            ("Group", name) => user.is_in(name),
            (_, name) => user.name.ends_with(name) && user.name == account_name(binding, subject),
        })
}

impl Grant {
    pub fn rules(&self) -> &[Value] {
        self.role.as_ref().map_or(&[], |role| role.shared()["rules"].items())
    }

    pub fn problem(&self) -> Option<String> {
        let role = self.role.is_none().then(|| &self.binding.shared()["roleRef"])?;
        let fault = if self.role_is_unreadable {
            "cannot be decoded"
        } else {
            "not found"
        };
        Some(format!("{}.rbac.authorization.k8s.io {} {fault}", role["kind"].text().to_lowercase(), role["name"]))
    }

    fn describe(&self, user: &User) -> String {
        let binding = &self.binding;
        let role = &self.binding.shared()["roleRef"];
        let subject = subject_for(binding, user).unwrap_or(&Value::Null);
        let whom = match (subject["kind"].text(), subject["name"].text()) {
            ("ServiceAccount", name) => {
                format!("ServiceAccount \"{name}/{}\"", subject["namespace"].as_str().unwrap_or(binding.namespace()))
            }
            (kind, name) => format!("{kind} {name:?}"),
        };
        let kind = role["kind"].text();
        let name = role["name"].text();
        match binding.namespace() {
            "" => format!("ClusterRoleBinding {:?} of {kind} {name:?} to {whom}", binding.name()),
            namespace => format!("RoleBinding \"{}/{namespace}\" of {kind} {name:?} to {whom}", binding.name()),
        }
    }
}
