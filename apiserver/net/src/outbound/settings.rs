//! Whom a client trusts, and how it logs in. These types hold secrets, so none of them implements `Debug`.

use std::path::PathBuf;

/// What a [`Client`](super::Client) is made from. By default it trusts the system's authorities and is anonymous.
#[derive(Clone, Default)]
pub struct Settings {
    /// The authorities that may sign the server's certificate, in PEM. Without them, the system's are used.
    pub authorities: Option<Vec<u8>>,
    /// The name that the server must prove and is addressed by, in place of the URL's host.
    pub server_name: Option<String>,
    /// Whether to accept any server certificate. This cannot be combined with `authorities`.
    pub insecure: bool,
    /// The certificate to present in the handshake.
    pub identity: Option<ClientCertificate>,
    /// A bearer token to send with every call.
    pub token: Option<String>,
    /// A file with a bearer token, which overrides `token`. It is read for each call, since such files are rotated.
    pub token_file: Option<PathBuf>,
    /// A user name and password, which are sent only if there is no token.
    pub basic: Option<BasicAuth>,
    /// A program that supplies a token or a certificate.
    pub plugin: Option<CredentialPlugin>,
}

impl Settings {
    /// Whether any credential is given directly, and not through a plugin.
    pub(super) fn has_static_credentials(&self) -> bool {
        self.identity.is_some() || self.token.is_some() || self.token_file.is_some() || self.basic.is_some()
    }
}

/// A client certificate and its private key.
#[derive(Clone)]
pub struct ClientCertificate {
    /// The certificate, followed by any intermediates, in PEM.
    pub chain: Vec<u8>,
    /// The private key, in PEM.
    pub key: Vec<u8>,
}

/// The credentials of HTTP's basic authentication.
#[derive(Clone)]
pub struct BasicAuth {
    pub(super) username: String,
    pub(super) password: String,
}

/// A kubeconfig's `exec` entry. Only [`Kubeconfig::current_with_plugin`](super::Kubeconfig::current_with_plugin) makes
/// one, so the API server itself never runs a program.
#[derive(Clone)]
pub struct CredentialPlugin(pub(super) Box<kube::Config>);
