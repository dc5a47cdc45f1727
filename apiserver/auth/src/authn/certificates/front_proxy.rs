//! The headers in which a trusted proxy says whose request it passes on.

use http::{HeaderMap, HeaderName};
use keelson_model::user::User;

use crate::authn::Flags;
use crate::authn::users::{add_extra, values};

/// Header names are kept as they were given, because they are published.
pub(super) struct FrontProxy {
    /// The common names of proxies. If there are none, any will do.
    pub names: Vec<String>,
    pub username_headers: Vec<String>,
    pub uid_headers: Vec<String>,
    pub group_headers: Vec<String>,
    pub extra_prefixes: Vec<String>,
}

impl FrontProxy {
    pub fn new(flags: &Flags) -> Result<Self, String> {
        let given = |list: &[String]| list.iter().filter(|item| !item.is_empty()).cloned().collect::<Vec<_>>();
        let headers = |flag: &str, list: &[String]| {
            let list: Vec<_> = given(list).iter().map(|name| name.trim().to_owned()).collect();
            match list.iter().find(|name| HeaderName::try_from(*name).is_err()) {
                Some(name) => Err(format!("--requestheader-{flag}: {name:?} cannot name a header")),
                None => Ok(list),
            }
        };
        Ok(Self {
            names: given(&flags.requestheader_allowed_names),
            username_headers: headers("username-headers", &flags.requestheader_username_headers)?,
            uid_headers: headers("uid-headers", &flags.requestheader_uid_headers)?,
            group_headers: headers("group-headers", &flags.requestheader_group_headers)?,
            extra_prefixes: headers("extra-headers-prefix", &flags.requestheader_extra_headers_prefix)?,
        })
    }

    pub fn admit(&self, name: &str) -> Result<(), &'static str> {
        let allowed = self.names.is_empty() || self.names.iter().any(|each| each == name);
        if allowed {
            Ok(())
        } else {
            Err("its name is not in --requestheader-allowed-names")
        }
    }

    pub fn user(&self, headers: &HeaderMap) -> Option<User> {
        let first = |names: &[String]| {
            names.iter().filter_map(|name| values(headers, name).next()).find(|value| !value.is_empty())
        };
        let groups = self.group_headers.iter().flat_map(|name| values(headers, name));
        let mut user = User {
            name: first(&self.username_headers)?,
            uid: first(&self.uid_headers).unwrap_or_default(),
            groups: groups.filter(|group| !group.is_empty()).collect(),
            ..User::default()
        };
        for prefix in &self.extra_prefixes {
            add_extra(&mut user, headers, &prefix.to_ascii_lowercase());
        }
        Some(user)
    }
}
