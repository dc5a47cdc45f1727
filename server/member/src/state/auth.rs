//! Users and roles, and what they allow.

use std::collections::BTreeMap;

use bytes::Bytes;
use keelson_api::auth::Permission;
use keelson_api::auth::permission::Type;
use keelson_api::pb::request_op::Request;
use keelson_api::{Code, Error, pb};
use keelson_engine::{LeaseId, Span, View};
use prost::Message;

use crate::command::{Caller, Op};
use crate::ranges::Ranges;

/// The user that must exist, and the role that allows everything.
const ROOT: &str = "root";
/// Users and roles do not count against the quota, yet every checkpoint holds them all.
const MAX_SAVED_BYTES: usize = 16 << 20;

#[derive(Clone, PartialEq, prost::Message)]
pub struct SavedAuth {
    #[prost(bool, tag = 1)]
    pub enabled: bool,
    /// How many changes there have been.
    #[prost(uint64, tag = 2)]
    pub changes: u64,
    /// Signs tokens, so that any member can check one. Empty until the first login, and in backups.
    #[prost(bytes = "bytes", tag = 3)]
    pub token_key: Bytes,
    #[prost(btree_map = "string, message", tag = 4)]
    pub users: BTreeMap<String, SavedUser>,
    #[prost(btree_map = "string, message", tag = 5)]
    pub roles: BTreeMap<String, SavedRole>,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct SavedUser {
    /// A bcrypt hash.
    #[prost(string, tag = 1)]
    pub password: String,
    /// Whether only a certificate can name this user.
    #[prost(bool, tag = 2)]
    pub no_password: bool,
    /// In order.
    #[prost(string, repeated, tag = 3)]
    pub roles: Vec<String>,
    /// Never zero, and new with each password, which ends the tokens issued before.
    #[prost(uint64, tag = 4)]
    pub epoch: u64,
}

#[derive(Clone, PartialEq, prost::Message)]
pub struct SavedRole {
    /// In order of key.
    #[prost(message, repeated, tag = 1)]
    pub permissions: Vec<Permission>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

/// All that one user's roles allow.
#[derive(Default)]
struct Grants {
    /// A certificate may name somebody who is not a user.
    is_user: bool,
    read: Ranges,
    write: Ranges,
}

static NO_GRANTS: std::sync::LazyLock<Grants> = std::sync::LazyLock::new(Grants::default);

pub struct Auth {
    saved: SavedAuth,
    grants: BTreeMap<String, Grants>,
}

/// What one caller may do: everything, or what its grants allow.
#[derive(Clone, Copy)]
pub struct Permit<'a>(Option<&'a Grants>);

impl Auth {
    pub(crate) fn new(saved: SavedAuth) -> Self {
        let grants_of = |user: &SavedUser| {
            let mut grants = Grants { is_user: true, ..Grants::default() };
            for permission in
                user.roles.iter().filter_map(|name| saved.roles.get(name)).flat_map(|role| &role.permissions)
            {
                let span = Span::new(&permission.key, &permission.range_end);
                let has = |kind: Type| [kind as i32, Type::Readwrite as i32].contains(&permission.perm_type);
                if has(Type::Read) {
                    grants.read.add(span);
                }
                if has(Type::Write) {
                    grants.write.add(span);
                }
            }
            grants
        };
        Self {
            grants: saved.users.iter().map(|(name, user)| (name.clone(), grants_of(user))).collect(),
            saved,
        }
    }

    pub fn saved(&self) -> &SavedAuth {
        &self.saved
    }

    pub fn permit(&self, caller: &Caller) -> Result<Permit<'_>, Error> {
        if !self.saved.enabled || caller.trusted {
            return Ok(Permit(None));
        }
        if caller.user.is_empty() {
            return Err(Error::UserEmpty);
        }
        let user = self.saved.users.get(&caller.user);
        if caller.epoch != 0 && user.is_none_or(|user| user.epoch != caller.epoch) {
            return Err(Error::InvalidToken);
        }
        let is_root = user.is_some_and(|user| user.roles.iter().any(|role| role == ROOT));
        Ok(Permit((!is_root).then(|| self.grants.get(&caller.user).unwrap_or(&NO_GRANTS))))
    }

