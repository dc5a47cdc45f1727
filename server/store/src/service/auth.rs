//! The Auth service.
//!
//! Passwords are hashed here, before the proposal. So the log never holds a password, and every member stores the same
//! hash. Whether the caller may make a change is decided when the change is applied.

use std::sync::Arc;

use base64::Engine;
use bytes::Bytes;
use keelson_api::{Code, Error, pb};
use keelson_member::state::SavedAuth;
use keelson_member::{Caller, Op, Published};

use super::{Session, Tokens};
use crate::random;

/// bcrypt ignores any bytes after these, so a longer password is refused.
const MAX_PASSWORD_BYTES: usize = 72;
const TOKEN_KEY_BYTES: usize = 32;

impl Session {
    pub(super) async fn auth_enable(&self, request: pb::AuthEnableRequest) -> Result<pb::AuthEnableResponse, Error> {
        self.check_size(&request)?;
        let header = self.change_auth(Op::EnableAuth(true)).await?;
        Ok(pb::AuthEnableResponse { header })
    }

    pub(super) async fn auth_disable(&self, request: pb::AuthDisableRequest) -> Result<pb::AuthDisableResponse, Error> {
        self.check_size(&request)?;
        let header = self.change_auth(Op::EnableAuth(false)).await?;
        Ok(pb::AuthDisableResponse { header })
    }

    pub(super) async fn user_delete(
        &self,
        request: pb::AuthUserDeleteRequest,
    ) -> Result<pb::AuthUserDeleteResponse, Error> {
        self.check_size(&request)?;
        let header = self.change_auth(Op::DeleteUser(request.name)).await?;
        Ok(pb::AuthUserDeleteResponse { header })
    }

    pub(super) async fn user_grant_role(
        &self,
        request: pb::AuthUserGrantRoleRequest,
    ) -> Result<pb::AuthUserGrantRoleResponse, Error> {
        self.check_size(&request)?;
        let header = self.change_auth(Op::GrantRole(request)).await?;
        Ok(pb::AuthUserGrantRoleResponse { header })
    }

    pub(super) async fn user_revoke_role(
        &self,
        request: pb::AuthUserRevokeRoleRequest,
    ) -> Result<pb::AuthUserRevokeRoleResponse, Error> {
        self.check_size(&request)?;
        let header = self.change_auth(Op::RevokeRole(request)).await?;
        Ok(pb::AuthUserRevokeRoleResponse { header })
    }

    pub(super) async fn role_add(&self, request: pb::AuthRoleAddRequest) -> Result<pb::AuthRoleAddResponse, Error> {
        self.check_size(&request)?;
        let header = self.change_auth(Op::AddRole(request.name)).await?;
        Ok(pb::AuthRoleAddResponse { header })
    }

    pub(super) async fn role_delete(
        &self,
        request: pb::AuthRoleDeleteRequest,
    ) -> Result<pb::AuthRoleDeleteResponse, Error> {
        self.check_size(&request)?;
        let header = self.change_auth(Op::DeleteRole(request.role)).await?;
        Ok(pb::AuthRoleDeleteResponse { header })
    }

    pub(super) async fn role_grant_permission(
        &self,
        request: pb::AuthRoleGrantPermissionRequest,
    ) -> Result<pb::AuthRoleGrantPermissionResponse, Error> {
        self.check_size(&request)?;
        let header = self.change_auth(Op::GrantPermission(request)).await?;
        Ok(pb::AuthRoleGrantPermissionResponse { header })
    }

    pub(super) async fn role_revoke_permission(
        &self,
        request: pb::AuthRoleRevokePermissionRequest,
    ) -> Result<pb::AuthRoleRevokePermissionResponse, Error> {
        self.check_size(&request)?;
        let header = self.change_auth(Op::RevokePermission(request)).await?;
        Ok(pb::AuthRoleRevokePermissionResponse { header })
    }

    pub(super) async fn user_add(&self, request: pb::AuthUserAddRequest) -> Result<pb::AuthUserAddResponse, Error> {
        self.check_size(&request)?;
        let pb::AuthUserAddRequest { name, password, options, hashed_password } = request;
        let has_password = options.is_none_or(|options| !options.no_password);
        let hashed_password = if has_password {
            self.password_hash(password, hashed_password).await?
        } else {
            String::new()
        };
        let user = pb::AuthUserAddRequest { name, password: String::new(), options, hashed_password };
        let header = self.change_auth(Op::AddUser(user)).await?;
        Ok(pb::AuthUserAddResponse { header })
    }

    pub(super) async fn user_change_password(
        &self,
        request: pb::AuthUserChangePasswordRequest,
    ) -> Result<pb::AuthUserChangePasswordResponse, Error> {
        self.check_size(&request)?;
        // As in etcd, an empty password leaves a hash that no password matches, not even the empty one.
        let hashed_password = if request.password.is_empty() && request.hashed_password.is_empty() {
            String::new()
        } else {
            self.password_hash(request.password, request.hashed_password).await?
        };
        let change = pb::AuthUserChangePasswordRequest { name: request.name, password: String::new(), hashed_password };
        let header = self.change_auth(Op::SetPassword(change)).await?;
        Ok(pb::AuthUserChangePasswordResponse { header })
    }

    /// Applies a change of users or roles, and returns the header for its response.
    async fn change_auth(&self, op: Op) -> Result<Option<pb::ResponseHeader>, Error> {
        self.write(op).await?;
        Ok(self.shared.current_header())
    }

