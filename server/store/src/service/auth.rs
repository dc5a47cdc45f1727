//! The Auth service. Passwords are hashed here, so that the log never holds one and every member stores the same hash.

use std::sync::Arc;

use base64::Engine;
use bytes::Bytes;
use keelson_api::{Code, Error, pb};
use keelson_member::state::SavedAuth;
use keelson_member::{Caller, Op, Published};

use super::{Session, Tokens};

/// bcrypt ignores the rest.
const MAX_PASSWORD_BYTES: usize = 72;

/// Handlers that only turn their request into a change.
macro_rules! changes {
    ($($name:ident($request:ident: $type:ident) -> $response:ident = $op:expr;)*) => {$(
        pub(super) async fn $name(&self, $request: pb::$type) -> Result<pb::$response, Error> {
            self.check_size(&$request)?;
            self.write($op).await?;
            Ok(pb::$response { header: self.shared.current_header() })
        }
    )*};
}

impl Session {
    changes! {
        auth_enable(request: AuthEnableRequest) -> AuthEnableResponse = Op::EnableAuth(true);
        auth_disable(request: AuthDisableRequest) -> AuthDisableResponse = Op::EnableAuth(false);
        user_delete(request: AuthUserDeleteRequest) -> AuthUserDeleteResponse = Op::DeleteUser(request.name);
        user_grant_role(request: AuthUserGrantRoleRequest) -> AuthUserGrantRoleResponse = Op::GrantRole(request);
        user_revoke_role(request: AuthUserRevokeRoleRequest) -> AuthUserRevokeRoleResponse = Op::RevokeRole(request);
        role_add(request: AuthRoleAddRequest) -> AuthRoleAddResponse = Op::AddRole(request.name);
        role_delete(request: AuthRoleDeleteRequest) -> AuthRoleDeleteResponse = Op::DeleteRole(request.role);
        role_grant_permission(request: AuthRoleGrantPermissionRequest) -> AuthRoleGrantPermissionResponse
            = Op::GrantPermission(request);
        role_revoke_permission(request: AuthRoleRevokePermissionRequest) -> AuthRoleRevokePermissionResponse
            = Op::RevokePermission(request);
    }

    pub(super) async fn user_add(&self, request: pb::AuthUserAddRequest) -> Result<pb::AuthUserAddResponse, Error> {
        self.check_size(&request)?;
        let pb::AuthUserAddRequest { name, password, options, hashed_password } = request;
        let needs_one = options.is_none_or(|options| !options.no_password);
        let hashed_password = if needs_one {
            self.password_hash(password, hashed_password).await?
        } else {
            String::new()
        };
        self.write(Op::AddUser(pb::AuthUserAddRequest { name, password: String::new(), options, hashed_password }))
            .await?;
        Ok(pb::AuthUserAddResponse { header: self.shared.current_header() })
    }

    pub(super) async fn user_change_password(
        &self,
        request: pb::AuthUserChangePasswordRequest,
    ) -> Result<pb::AuthUserChangePasswordResponse, Error> {
        self.check_size(&request)?;
        // As in etcd, a change to nothing leaves a hash that no password matches, not even the empty one.
        let hashed_password = if request.password.is_empty() && request.hashed_password.is_empty() {
            String::new()
        } else {
            self.password_hash(request.password, request.hashed_password).await?
        };
        let change = pb::AuthUserChangePasswordRequest { name: request.name, password: String::new(), hashed_password };
        self.write(Op::SetPassword(change)).await?;
        Ok(pb::AuthUserChangePasswordResponse { header: self.shared.current_header() })
    }

    /// A client sends a password, or else its hash in base64.
    async fn password_hash(&self, password: String, given: String) -> Result<String, Error> {
        self.authorize(|permit| permit.check_root()).await?;
        let invalid = |problem: &str| Error::Other(Code::Unknown, problem.into());
        if password.is_empty() && !given.is_empty() {
            let decoded = base64::engine::general_purpose::STANDARD.decode(given).ok();
            return decoded
                .and_then(|hash| String::from_utf8(hash).ok())
                .filter(|hash| hash.parse::<bcrypt::HashParts>().is_ok())
                .ok_or_else(|| invalid("hashedPassword must be a bcrypt hash in base64"));
        }
        if password.len() > MAX_PASSWORD_BYTES {
            return Err(invalid("a password has at most 72 bytes"));
        }
        let cost = self.shared.settings.bcrypt_cost;
        self.shared
            .tokens
            .hash(move || bcrypt::hash(password, cost))
            .await?
            .map_err(|error| invalid(&error.to_string()))
    }

