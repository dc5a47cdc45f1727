//! The forms of an endpoint that etcd's clients accept.

use std::path::PathBuf;

/// An endpoint, taken apart.
#[derive(Debug, PartialEq)]
pub(super) struct Address {
    pub socket: Socket,
    /// The name that the server's certificate must have.
    pub host: String,
    /// Whether the connection uses TLS.
    pub secure: bool,
}

/// What to connect to.
#[derive(Debug, PartialEq)]
pub(super) enum Socket {
    /// `host:port`, with an IPv6 host in brackets.
    Tcp(String),
    Unix(PathBuf),
}

/// Why a text is not an endpoint. Each message follows the text itself.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum AddressError {
    #[error("it names no socket")]
    NoSocket,
    #[error("the scheme must be http, https, unix or unixs")]
    UnknownScheme,
    #[error("it must end in host:port")]
    NoPort,
}

impl Address {
    /// `secure_by_default` decides whether to use TLS for the forms that do not say: `host:port` and `unix:`.
    pub fn parse(url: &str, secure_by_default: bool) -> Result<Self, AddressError> {
        match url.split_once(':') {
            Some(("unix", path)) => return Self::unix(path, secure_by_default),
            Some(("unixs", path)) => return Self::unix(path, true),
            _ => {}
        }
        match url.split_once("://") {
            None => Self::tcp(url, secure_by_default),
            Some(("http", authority)) => Self::tcp(authority, false),
            Some(("https", authority)) => Self::tcp(authority, true),
            Some(_) => Err(AddressError::UnknownScheme),
        }
    }

    fn unix(path: &str, secure: bool) -> Result<Self, AddressError> {
        let path = path.strip_prefix("//").unwrap_or(path);
        // By etcd's convention a socket's file is named `host:port`.
        let file_name = path.rsplit_once('/').map_or(path, |(_, file_name)| file_name);
        let host = file_name.split_once(':').map_or(file_name, |(host, _)| host);
        if host.is_empty() {
            return Err(AddressError::NoSocket);
        }
        Ok(Self { socket: Socket::Unix(path.into()), host: host.into(), secure })
    }

    fn tcp(authority: &str, secure: bool) -> Result<Self, AddressError> {
        let (host, port) = authority.trim_end_matches('/').rsplit_once(':').ok_or(AddressError::NoPort)?;
        if port.parse::<u16>().is_err() {
            return Err(AddressError::NoPort);
        }
        let host = if host.is_empty() { "localhost" } else { host };
        Ok(Self {
            socket: Socket::Tcp(format!("{host}:{port}")),
            host: host.trim_matches(['[', ']']).into(),
            secure,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_address_is_understood() {
        let tcp = |authority: &str| Socket::Tcp(authority.into());
        let unix = |path: &str| Socket::Unix(path.into());
        for (url, have_tls, socket, host, secure) in [
            ("a:1", false, tcp("a:1"), "a", false),
            ("a:1", true, tcp("a:1"), "a", true),
            (":1", false, tcp("localhost:1"), "localhost", false),
            ("http://a:1/", true, tcp("a:1"), "a", false),
            ("https://[::1]:1", false, tcp("[::1]:1"), "::1", true),
            ("unix://localhost:1", false, unix("localhost:1"), "localhost", false),
            ("unix:store.sock", true, unix("store.sock"), "store.sock", true),
            ("unixs:///run/a:1", false, unix("/run/a:1"), "a", true),
        ] {
            assert_eq!(Address::parse(url, have_tls), Ok(Address { socket, host: host.into(), secure }), "{url}");
        }
        for url in ["", "a", "a:b", "a:65536", "ftp://a:1", "unix://", "http://a:1/path"] {
            assert!(Address::parse(url, false).is_err(), "{url}");
        }
    }
}