    /// The bcrypt hash to store. A client sends either a password, or its hash in base64.
    async fn password_hash(&self, password: String, encoded_hash: String) -> Result<String, Error> {
        // Hashing is costly, so the caller is checked before it, and not only when the change is applied.
        self.require_root().await?;
        let invalid = |problem: &str| Error::Other(Code::Unknown, problem.into());
        if password.is_empty() && !encoded_hash.is_empty() {
            return decode_hash(&encoded_hash).ok_or_else(|| invalid("hashedPassword must be a bcrypt hash in base64"));
        }
        if password.len() > MAX_PASSWORD_BYTES {
            return Err(invalid("a password has at most 72 bytes"));
        }
        let cost = self.shared.settings.bcrypt_cost;
        let hashed = self.shared.tokens.run_bcrypt(move || bcrypt::hash(password, cost)).await?;
        hashed.map_err(|error| invalid(&error.to_string()))
    }

    /// Exchanges a user's name and password for a token.
    pub(super) async fn authenticate(
        &self,
        request: pb::AuthenticateRequest,
    ) -> Result<pb::AuthenticateResponse, Error> {
        let state = self.shared.linearizable_state().await?;
        let auth = state.auth.saved();
        if !auth.enabled {
            return Err(Error::AuthNotEnabled);
        }
        let user = auth.users.get(&request.name).ok_or(Error::AuthFailed)?;
        if user.no_password {
            return Err(Error::Other(Code::Unknown, "authentication failed: this user has no password".into()));
        }

        let hash = user.password.clone();
        let verify = move || bcrypt::verify(request.password, &hash).unwrap_or(false);
        if !self.shared.tokens.run_bcrypt(verify).await? {
            return Err(Error::AuthFailed);
        }

        // The cluster's first login makes the key that signs tokens. If several members offer one, the first wins.
        if auth.token_key.is_empty() {
            let key = Bytes::copy_from_slice(&random::bytes::<TOKEN_KEY_BYTES>());
            self.shared.write(Caller::trusted(), Op::OfferTokenKey(key)).await?;
        }
        // The token has the epoch of the password that was checked, so it is void if that has changed meanwhile.
        let token = Tokens::issue(&request.name, user.epoch, &self.shared.state().auth.saved().token_key);
        Ok(pb::AuthenticateResponse { header: self.shared.current_header(), token })
    }

    /// A linearizable state from which to read users and roles. The caller must be root, unless `is_own_entry` finds
    /// that it asks only about itself.
    async fn state_for_root_or(
        &self,
        is_own_entry: impl FnOnce(&Caller, &SavedAuth) -> bool,
    ) -> Result<Arc<Published>, Error> {
        let state = self.shared.linearizable_state().await?;
        let caller = self.caller(&state)?;
        let permit = state.auth.permit(&caller)?;
        if !is_own_entry(&caller, state.auth.saved()) {
            permit.check_root()?;
        }
        Ok(state)
    }

    async fn state_for_root(&self) -> Result<Arc<Published>, Error> {
        self.state_for_root_or(|_, _| false).await
    }

    pub(super) async fn auth_status(&self, _: pb::AuthStatusRequest) -> Result<pb::AuthStatusResponse, Error> {
        let state = self.state_for_root().await?;
        let enabled = state.auth.saved().enabled;
        let auth_revision = state.auth.saved().changes + 1;
        Ok(pb::AuthStatusResponse { header: self.shared.current_header(), enabled, auth_revision })
    }

    pub(super) async fn user_get(&self, request: pb::AuthUserGetRequest) -> Result<pb::AuthUserGetResponse, Error> {
        let state = self.state_for_root_or(|caller, _| caller.user == request.name).await?;
        let roles = state.auth.saved().users.get(&request.name).ok_or(Error::UserNotFound)?.roles.clone();
        Ok(pb::AuthUserGetResponse { header: self.shared.current_header(), roles })
    }

    pub(super) async fn user_list(&self, _: pb::AuthUserListRequest) -> Result<pb::AuthUserListResponse, Error> {
        let users = self.state_for_root().await?.auth.saved().users.keys().cloned().collect();
        Ok(pb::AuthUserListResponse { header: self.shared.current_header(), users })
    }

    pub(super) async fn role_get(&self, request: pb::AuthRoleGetRequest) -> Result<pb::AuthRoleGetResponse, Error> {
        let has_role = |caller: &Caller, auth: &SavedAuth| {
            auth.users.get(&caller.user).is_some_and(|user| user.roles.contains(&request.role))
        };
        let state = self.state_for_root_or(has_role).await?;
        let perm = state.auth.saved().roles.get(&request.role).ok_or(Error::RoleNotFound)?.permissions.clone();
        Ok(pb::AuthRoleGetResponse { header: self.shared.current_header(), perm })
    }

    pub(super) async fn role_list(&self, _: pb::AuthRoleListRequest) -> Result<pb::AuthRoleListResponse, Error> {
        let roles = self.state_for_root().await?.auth.saved().roles.keys().cloned().collect();
        Ok(pb::AuthRoleListResponse { header: self.shared.current_header(), roles })
    }
}

fn decode_hash(encoded: &str) -> Option<String> {
    let bytes = base64::engine::general_purpose::STANDARD.decode(encoded).ok()?;
    let hash = String::from_utf8(bytes).ok()?;
    hash.parse::<bcrypt::HashParts>().ok()?;
    Some(hash)
}
