//! `auth`, `user` and `role`.

use std::io::BufRead;

use clap::Subcommand;
use keelson_api::auth::permission::Type;
use keelson_api::auth::{Permission, UserAddOptions};
use keelson_api::{Error, methods, pb};

use super::kv::{self, Keys, OPEN};
use crate::failure::{BAD_ARGUMENTS, Result, fail};
use crate::output::{Lines, Output};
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
                    Err(failure) if failure.is(&Error::RootRoleMissing) => {
                        grant_root(store).await?;
                        store.call(&methods::AUTH_ENABLE, pb::AuthEnableRequest {}).await?
                    }
                    enabled => enabled?,
                };
                out.line("Authentication Enabled")
            }
            Self::Disable => {
                store.call(&methods::AUTH_DISABLE, pb::AuthDisableRequest {}).await?;
                out.line("Authentication Disabled")
            }
            Self::Status => {
                let status = store.call(&methods::AUTH_STATUS, pb::AuthStatusRequest {}).await?;
                out.show(&status, |lines| {
                    lines.text(format!("Authentication Status: {}", status.enabled));
                    lines.text(format!("AuthRevision: {}", status.auth_revision));
                })
            }
        }
    }
}

async fn grant_root(store: &Store) -> Result {
    match store.call(&methods::ROLE_ADD, pb::AuthRoleAddRequest { name: "root".into() }).await {
        Err(failure) if !failure.is(&Error::RoleExists) => return Err(failure),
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
                    (None, None) => (&*name, new_password(&name, interactive)?),
                };
                let options = Some(UserAddOptions { no_password });
                let request = pb::AuthUserAddRequest { name: name.into(), password, options, ..Default::default() };
                out.say(&store.call(&methods::USER_ADD, request).await?, format!("User {name} created"))
            }
            Self::Delete { name } => {
                let done = format!("User {name} deleted");
                out.say(&store.call(&methods::USER_DELETE, pb::AuthUserDeleteRequest { name }).await?, done)
            }
            Self::Get { name, detail } => {
                let title = format!("User: {name}");
                let user = store.call(&methods::USER_GET, pb::AuthUserGetRequest { name }).await?;
                if !detail {
                    return out.show(&user, |lines| {
                        lines.text(title);
                        lines.text(user.roles.iter().fold("Roles:".to_owned(), |line, role| line + " " + role));
                    });
                }
                out.line(title)?;
                for role in &user.roles {
                    out.line("")?;
                    show_role(role, store, out).await?;
                }
                Ok(())
            }
            Self::List => {
                let list = store.call(&methods::USER_LIST, pb::AuthUserListRequest {}).await?;
                out.show(&list, |lines| list.users.iter().for_each(|user| lines.text(user)))
            }
            Self::Passwd { name, interactive } => {
                let password = new_password(&name, interactive)?;
                let request = pb::AuthUserChangePasswordRequest { name, password, ..Default::default() };
                out.say(&store.call(&methods::USER_CHANGE_PASSWORD, request).await?, "Password updated")
            }
            Self::GrantRole { name: user, role } => {
                let done = format!("Role {role} is granted to user {user}");
                out.say(
                    &store.call(&methods::USER_GRANT_ROLE, pb::AuthUserGrantRoleRequest { user, role }).await?,
                    done,
                )
            }
            Self::RevokeRole { name, role } => {
                let done = format!("Role {role} is revoked from user {name}");
                let request = pb::AuthUserRevokeRoleRequest { name, role };
                out.say(&store.call(&methods::USER_REVOKE_ROLE, request).await?, done)
            }
        }
    }
}

fn new_password(name: &str, interactive: bool) -> Result<String> {
    let password = if interactive {
        let password = ask_password(&format!("Password of {name}: "))?;
        if password != ask_password(&format!("Type password of {name} again for confirmation: "))? {
            return fail(BAD_ARGUMENTS, "given passwords are different");
        }
        password
    } else {
        super::input().lines().next().transpose()?.unwrap_or_default()
    };
    if password.is_empty() {
        fail(BAD_ARGUMENTS, "empty password")
    } else {
        Ok(password)
    }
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
        keys: Keys,
    },
    /// Take back what was granted on exactly these keys
    RevokePermission {
        name: String,
        #[command(flatten)]
        keys: Keys,
    },
}

impl Role {
    pub async fn run(self, store: &Store, out: Output) -> Result {
        match self {
            Self::Add { name } => {
                let done = format!("Role {name} created");
                out.say(&store.call(&methods::ROLE_ADD, pb::AuthRoleAddRequest { name }).await?, done)
            }
            Self::Delete { name: role } => {
                let done = format!("Role {role} deleted");
                out.say(&store.call(&methods::ROLE_DELETE, pb::AuthRoleDeleteRequest { role }).await?, done)
            }
            Self::Get { name } => show_role(&name, store, out).await,
            Self::List => {
                let list = store.call(&methods::ROLE_LIST, pb::AuthRoleListRequest {}).await?;
                out.show(&list, |lines| list.roles.iter().for_each(|role| lines.text(role)))
            }
            Self::GrantPermission { name, permission, keys } => {
                let done = format!("Role {name} updated");
                let (key, range_end) = keys.range()?;
                let perm = Some(Permission { perm_type: permission.into(), key, range_end });
                let request = pb::AuthRoleGrantPermissionRequest { name, perm };
                out.say(&store.call(&methods::ROLE_GRANT_PERMISSION, request).await?, done)
            }
            Self::RevokePermission { name: role, keys } => {
                let (key, range_end) = keys.range()?;
                let kind = if range_end.is_empty() {
                    "Permission of key "
                } else {
                    "Permission of range "
                };
                let from = format!(" is revoked from role {role}");
                let done = [kind.as_bytes(), &describe_range(&keys.key, &range_end), from.as_bytes()].concat();
                let request = pb::AuthRoleRevokePermissionRequest { role, key, range_end };
                out.say(&store.call(&methods::ROLE_REVOKE_PERMISSION, request).await?, done)
            }
        }
    }
}

async fn show_role(name: &str, store: &Store, out: Output) -> Result {
    let role = store.call(&methods::ROLE_GET, pb::AuthRoleGetRequest { role: name.into() }).await?;
    out.show(&role, |lines| role_lines(name, &role.perm, lines))
}

fn role_lines(name: &str, permissions: &[Permission], lines: &mut Lines) {
    lines.text(format!("Role {name}"));
    for (title, only_other) in [("KV Read:", Type::Write), ("KV Write:", Type::Read)] {
        lines.text(title);
        for Permission { key, range_end, .. } in permissions.iter().filter(|granted| granted.perm_type() != only_other)
        {
            let mut line = [&b"\t"[..], &describe_range(key, range_end)].concat();
            if kv::prefix_range(key.clone()).1 == range_end {
                line.extend([b" (prefix ", &key[..], b")"].concat());
            }
            lines.text(line);
        }
    }
}

fn describe_range(key: &[u8], end: &[u8]) -> Vec<u8> {
    match end {
        [] => key.to_vec(),
        _ if end == OPEN => [b"[", key, b", <open ended>"].concat(),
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
        role_lines("r", &permissions, &mut lines);
        let expected =
            "Role r\nKV Read:\n\ta\n\t[b, c) (prefix b)\nKV Write:\n\t[b, c) (prefix b)\n\t[f, <open ended>\n";
        assert_eq!(String::from_utf8(lines.bytes).unwrap(), expected);
    }
}
