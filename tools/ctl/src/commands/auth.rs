//! `auth`, `user` and `role`: the store's own access control, which is apart from Kubernetes' RBAC.

use std::io::BufRead;

use clap::Subcommand;
use keelson_api::auth::permission::Type;
use keelson_api::auth::{Permission, UserAddOptions};
use keelson_api::{Error, methods, pb};

use crate::failure::{BAD_ARGUMENTS, Result, fail};
use crate::keys::{KeyArgs, KeyRange, UNBOUNDED};
use crate::output::{Lines, Output};
use crate::process::stdin;
use crate::store::{Store, ask_password};

#[derive(Subcommand)]
pub enum Auth {
    /// Require every client to be a user; the user root must exist
    Enable,
    /// Let every client do everything
    Disable,
    /// Print whether authentication is on
    Status,
}

impl Auth {
    pub async fn run(self, store: &Store, out: Output) -> Result {
        match self {
            Self::Enable => {
                match store.call(&methods::AUTH_ENABLE, pb::AuthEnableRequest {}).await {
                    Err(failure) if failure.is_from(&Error::RootRoleMissing) => {
                        grant_root(store).await?;
                        store.call(&methods::AUTH_ENABLE, pb::AuthEnableRequest {}).await?
                    }
                    enabled => enabled?,
                };
                out.print_line("Authentication Enabled")
            }
            Self::Disable => {
                store.call(&methods::AUTH_DISABLE, pb::AuthDisableRequest {}).await?;
                out.print_line("Authentication Disabled")
            }
            Self::Status => {
                let status = store.call(&methods::AUTH_STATUS, pb::AuthStatusRequest {}).await?;
                out.print(&status, |lines| {
                    lines.push_text(format!("Authentication Status: {}", status.enabled));
                    lines.push_text(format!("AuthRevision: {}", status.auth_revision));
                })
            }
        }
    }
}

/// Gives the user root the role root, and creates that role if need be. etcdctl does this unasked too.
async fn grant_root(store: &Store) -> Result {
    match store.call(&methods::ROLE_ADD, pb::AuthRoleAddRequest { name: "root".into() }).await {
        Err(failure) if !failure.is_from(&Error::RoleExists) => return Err(failure),
        _ => {}
    }
    let grant = pb::AuthUserGrantRoleRequest { user: "root".into(), role: "root".into() };
    store.call(&methods::USER_GRANT_ROLE, grant).await.map(drop)
}

#[derive(Subcommand)]
pub enum User {
    /// Add a user; a password that is not given is asked for
    Add {
        #[arg(value_name = "NAME[:PASSWORD]")]
        name: String,
        /// The password; the name may then hold a colon
        #[arg(long, value_name = "PASSWORD")]
        new_user_password: Option<String>,
        /// The user is known only by the name in a client certificate
        #[arg(long)]
        no_password: bool,
        /// If false, read the password from standard input
        #[arg(long, default_value = "true")]
        interactive: bool,
    },
    /// Delete a user
    Delete { name: String },
    /// Print a user's roles
    Get {
        name: String,
        /// Print each role's permissions
        #[arg(long)]
        detail: bool,
    },
    /// Print every user
    List,
    /// Change a user's password
    Passwd {
        name: String,
        /// If false, read the password from standard input
        #[arg(long, default_value = "true")]
        interactive: bool,
    },
    /// Give a user a role
    GrantRole { name: String, role: String },
    /// Take a role from a user
    RevokeRole { name: String, role: String },
}