    /// The users and roles after a change to them.
    pub(crate) fn changed(&self, op: Op) -> Result<Self, Error> {
        let mut auth = self.saved.clone();
        auth.changes += 1;
        let enabled = auth.enabled;
        let epoch = auth.changes;
        let keep_root = |locks_out: bool| {
            if enabled && locks_out {
                Err(Error::InvalidAuthManagement)
            } else {
                Ok(())
            }
        };
        let grows = matches!(op, Op::AddUser(_) | Op::AddRole(_) | Op::GrantRole(_) | Op::GrantPermission(_));
        match op {
            Op::EnableAuth(enable) if enable == enabled => auth.changes -= 1,
            Op::EnableAuth(true) => {
                let root = auth.users.get(ROOT).ok_or(Error::RootUserMissing)?;
                root.roles.iter().find(|role| *role == ROOT).ok_or(Error::RootRoleMissing)?;
                (auth.enabled, auth.changes) = (true, self.saved.changes);
            }
            Op::EnableAuth(false) => (auth.enabled, auth.token_key) = (false, Bytes::new()),
            Op::OfferTokenKey(key) => {
                auth.changes -= 1;
                if auth.token_key.is_empty() {
                    // Copied, or it would keep its log segment mapped.
                    auth.token_key = Bytes::copy_from_slice(&key);
                }
            }
            Op::AddUser(add) if add.name.is_empty() => return Err(Error::UserEmpty),
            Op::AddUser(add) => {
                let no_password = add.options.is_some_and(|options| options.no_password);
                let user = SavedUser { password: add.hashed_password, no_password, roles: Vec::new(), epoch };
                if auth.users.insert(add.name, user).is_some() {
                    return Err(Error::UserExists);
                }
            }
            Op::SetPassword(change) => {
                let user = auth.users.get_mut(&change.name).ok_or(Error::UserNotFound)?;
                (user.password, user.epoch) = (change.hashed_password, epoch);
            }
            Op::DeleteUser(name) => {
                keep_root(name == ROOT)?;
                auth.users.remove(&name).ok_or(Error::UserNotFound)?;
            }
            Op::GrantRole(grant) => {
                let user = auth.users.get_mut(&grant.user).ok_or(Error::UserNotFound)?;
                if grant.role != ROOT && !auth.roles.contains_key(&grant.role) {
                    return Err(Error::RoleNotFound);
                }
                if let Err(at) = user.roles.binary_search(&grant.role) {
                    user.roles.insert(at, grant.role);
                }
            }
            Op::RevokeRole(revoke) => {
                keep_root(revoke.name == ROOT && revoke.role == ROOT)?;
                let user = auth.users.get_mut(&revoke.name).ok_or(Error::UserNotFound)?;
                user.roles.remove(user.roles.binary_search(&revoke.role).map_err(|_| Error::RoleNotGranted)?);
            }
            Op::AddRole(name) if name.is_empty() => return Err(Error::RoleEmpty),
            Op::AddRole(name) if auth.roles.contains_key(&name) => return Err(Error::RoleExists),
            Op::AddRole(name) => drop(auth.roles.insert(name, SavedRole::default())),
            Op::DeleteRole(name) => {
                keep_root(name == ROOT)?;
                auth.roles.remove(&name).ok_or(Error::RoleNotFound)?;
                auth.users.values_mut().for_each(|user| user.roles.retain(|role| *role != name));
            }
            Op::GrantPermission(grant) => {
                let Permission { perm_type, key, range_end } = grant.perm.ok_or(Error::PermissionNotGiven)?;
                if key.is_empty() || !Span::new(&key, &range_end).contains(&key) {
                    return Err(Error::InvalidAuthManagement);
                }
                let held = &mut auth.roles.get_mut(&grant.name).ok_or(Error::RoleNotFound)?.permissions;
                let at = withdraw(held, &key, &range_end);
                let at = at.unwrap_or_else(|| held.partition_point(|held| held.key <= key));
                let key = Bytes::copy_from_slice(&key);
                let range_end = Bytes::copy_from_slice(&range_end);
                held.insert(at, Permission { perm_type, key, range_end });
            }
            Op::RevokePermission(revoke) => {
                let held = &mut auth.roles.get_mut(&revoke.role).ok_or(Error::RoleNotFound)?.permissions;
                withdraw(held, &revoke.key, &revoke.range_end).ok_or(Error::PermissionNotGranted)?;
            }
            _ => auth.changes -= 1,
        }
        if grows && auth.encoded_len() > MAX_SAVED_BYTES {
            let limit = MAX_SAVED_BYTES >> 20;
            return Err(Error::Other(Code::ResourceExhausted, format!("users and roles may take {limit} MiB in all")));
        }
        Ok(Self::new(auth))
    }
}

/// Removes a range's permission, and says where it was. A role that came from etcd may list one range several times.
fn withdraw(held: &mut Vec<Permission>, key: &[u8], range_end: &[u8]) -> Option<usize> {
    let is_same = |held: &Permission| held.key == key && held.range_end == range_end;
    let at = held.iter().position(is_same);
    held.retain(|held| !is_same(held));
    at
}

