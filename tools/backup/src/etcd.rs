//! Between etcd's records and Keelson's. Members and alarms belong to the cluster that is left behind, and stay there.

use bytes::Bytes;
use keelson_api::{auth, mvcc};
use keelson_engine::{LeaseId, Record, Revision};
use keelson_etcdfile::{self as etcdfile, Auth, Lease, State};
use keelson_member::state::{SavedAuth, SavedLease, SavedRole, SavedState, SavedUser};

pub fn record(etcdfile::Change { main, sub, kv, .. }: etcdfile::Change) -> Result<Record, String> {
    let mvcc::KeyValue { key, value, create_revision, version, lease, .. } = kv;
    let sub_revision = sub.try_into().map_err(|_| format!("the file is damaged: revision {main} has {sub} changes"))?;
    Ok(Record {
        key,
        value,
        mod_revision: Revision(main),
        sub_revision,
        create_revision: Revision(create_revision),
        version,
        lease: LeaseId(lease),
    })
}

pub fn key_value(record: &Record) -> mvcc::KeyValue {
    let Record { key, value, mod_revision, create_revision, version, lease, .. } = record.clone();
    mvcc::KeyValue {
        key,
        value,
        mod_revision: mod_revision.0,
        create_revision: create_revision.0,
        version,
        lease: lease.0,
    }
}

pub fn saved_state(State { leases, auth, .. }: &State) -> Result<SavedState, String> {
    let text = |bytes: &Bytes, what: &str, name: &Bytes| {
        String::from_utf8(bytes.to_vec()).map_err(|_| format!("{what} \"{}\" is not UTF-8", name.escape_ascii()))
    };
    // etcd's count begins at 1. A user's epoch must be one of the changes.
    let changes = auth.revision.saturating_sub(1).max((!auth.users.is_empty()).into());
    let mut saved = SavedAuth { enabled: auth.enabled, changes, ..SavedAuth::default() };
    for auth::User { name, password, roles, options } in &auth.users {
        let mut user = SavedUser {
            password: text(password, "the password hash of the user", name)?,
            no_password: options.is_some_and(|options| options.no_password),
            roles: roles.clone(),
            epoch: changes,
        };
        user.roles.sort();
        saved.users.insert(text(name, "the name of the user", name)?, user);
    }
    for auth::Role { name, key_permission } in &auth.roles {
        let mut permissions = key_permission.clone();
        permissions.sort_by(|a, b| a.key.cmp(&b.key));
        saved.roles.insert(text(name, "the name of the role", name)?, SavedRole { permissions });
    }
    let leases = leases.iter().map(|lease| SavedLease { id: lease.id, ttl: lease.ttl, renewed: 0 }).collect();
    Ok(SavedState { leases, auth: saved, ..SavedState::default() })
}

pub fn state(revision: Revision, compacted: Revision, SavedState { leases, auth, .. }: &SavedState) -> State {
    let user = |(name, user): (&String, &SavedUser)| auth::User {
        name: name.clone().into(),
        password: user.password.clone().into(),
        roles: user.roles.clone(),
        options: Some(auth::UserAddOptions { no_password: user.no_password }),
    };
    let role = |(name, role): (&String, &SavedRole)| auth::Role {
        name: name.clone().into(),
        key_permission: role.permissions.clone(),
    };
    State {
        revision: revision.0,
        compacted: compacted.max(Revision::ZERO).0,
        leases: leases.iter().map(|lease| Lease { id: lease.id, ttl: lease.ttl, remaining_ttl: 0 }).collect(),
        auth: Auth {
            enabled: auth.enabled,
            revision: auth.changes.saturating_add(1),
            users: auth.users.iter().map(user).collect(),
            roles: auth.roles.iter().map(role).collect(),
        },
        ..State::default()
    }
}
