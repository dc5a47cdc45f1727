//! The URLs that a member listens on and advertises.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use http::uri::Authority;

/// An `http`, `https`, `unix` or `unixs` URL. Those for TCP have a port and no path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Url {
    /// Whether connections use TLS, as the `s` at the end of the scheme says.
    pub secure: bool,
    /// The socket that the URL names.
    pub address: Address,
}

/// Where a socket listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    /// A TCP port.
    Tcp {
        /// A name or an IP address. An IPv6 address is without its brackets.
        host: String,
        /// 0 lets the system choose a port to listen on.
        port: u16,
    },
    /// The file of a Unix socket.
    Unix(PathBuf),
}

/// Why a text is not a [`Url`]. Each variant holds that text.
#[derive(Debug, thiserror::Error)]
pub enum UrlError {
    /// The scheme is missing or unknown, or a Unix socket has no path.
    #[error("the URL {0:?} must start with http://, https://, unix:// or unixs://")]
    Scheme(String),
    /// Something follows the port, even if only a slash.
    #[error("the URL {0:?} must not have a path")]
    HasPath(String),
    /// The host or the port is missing or malformed, or there is a user name.
    #[error("the URL {0:?} needs host:port")]
    Authority(String),
}

impl FromStr for Url {
    type Err = UrlError;

    fn from_str(text: &str) -> Result<Self, UrlError> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or_default();
        let address = match scheme {
            "unix" | "unixs" if !rest.is_empty() => Address::Unix(rest.into()),
            "http" | "https" if rest.contains('/') => return Err(UrlError::HasPath(text.into())),
            "http" | "https" => parse_host_and_port(rest).ok_or_else(|| UrlError::Authority(text.into()))?,
            _ => return Err(UrlError::Scheme(text.into())),
        };
        Ok(Self { secure: scheme.ends_with('s'), address })
    }
}

fn parse_host_and_port(text: &str) -> Option<Address> {
    let authority = Authority::from_str(text).ok()?;
    if text.contains('@') || authority.host().is_empty() {
        return None;
    }
    Some(Address::Tcp { host: authority.host().trim_matches(['[', ']']).into(), port: authority.port_u16()? })
}

impl fmt::Display for Url {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let s = if self.secure { "s" } else { "" };
        match &self.address {
            Address::Tcp { host, port } if host.contains(':') => write!(out, "http{s}://[{host}]:{port}"),
            Address::Tcp { host, port } => write!(out, "http{s}://{host}:{port}"),
            Address::Unix(path) => write!(out, "unix{s}://{}", path.display()),
        }
    }
}