impl Permit<'_> {
    pub fn check_root(self) -> Result<(), Error> {
        self.0.map_or(Ok(()), |grants| {
            Err(if grants.is_user {
                Error::PermissionDenied
            } else {
                Error::UserNotFound
            })
        })
    }

    pub fn check_span(self, access: Access, span: Span<'_>) -> Result<(), Error> {
        let allowed = |grants: &Grants| if access == Access::Read { &grants.read } else { &grants.write }.covers(span);
        if self.0.is_none_or(allowed) {
            Ok(())
        } else {
            Err(Error::PermissionDenied)
        }
    }

    /// A lease is as guarded as the keys on it.
    pub fn check_lease(self, access: Access, lease: LeaseId, view: &View) -> Result<(), Error> {
        if self.0.is_none() || lease == LeaseId::NONE {
            return Ok(());
        }
        view.leased_keys(lease).try_for_each(|key| self.check_span(access, Span::One(key)))
    }

    fn change(self, span: Span<'_>, prev_kv: bool) -> Result<(), Error> {
        self.check_span(Access::Write, span)?;
        if prev_kv { self.check_span(Access::Read, span) } else { Ok(()) }
    }

    pub(crate) fn put(self, put: &pb::PutRequest, view: &View) -> Result<(), Error> {
        self.change(Span::One(&put.key), put.prev_kv)?;
        self.check_lease(Access::Write, LeaseId(put.lease), view)
    }

    pub(crate) fn delete(self, delete: &pb::DeleteRangeRequest) -> Result<(), Error> {
        self.change(Span::new(&delete.key, &delete.range_end), delete.prev_kv)
    }

    /// Checks both branches at every depth, since which one runs would itself tell something.
    pub fn check_txn(self, txn: &pb::TxnRequest, view: &View) -> Result<(), Error> {
        if self.0.is_none() {
            return Ok(());
        }
        txn.compare
            .iter()
            .try_for_each(|compare| self.check_span(Access::Read, Span::new(&compare.key, &compare.range_end)))?;
        crate::kv::both_branches(txn).try_for_each(|request| match request {
            Request::RequestRange(range) => self.check_span(Access::Read, Span::new(&range.key, &range.range_end)),
            Request::RequestPut(put) => self.put(put, view),
            Request::RequestDeleteRange(delete) => self.delete(delete),
            Request::RequestTxn(inner) => self.check_txn(inner, view),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn permission(kind: Type, range_end: &'static str) -> Permission {
        Permission { perm_type: kind.into(), key: "a".into(), range_end: range_end.into() }
    }

    #[test]
    fn a_range_that_is_listed_twice_is_replaced_and_revoked_whole() {
        let permissions =
            vec![permission(Type::Write, ""), permission(Type::Read, "c"), permission(Type::Readwrite, "")];
        let auth =
            Auth::new(SavedAuth { roles: [("r".into(), SavedRole { permissions })].into(), ..Default::default() });
        let after = |op| auth.changed(op).unwrap().saved.roles["r"].permissions.clone();
        let grant = pb::AuthRoleGrantPermissionRequest { name: "r".into(), perm: Some(permission(Type::Read, "")) };
        assert_eq!(after(Op::GrantPermission(grant)), [permission(Type::Read, ""), permission(Type::Read, "c")]);
        let revoke = pb::AuthRoleRevokePermissionRequest { role: "r".into(), key: "a".into(), range_end: "".into() };
        assert_eq!(after(Op::RevokePermission(revoke)), [permission(Type::Read, "c")]);
    }

    #[test]
    fn a_name_that_is_no_user_is_told_so_where_root_is_needed() {
        let users = [("user".into(), SavedUser::default())].into();
        let auth = Auth::new(SavedAuth { enabled: true, users, ..Default::default() });
        let permit = |user: &str| auth.permit(&Caller { user: user.into(), ..Caller::default() }).unwrap();
        assert_eq!(permit("user").check_root(), Err(Error::PermissionDenied));
        assert_eq!(permit("stranger").check_root(), Err(Error::UserNotFound));
        assert_eq!(permit("stranger").check_span(Access::Read, Span::One(b"a")), Err(Error::PermissionDenied));
    }

    #[test]
    fn users_and_roles_have_a_size_limit() {
        let half = |letter: &str| Op::AddRole(letter.repeat(MAX_SAVED_BYTES / 2));
        let auth = Auth::new(SavedAuth::default()).changed(half("a")).unwrap();
        assert_eq!(auth.changed(half("b")).err().map(|error| error.code()), Some(Code::ResourceExhausted));
    }
}
