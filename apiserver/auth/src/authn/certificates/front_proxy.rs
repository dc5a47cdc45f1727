//! The headers in which a trusted proxy says whose request it passes on.

use http::{HeaderMap, HeaderName};
use keelson_model::user::User;

use crate::authn::users::{add_extra_headers, header_values};
use crate::authn::{ConfigError, Flags};

/// The `--requestheader-*` flags. Header names keep the case in which they were given, because they are published.
#[derive(Clone)]
pub(super) struct FrontProxy {
    /// The common names that a proxy may have. If there are none, any name will do.
    pub allowed_names: Vec<String>,
    pub username_headers: Vec<String>,
    pub uid_headers: Vec<String>,
    pub group_headers: Vec<String>,
    pub extra_prefixes: Vec<String>,
}

impl FrontProxy {
    pub fn new(flags: &Flags) -> Result<Self, ConfigError> {
        Ok(Self {
            allowed_names: flags.requestheader_allowed_names.iter().filter(|name| !name.is_empty()).cloned().collect(),
            username_headers: header_names("--requestheader-username-headers", &flags.requestheader_username_headers)?,
            uid_headers: header_names("--requestheader-uid-headers", &flags.requestheader_uid_headers)?,
            group_headers: header_names("--requestheader-group-headers", &flags.requestheader_group_headers)?,
            extra_prefixes: header_names(
                "--requestheader-extra-headers-prefix",
                &flags.requestheader_extra_headers_prefix,
            )?,
        })
    }

    pub fn allows_name(&self, common_name: &str) -> bool {
        self.allowed_names.is_empty() || self.allowed_names.iter().any(|allowed| allowed == common_name)
    }

    /// The user that `headers` describe, or `None` if they name none. The caller has verified that a proxy sent them.
    pub fn user(&self, headers: &HeaderMap) -> Option<User> {
        let groups = self.group_headers.iter().flat_map(|name| header_values(headers, name));
        let mut user = User {
            name: first_non_empty(headers, &self.username_headers)?,
            uid: first_non_empty(headers, &self.uid_headers).unwrap_or_default(),
            groups: groups.filter(|group| !group.is_empty()).collect(),
            ..User::default()
        };
        for prefix in &self.extra_prefixes {
            add_extra_headers(&mut user, headers, &prefix.to_ascii_lowercase());
        }
        Some(user)
    }
}

/// Looks at the first value of each of the headers `names`, and returns the first that is not empty.
fn first_non_empty(headers: &HeaderMap, names: &[String]) -> Option<String> {
    names
        .iter()
        .filter_map(|name| header_values(headers, name).next())
        .find(|value| !value.is_empty())
}

/// Validates the list of one flag, and drops its empty items.
fn header_names(flag: &'static str, items: &[String]) -> Result<Vec<String>, ConfigError> {
    let mut names = Vec::new();
    for item in items.iter().filter(|item| !item.is_empty()) {
        let name = item.trim().to_owned();
        if HeaderName::try_from(&name).is_err() {
            return Err(ConfigError::HeaderName { flag, name });
        }
        names.push(name);
    }
    Ok(names)
}