    pub(super) async fn authenticate(
        &self,
        request: pb::AuthenticateRequest,
    ) -> Result<pb::AuthenticateResponse, Error> {
        let state = self.shared.linearizable().await?;
        let auth = state.auth.saved();
        if !auth.enabled {
            return Err(Error::AuthNotEnabled);
        }
        let user = auth.users.get(&request.name).ok_or(Error::AuthFailed)?;
        if user.no_password {
            return Err(Error::Other(Code::Unknown, "authentication failed: this user has no password".into()));
        }
        let hash = user.password.clone();
        if !self
            .shared
            .tokens
            .hash(move || bcrypt::verify(request.password, &hash).unwrap_or(false))
            .await?
        {
            return Err(Error::AuthFailed);
        }
        if auth.token_key.is_empty() {
            let key = Bytes::copy_from_slice(&crate::random_bytes::<32>());
            self.shared.write(Caller::trusted(), Op::OfferTokenKey(key)).await?;
        }
        // With the epoch that was checked: if the password has changed meanwhile, the token is dead already.
        let token = Tokens::issue(&request.name, user.epoch, &self.shared.state().auth.saved().token_key);
        Ok(pb::AuthenticateResponse { header: self.shared.current_header(), token })
    }

    /// The current users and roles, for root, or for a caller whose `own` entry is asked for.
    async fn accounts(&self, own: impl FnOnce(&Caller, &SavedAuth) -> bool) -> Result<Arc<Published>, Error> {
        let state = self.shared.linearizable().await?;
        let caller = self.caller(&state)?;
        let permit = state.auth.permit(&caller)?;
        if !own(&caller, state.auth.saved()) {
            permit.check_root()?;
        }
        Ok(state)
    }

    pub(super) async fn auth_status(&self, _: pb::AuthStatusRequest) -> Result<pb::AuthStatusResponse, Error> {
        let state = self.accounts(|_, _| false).await?;
        let enabled = state.auth.saved().enabled;
        let auth_revision = state.auth.saved().changes + 1;
        Ok(pb::AuthStatusResponse { header: self.shared.current_header(), enabled, auth_revision })
    }

    pub(super) async fn user_get(&self, request: pb::AuthUserGetRequest) -> Result<pb::AuthUserGetResponse, Error> {
        let state = self.accounts(|caller, _| caller.user == request.name).await?;
        let roles = state.auth.saved().users.get(&request.name).ok_or(Error::UserNotFound)?.roles.clone();
        Ok(pb::AuthUserGetResponse { header: self.shared.current_header(), roles })
    }

    pub(super) async fn user_list(&self, _: pb::AuthUserListRequest) -> Result<pb::AuthUserListResponse, Error> {
        let users = self.accounts(|_, _| false).await?.auth.saved().users.keys().cloned().collect();
        Ok(pb::AuthUserListResponse { header: self.shared.current_header(), users })
    }

    pub(super) async fn role_get(&self, request: pb::AuthRoleGetRequest) -> Result<pb::AuthRoleGetResponse, Error> {
        let holds_it = |caller: &Caller, auth: &SavedAuth| {
            auth.users.get(&caller.user).is_some_and(|user| user.roles.contains(&request.role))
        };
        let state = self.accounts(holds_it).await?;
        let perm = state.auth.saved().roles.get(&request.role).ok_or(Error::RoleNotFound)?.permissions.clone();
        Ok(pb::AuthRoleGetResponse { header: self.shared.current_header(), perm })
    }

    pub(super) async fn role_list(&self, _: pb::AuthRoleListRequest) -> Result<pb::AuthRoleListResponse, Error> {
        let roles = self.accounts(|_, _| false).await?.auth.saved().roles.keys().cloned().collect();
        Ok(pb::AuthRoleListResponse { header: self.shared.current_header(), roles })
    }
}