impl User {
    pub async fn run(self, store: &Store, out: Output) -> Result {
        match self {
            Self::Add { name, new_user_password, no_password, interactive } => {
                let (name, password) = match (new_user_password, name.split_once(':')) {
                    _ if no_password => (&*name, String::new()),
                    (Some(password), _) => (&*name, password),
                    (None, Some(("", _))) => return fail(BAD_ARGUMENTS, "empty user name is not allowed"),
                    (None, Some((name, password))) => (name, password.into()),
                    (None, None) => (&*name, read_new_password(&name, interactive)?),
                };
                let options = Some(UserAddOptions { no_password });
                let request = pb::AuthUserAddRequest { name: name.into(), password, options, ..Default::default() };
                let response = store.call(&methods::USER_ADD, request).await?;
                out.print_message(&response, format!("User {name} created"))
            }
            Self::Delete { name } => {
                let message = format!("User {name} deleted");
                let response = store.call(&methods::USER_DELETE, pb::AuthUserDeleteRequest { name }).await?;
                out.print_message(&response, message)
            }
            Self::Get { name, detail: false } => {
                let user = store.call(&methods::USER_GET, pb::AuthUserGetRequest { name: name.clone() }).await?;
                let roles: String = user.roles.iter().map(|role| format!(" {role}")).collect();
                out.print(&user, |lines| {
                    lines.push_text(format!("User: {name}"));
                    lines.push_text(format!("Roles:{roles}"));
                })
            }
            Self::Get { name, detail: true } => {
                let user = store.call(&methods::USER_GET, pb::AuthUserGetRequest { name: name.clone() }).await?;
                out.print_line(format!("User: {name}"))?;
                for role in &user.roles {
                    out.print_line("")?;
                    print_role(role, store, out).await?;
                }
                Ok(())
            }
            Self::List => {
                let list = store.call(&methods::USER_LIST, pb::AuthUserListRequest {}).await?;
                out.print(&list, |lines| lines.push_texts(&list.users))
            }
            Self::Passwd { name, interactive } => {
                let password = read_new_password(&name, interactive)?;
                let request = pb::AuthUserChangePasswordRequest { name, password, ..Default::default() };
                let response = store.call(&methods::USER_CHANGE_PASSWORD, request).await?;
                out.print_message(&response, "Password updated")
            }
            Self::GrantRole { name: user, role } => {
                let message = format!("Role {role} is granted to user {user}");
                let response =
                    store.call(&methods::USER_GRANT_ROLE, pb::AuthUserGrantRoleRequest { user, role }).await?;
                out.print_message(&response, message)
            }
            Self::RevokeRole { name, role } => {
                let message = format!("Role {role} is revoked from user {name}");
                let request = pb::AuthUserRevokeRoleRequest { name, role };
                let response = store.call(&methods::USER_REVOKE_ROLE, request).await?;
                out.print_message(&response, message)
            }
        }
    }
}

/// Asks for a password twice at the terminal, or reads one line of standard input.
fn read_new_password(name: &str, interactive: bool) -> Result<String> {
    let password = if interactive {
        let password = ask_password(&format!("Password of {name}: "))?;
        if password != ask_password(&format!("Type password of {name} again for confirmation: "))? {
            return fail(BAD_ARGUMENTS, "given passwords are different");
        }
        password
    } else {
        stdin().lines().next().transpose()?.unwrap_or_default()
    };
    if password.is_empty() {
        return fail(BAD_ARGUMENTS, "empty password");
    }
    Ok(password)
}

#[derive(Subcommand)]
pub enum Role {
    /// Add a role
    Add { name: String },
    /// Delete a role
    Delete { name: String },
    /// Print a role's permissions
    Get { name: String },
    /// Print every role
    List,
    /// Let a role read, write or readwrite some keys
    GrantPermission {
        name: String,
        /// read, write or readwrite
        #[arg(value_parser = |word: &str| Type::from_str_name(&word.to_uppercase()).ok_or("invalid permission type"))]
        permission: Type,
        #[command(flatten)]
        keys: KeyArgs,
    },
    /// Take back what was granted on exactly these keys
    RevokePermission {
        name: String,
        #[command(flatten)]
        keys: KeyArgs,
    },
}

