//! Converts between etcd's records and Keelson's.
//!
//! Members and alarms are not converted in either direction, because they belong to the cluster that is left behind.

use bytes::Bytes;
use keelson_api::{auth, mvcc};
use keelson_engine::{LeaseId, Record, Revision};
use keelson_etcdfile::{self as etcdfile, Change};
use keelson_member::state::{SavedAuth, SavedLease, SavedRole, SavedState, SavedUser};
use keelson_raft::Index;

use crate::Cause;

pub(crate) fn import_change(Change { main, sub, kv, .. }: Change) -> Result<Record, Cause> {
    Ok(Record {
        key: kv.key,
        value: kv.value,
        mod_revision: Revision(main),
        sub_revision: sub.try_into().map_err(|_| Cause::SubRevisionTooLarge { main, sub })?,
        create_revision: Revision(kv.create_revision),
        version: kv.version,
        lease: LeaseId(kv.lease),
    })
}

/// etcd's file has 0 for a store that has never been compacted.
pub(crate) fn import_compacted(compacted: i64) -> Revision {
    if compacted > 0 {
        Revision(compacted)
    } else {
        Revision::NEVER_COMPACTED
    }
}

/// Converts the leases and the users. Every lease gets its whole TTL again.
pub(crate) fn import_state(state: &etcdfile::State) -> Result<SavedState, Cause> {
    let leases = state
        .leases
        .iter()
        .map(|lease| SavedLease::new(LeaseId(lease.id), lease.ttl, Index::ZERO))
        .collect();
    Ok(SavedState { leases, auth: import_auth(&state.auth)?, ..SavedState::default() })
}

fn import_auth(auth: &etcdfile::Auth) -> Result<SavedAuth, Cause> {
    // etcd's auth revision begins at 1, and Keelson's count of changes at 0.
    let mut changes = auth.revision.saturating_sub(1);
    // A user's epoch is the number of some change, so a store with users must have had one.
    if !auth.users.is_empty() {
        changes = changes.max(1);
    }

    let mut saved = SavedAuth { enabled: auth.enabled, changes, ..SavedAuth::default() };
    for auth::User { name, password, roles, options } in &auth.users {
        let mut user = SavedUser {
            password: to_text(password, "the password hash of the user", name)?,
            no_password: options.is_some_and(|options| options.no_password),
            roles: roles.clone(),
            epoch: changes,
        };
        user.roles.sort();
        saved.users.insert(to_text(name, "the name of the user", name)?, user);
    }
    for auth::Role { name, key_permission } in &auth.roles {
        let mut permissions = key_permission.clone();
        permissions.sort_by(|left, right| left.key.cmp(&right.key));
        saved.roles.insert(to_text(name, "the name of the role", name)?, SavedRole { permissions });
    }
    Ok(saved)
}

/// `what` and `owner` say which field of which user or role this is, for the error.
fn to_text(field: &Bytes, what: &'static str, owner: &Bytes) -> Result<String, Cause> {
    String::from_utf8(field.to_vec()).map_err(|_| Cause::NotUtf8 { what, name: owner.clone() })
}

pub(crate) fn export_key_value(record: &Record) -> mvcc::KeyValue {
    mvcc::KeyValue {
        key: record.key.clone(),
        value: record.value.clone(),
        mod_revision: record.mod_revision.0,
        create_revision: record.create_revision.0,
        version: record.version,
        lease: record.lease.0,
    }
}

pub(crate) fn export_state(revision: Revision, compacted: Revision, state: &SavedState) -> etcdfile::State {
    let leases = state
        .leases
        .iter()
        .map(|lease| etcdfile::Lease { id: lease.id, ttl: lease.ttl, remaining_ttl: 0 });
    etcdfile::State {
        revision: revision.0,
        compacted: compacted.max(Revision::ZERO).0,
        leases: leases.collect(),
        auth: export_auth(&state.auth),
        ..etcdfile::State::default()
    }
}

fn export_auth(saved: &SavedAuth) -> etcdfile::Auth {
    let users = saved.users.iter().map(|(name, user)| auth::User {
        name: name.clone().into(),
        password: user.password.clone().into(),
        roles: user.roles.clone(),
        options: Some(auth::UserAddOptions { no_password: user.no_password }),
    });
    let roles = saved
        .roles
        .iter()
        .map(|(name, role)| auth::Role { name: name.clone().into(), key_permission: role.permissions.clone() });
    etcdfile::Auth {
        enabled: saved.enabled,
        revision: saved.changes.saturating_add(1),
        users: users.collect(),
        roles: roles.collect(),
    }
}
