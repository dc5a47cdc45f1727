//! Users and roles, and the rules for changing them.
//!
//! Passwords are hashed and tokens are checked before a request gets here. What a user may do with keys is in
//! [`super::permit`].

use std::collections::BTreeMap;

use bytes::Bytes;
use keelson_api::auth::Permission;
use keelson_api::{Code, Error, pb};
use keelson_engine::Span;
use prost::Message;

use super::permit::{Grants, Permit, Scope};
use crate::command::{Caller, Op};
use crate::ranges;

/// The name of the user that must exist while authentication is on, and of the role that allows everything.
const ROOT: &str = "root";
/// Users and roles have a limit of their own, because they do not count against the quota and every checkpoint holds
/// them all.
const MAX_SAVED_BYTES: usize = 16 << 20;

/// The users and roles, with what each user may do worked out in advance. A change makes a new `Auth`.
pub struct Auth {
    saved: SavedAuth,
    /// Has an entry for exactly the users of `saved`.
    grants: BTreeMap<String, Grants>,
}

/// The users and roles as a checkpoint holds them.
#[derive(Clone, PartialEq, Message)]
pub struct SavedAuth {
    /// Whether clients must authenticate.
    #[prost(bool, tag = 1)]
    pub enabled: bool,
    /// How many changes there have been. etcd's auth revision is one more than this.
    #[prost(uint64, tag = 2)]
    pub changes: u64,
    /// The key that signs tokens. It is replicated so that any member can check a token. It is empty until the first
    /// login, and in backups.
    #[prost(bytes = "bytes", tag = 3)]
    pub token_key: Bytes,
    /// The users, by name.
    #[prost(btree_map = "string, message", tag = 4)]
    pub users: BTreeMap<String, SavedUser>,
    /// The roles, by name. The root role need not be among them.
    #[prost(btree_map = "string, message", tag = 5)]
    pub roles: BTreeMap<String, SavedRole>,
}

/// One user's credentials and roles.
#[derive(Clone, PartialEq, Message)]
pub struct SavedUser {
    /// The bcrypt hash of the password.
    #[prost(string, tag = 1)]
    pub password: String,
    /// Whether the user can authenticate only with a certificate.
    #[prost(bool, tag = 2)]
    pub no_password: bool,
    /// The names of the user's roles, sorted.
    #[prost(string, repeated, tag = 3)]
    pub roles: Vec<String>,
    /// The value of [`SavedAuth::changes`] when the password was set, which is never zero. A token is valid only in the
    /// epoch in which it was issued.
    #[prost(uint64, tag = 4)]
    pub epoch: u64,
}

/// What one role allows.
#[derive(Clone, PartialEq, Message)]
pub struct SavedRole {
    /// Sorted by key. A role that was imported from etcd may list one range several times.
    #[prost(message, repeated, tag = 1)]
    pub permissions: Vec<Permission>,
}

impl Auth {
    pub(crate) fn new(saved: SavedAuth) -> Self {
        let grants = saved.users.iter().map(|(name, user)| (name.clone(), saved.grants_of(user))).collect();
        Self { saved, grants }
    }

    /// The users and roles themselves.
    pub fn saved(&self) -> &SavedAuth {
        &self.saved
    }

    /// Finds what a caller may do. Fails if the caller is anonymous, or if its token is no longer valid.
    pub fn permit(&self, caller: &Caller) -> Result<Permit<'_>, Error> {
        if !self.saved.enabled || caller.trusted {
            return Ok(Permit(Scope::Everything));
        }
        if caller.user.is_empty() {
            return Err(Error::UserEmpty);
        }
        let user = self.saved.users.get(&caller.user);
        let has_token = caller.epoch != 0;
        if has_token && user.is_none_or(|user| user.epoch != caller.epoch) {
            return Err(Error::InvalidToken);
        }
        if user.is_some_and(SavedUser::has_root_role) {
            return Ok(Permit(Scope::Everything));
        }
        Ok(Permit(self.grants.get(&caller.user).map_or(Scope::UnknownUser, Scope::Granted)))
    }

    /// The users and roles after a change to them. Any other operation leaves them as they are.
    pub(crate) fn after_change(&self, op: Op) -> Result<Self, Error> {
        let may_grow = matches!(op, Op::AddUser(_) | Op::AddRole(_) | Op::GrantRole(_) | Op::GrantPermission(_));
        let mut saved = self.saved.clone();
        saved.apply(op)?;
        if may_grow && saved.encoded_len() > MAX_SAVED_BYTES {
            let limit = MAX_SAVED_BYTES >> 20;
            return Err(Error::Other(Code::ResourceExhausted, format!("users and roles may take {limit} MiB in all")));
        }
        Ok(Self::new(saved))
    }
}