impl Role {
    pub async fn run(self, store: &Store, out: Output) -> Result {
        match self {
            Self::Add { name } => {
                let message = format!("Role {name} created");
                let response = store.call(&methods::ROLE_ADD, pb::AuthRoleAddRequest { name }).await?;
                out.print_message(&response, message)
            }
            Self::Delete { name: role } => {
                let message = format!("Role {role} deleted");
                let response = store.call(&methods::ROLE_DELETE, pb::AuthRoleDeleteRequest { role }).await?;
                out.print_message(&response, message)
            }
            Self::Get { name } => print_role(&name, store, out).await,
            Self::List => {
                let list = store.call(&methods::ROLE_LIST, pb::AuthRoleListRequest {}).await?;
                out.print(&list, |lines| lines.push_texts(&list.roles))
            }
            Self::GrantPermission { name, permission, keys } => {
                let message = format!("Role {name} updated");
                let KeyRange { key, range_end } = keys.range()?;
                let perm = Some(Permission { perm_type: permission.into(), key, range_end });
                let request = pb::AuthRoleGrantPermissionRequest { name, perm };
                let response = store.call(&methods::ROLE_GRANT_PERMISSION, request).await?;
                out.print_message(&response, message)
            }
            Self::RevokePermission { name: role, keys } => {
                let KeyRange { key, range_end } = keys.range()?;
                let prefix = if range_end.is_empty() {
                    "Permission of key "
                } else {
                    "Permission of range "
                };
                let suffix = format!(" is revoked from role {role}");
                let message = [prefix.as_bytes(), &describe_range(&keys.key, &range_end), suffix.as_bytes()].concat();
                let request = pb::AuthRoleRevokePermissionRequest { role, key, range_end };
                let response = store.call(&methods::ROLE_REVOKE_PERMISSION, request).await?;
                out.print_message(&response, message)
            }
        }
    }
}

async fn print_role(name: &str, store: &Store, out: Output) -> Result {
    let role = store.call(&methods::ROLE_GET, pb::AuthRoleGetRequest { role: name.into() }).await?;
    out.print(&role, |lines| push_role_lines(name, &role.perm, lines))
}

fn push_role_lines(name: &str, permissions: &[Permission], lines: &mut Lines) {
    lines.push_text(format!("Role {name}"));
    for (title, access) in [("KV Read:", Type::Read), ("KV Write:", Type::Write)] {
        lines.push_text(title);
        for permission in permissions {
            if [access, Type::Readwrite].contains(&permission.perm_type()) {
                lines.push_text(describe_permission(permission));
            }
        }
    }
}

fn describe_permission(permission: &Permission) -> Vec<u8> {
    let Permission { key, range_end, .. } = permission;
    let mut line = [&b"\t"[..], &describe_range(key, range_end)].concat();
    if KeyRange::with_prefix(key.clone()).range_end == range_end {
        line.extend([b" (prefix ", &key[..], b")"].concat());
    }
    line
}

/// A key, or a half-open interval of keys. The result is bytes because keys need not be UTF-8.
fn describe_range(key: &[u8], end: &[u8]) -> Vec<u8> {
    match end {
        [] => key.to_vec(),
        _ if end == UNBOUNDED => [b"[", key, b", <open ended>"].concat(),
        _ => [b"[", key, b", ", end, b")"].concat(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_role_lists_what_it_may_read_and_write() {
        let permissions = [(Type::Read, "a", ""), (Type::Readwrite, "b", "c"), (Type::Write, "f", "\0")]
            .map(|(kind, key, end)| Permission { perm_type: kind.into(), key: key.into(), range_end: end.into() });
        let mut lines = Output::new("simple", false).unwrap().lines();
        push_role_lines("r", &permissions, &mut lines);
        let expected =
            "Role r\nKV Read:\n\ta\n\t[b, c) (prefix b)\nKV Write:\n\t[b, c) (prefix b)\n\t[f, <open ended>\n";
        assert_eq!(String::from_utf8(lines.bytes).unwrap(), expected);
    }
}
