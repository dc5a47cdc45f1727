//! The URLs that a member listens on and advertises.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use crate::Error;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Url {
    pub secure: bool,
    pub place: Place,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// An IPv6 host is without its brackets.
    Tcp {
        host: String,
        port: u16,
    },
    Unix(PathBuf),
}

impl FromStr for Url {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let bad = |problem| Error(format!("the URL {text:?} {problem}"));
        let (scheme, rest) = text.trim().split_once("://").unwrap_or_default();
        let place = match scheme {
            "unix" | "unixs" if !rest.is_empty() => Place::Unix(rest.into()),
            "http" | "https" if rest.contains('/') => return Err(bad("must not have a path")),
            "http" | "https" => {
                let authority = http::uri::Authority::from_str(rest).ok().filter(|_| !rest.contains('@'));
                let address = authority.as_ref().and_then(|authority| Some((authority.host(), authority.port_u16()?)));
                let (host, port) =
                    address.filter(|(host, _)| !host.is_empty()).ok_or_else(|| bad("needs host:port"))?;
                Place::Tcp { host: host.trim_matches(['[', ']']).into(), port }
            }
            _ => return Err(bad("must start with http://, https://, unix:// or unixs://")),
        };
        Ok(Self { secure: scheme.ends_with('s'), place })
    }
}

impl fmt::Display for Url {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let s = if self.secure { "s" } else { "" };
        match &self.place {
            Place::Tcp { host, port } if host.contains(':') => write!(out, "http{s}://[{host}]:{port}"),
            Place::Tcp { host, port } => write!(out, "http{s}://{host}:{port}"),
            Place::Unix(path) => write!(out, "unix{s}://{}", path.display()),
        }
    }
}