impl SavedAuth {
    fn grants_of(&self, user: &SavedUser) -> Grants {
        let mut grants = Grants::default();
        for role in user.roles.iter().filter_map(|name| self.roles.get(name)) {
            for permission in &role.permissions {
                grants.add(permission);
            }
        }
        grants
    }

    /// After an error the state may be changed in part, and must be discarded.
    fn apply(&mut self, op: Op) -> Result<(), Error> {
        let change_number = self.changes + 1;
        match op {
            // These do not count as changes.
            Op::EnableAuth(enable) if enable == self.enabled => return Ok(()),
            Op::EnableAuth(true) => return self.enable(),
            Op::OfferTokenKey(key) => {
                self.offer_token_key(&key);
                return Ok(());
            }

            Op::EnableAuth(false) => self.disable(),
            Op::AddUser(request) => self.add_user(request, change_number)?,
            Op::SetPassword(request) => self.set_password(request, change_number)?,
            Op::DeleteUser(name) => self.delete_user(&name)?,
            Op::GrantRole(request) => self.grant_role(request)?,
            Op::RevokeRole(request) => self.revoke_role(request)?,
            Op::AddRole(name) => self.add_role(name)?,
            Op::DeleteRole(name) => self.delete_role(&name)?,
            Op::GrantPermission(request) => self.grant_permission(request)?,
            Op::RevokePermission(request) => self.revoke_permission(request)?,
            _ => return Ok(()),
        }
        self.changes = change_number;
        Ok(())
    }

    fn enable(&mut self) -> Result<(), Error> {
        let root = self.users.get(ROOT).ok_or(Error::RootUserMissing)?;
        if !root.has_root_role() {
            return Err(Error::RootRoleMissing);
        }
        self.enabled = true;
        Ok(())
    }

    /// Forgetting the key ends every token, even if authentication is turned on again.
    fn disable(&mut self) {
        self.enabled = false;
        self.token_key = Bytes::new();
    }

    fn offer_token_key(&mut self, key: &[u8]) {
        if self.token_key.is_empty() {
            // The key is copied, because sharing the entry's bytes would keep its log segment mapped.
            self.token_key = Bytes::copy_from_slice(key);
        }
    }

    fn add_user(&mut self, request: pb::AuthUserAddRequest, epoch: u64) -> Result<(), Error> {
        if request.name.is_empty() {
            return Err(Error::UserEmpty);
        }
        if self.users.contains_key(&request.name) {
            return Err(Error::UserExists);
        }
        let no_password = request.options.is_some_and(|options| options.no_password);
        let user = SavedUser { password: request.hashed_password, no_password, roles: Vec::new(), epoch };
        self.users.insert(request.name, user);
        Ok(())
    }

    fn set_password(&mut self, request: pb::AuthUserChangePasswordRequest, epoch: u64) -> Result<(), Error> {
        let user = self.users.get_mut(&request.name).ok_or(Error::UserNotFound)?;
        user.password = request.hashed_password;
        user.epoch = epoch;
        Ok(())
    }

    fn delete_user(&mut self, name: &str) -> Result<(), Error> {
        if self.is_needed_by_root(name) {
            return Err(Error::InvalidAuthManagement);
        }
        self.users.remove(name).ok_or(Error::UserNotFound)?;
        Ok(())
    }

    fn grant_role(&mut self, request: pb::AuthUserGrantRoleRequest) -> Result<(), Error> {
        let user = self.users.get_mut(&request.user).ok_or(Error::UserNotFound)?;
        if request.role != ROOT && !self.roles.contains_key(&request.role) {
            return Err(Error::RoleNotFound);
        }
        if let Err(position) = user.roles.binary_search(&request.role) {
            user.roles.insert(position, request.role);
        }
        Ok(())
    }

    fn revoke_role(&mut self, request: pb::AuthUserRevokeRoleRequest) -> Result<(), Error> {
        if self.is_needed_by_root(&request.name) && self.is_needed_by_root(&request.role) {
            return Err(Error::InvalidAuthManagement);
        }
        let user = self.users.get_mut(&request.name).ok_or(Error::UserNotFound)?;
        let position = user.roles.binary_search(&request.role).map_err(|_| Error::RoleNotGranted)?;
        user.roles.remove(position);
        Ok(())
    }

    fn add_role(&mut self, name: String) -> Result<(), Error> {
        if name.is_empty() {
            return Err(Error::RoleEmpty);
        }
        if self.roles.contains_key(&name) {
            return Err(Error::RoleExists);
        }
        self.roles.insert(name, SavedRole::default());
        Ok(())
    }

    fn delete_role(&mut self, name: &str) -> Result<(), Error> {
        if self.is_needed_by_root(name) {
            return Err(Error::InvalidAuthManagement);
        }
        self.roles.remove(name).ok_or(Error::RoleNotFound)?;
        for user in self.users.values_mut() {
            user.roles.retain(|role| role != name);
        }
        Ok(())
    }

    /// A permission on a range that the role has already takes the place of the old one.
    fn grant_permission(&mut self, request: pb::AuthRoleGrantPermissionRequest) -> Result<(), Error> {
        let Permission { perm_type, key, range_end } = request.perm.ok_or(Error::PermissionNotGiven)?;
        if key.is_empty() || ranges::is_empty(Span::new(&key, &range_end)) {
            return Err(Error::InvalidAuthManagement);
        }
        let role = self.roles.get_mut(&request.name).ok_or(Error::RoleNotFound)?;
        let position = match role.remove_permission(&key, &range_end) {
            Some(old_position) => old_position,
            None => role.permissions.partition_point(|permission| permission.key <= key),
        };
        // The keys are copied, because sharing the entry's bytes would keep its log segment mapped.
        let key = Bytes::copy_from_slice(&key);
        let range_end = Bytes::copy_from_slice(&range_end);
        role.permissions.insert(position, Permission { perm_type, key, range_end });
        Ok(())
    }

    fn revoke_permission(&mut self, request: pb::AuthRoleRevokePermissionRequest) -> Result<(), Error> {
        let role = self.roles.get_mut(&request.role).ok_or(Error::RoleNotFound)?;
        role.remove_permission(&request.key, &request.range_end).ok_or(Error::PermissionNotGranted)?;
        Ok(())
    }

    /// Whether this is the name of the root user and role while authentication is on. Without either of them nobody
    /// could manage the cluster.
    fn is_needed_by_root(&self, name: &str) -> bool {
        self.enabled && name == ROOT
    }
}

impl SavedUser {
    fn has_root_role(&self) -> bool {
        self.roles.iter().any(|role| role == ROOT)
    }
}

impl SavedRole {
    /// Removes every permission on exactly this range. Returns the position of the first, if there was one.
    fn remove_permission(&mut self, key: &[u8], range_end: &[u8]) -> Option<usize> {
        let is_on_range = |permission: &Permission| permission.key == key && permission.range_end == range_end;
        let position = self.permissions.iter().position(is_on_range)?;
        self.permissions.retain(|permission| !is_on_range(permission));
        Some(position)
    }
}

#[cfg(test)]
mod tests {
    use keelson_api::auth::permission::Type;

    use super::*;
    use crate::state::Access;

    fn permission(kind: Type, range_end: &'static str) -> Permission {
        Permission { perm_type: kind.into(), key: "a".into(), range_end: range_end.into() }
    }

    #[test]
    fn a_range_that_is_listed_twice_is_replaced_and_revoked_whole() {
        let permissions =
            vec![permission(Type::Write, ""), permission(Type::Read, "c"), permission(Type::Readwrite, "")];
        let roles = [("r".into(), SavedRole { permissions })].into();
        let auth = Auth::new(SavedAuth { roles, ..Default::default() });
        let permissions_after = |op| auth.after_change(op).unwrap().saved.roles["r"].permissions.clone();

        let grant = pb::AuthRoleGrantPermissionRequest { name: "r".into(), perm: Some(permission(Type::Read, "")) };
        let expected = [permission(Type::Read, ""), permission(Type::Read, "c")];
        assert_eq!(permissions_after(Op::GrantPermission(grant)), expected);

        let revoke = pb::AuthRoleRevokePermissionRequest { role: "r".into(), key: "a".into(), range_end: "".into() };
        assert_eq!(permissions_after(Op::RevokePermission(revoke)), [permission(Type::Read, "c")]);
    }

    #[test]
    fn an_unknown_user_is_reported_as_such_only_where_root_is_needed() {
        let users = [("user".into(), SavedUser::default())].into();
        let auth = Auth::new(SavedAuth { enabled: true, users, ..Default::default() });
        let permit = |user: &str| auth.permit(&Caller { user: user.into(), ..Caller::default() }).unwrap();
        assert_eq!(permit("user").check_root(), Err(Error::PermissionDenied));
        assert_eq!(permit("stranger").check_root(), Err(Error::UserNotFound));
        assert_eq!(permit("stranger").check_span(Access::Read, Span::One(b"a")), Err(Error::PermissionDenied));
    }

    #[test]
    fn users_and_roles_have_a_size_limit() {
        let add_half_the_limit = |letter: &str| Op::AddRole(letter.repeat(MAX_SAVED_BYTES / 2));
        let auth = Auth::new(SavedAuth::default()).after_change(add_half_the_limit("a")).unwrap();
        let error = auth.after_change(add_half_the_limit("b")).err();
        assert_eq!(error.map(|error| error.code()), Some(Code::ResourceExhausted));
    }
}
