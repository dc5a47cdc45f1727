//! Kubeconfig files, which say where a server is and how to log in to it.
//!
//! The format is kube's [`kube::config::Kubeconfig`]. This module adds Go's leniency, which webhooks' kubeconfigs rely
//! on: an entry may have no name, and an empty string is the same as no value. No error quotes a value that could be a
//! secret.

use std::io;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_model::{DecodeError, text};
use kube::config::{AuthInfo, Cluster, Context, ExecAuthCluster, ExecConfig};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::{
    BasicAuth, ClientCertificate, CredentialPlugin, KubeClient, Settings, SetupError, parse_url, with_root_cause,
};
use crate::files::FileError;

/// A parsed kubeconfig.
pub struct Kubeconfig {
    path: PathBuf,
    /// Paths in it are already joined to the kubeconfig's directory.
    content: kube::config::Kubeconfig,
}

/// A kubeconfig that cannot be used, with its path.
pub type KubeconfigError = FileError<KubeconfigProblem>;

/// What is wrong with a kubeconfig. Each message follows the file's path.
#[derive(Debug, thiserror::Error)]
pub enum KubeconfigProblem {
    /// The file cannot be read.
    #[error(transparent)]
    Read(io::Error),
    /// The file is neither YAML nor JSON.
    #[error(transparent)]
    Syntax(DecodeError),
    /// The value at this field path does not fit the format.
    #[error("{0} has the wrong type, or lacks a required field")]
    Shape(String),
    /// `current-context` names a context that is not in the file.
    #[error("has no context {0:?}")]
    UnknownContext(String),
    /// No cluster is named, and there is no cluster without a name.
    #[error("has no current-context that names a cluster")]
    NoCluster,
    /// The context names a cluster that is not in the file.
    #[error("has no cluster {0:?}")]
    UnknownCluster(String),
    /// The cluster's `server` is not a usable URL.
    #[error("server: {0}")]
    Server(SetupError),
    /// This field is set, and ignoring it would send calls by another route or as another user.
    #[error("{0} is not supported")]
    Unsupported(&'static str),
    /// The kubeconfig or the environment asks for a proxy.
    #[error("the API server cannot be reached through a proxy")]
    Proxy,
    /// A user has a certificate without a key, or a key without a certificate.
    #[error("client-certificate and client-key must be given together")]
    Unpaired,
    /// The inline form of this field cannot be decoded.
    #[error("{0}-data is not base64")]
    Base64(&'static str),
    /// A file that the kubeconfig names cannot be read.
    #[error("{field} {path}: {cause}")]
    ReferencedFile {
        /// The field that names the file.
        field: &'static str,
        /// The file's path.
        path: String,
        /// Why reading it failed.
        cause: io::Error,
    },
    /// kube cannot load the current context.
    #[error("{}", with_root_cause(.0))]
    Context(Box<kube::config::KubeconfigError>),
    /// No client can be made from the authorities and credentials.
    #[error(transparent)]
    Client(#[from] SetupError),
}

impl From<kube::config::KubeconfigError> for KubeconfigProblem {
    fn from(error: kube::config::KubeconfigError) -> Self {
        Self::Context(Box::new(error))
    }
}

/// What to do with a user's `exec` entry.
#[derive(Clone, Copy, PartialEq)]
enum Plugins {
    Refuse,
    Allow,
}

impl Kubeconfig {
    /// Parses the file at `path`. The files that it names are read later, when their entry is used.
    pub fn read(path: &Path) -> Result<Self, KubeconfigError> {
        let mut content = parse(path).map_err(|problem| KubeconfigError::new(path, problem))?;
        resolve_paths(&mut content, path.parent().unwrap_or(Path::new("")));
        Ok(Self { path: path.to_owned(), content })
    }

    /// Returns the settings of the current context and the URL of its server. A credential plugin is refused.
    ///
    /// If there is no current context, the entries that have no name are used.
    pub fn current(&self) -> Result<(Settings, String), KubeconfigError> {
        self.resolve_current(Plugins::Refuse).map_err(|problem| self.error(problem))
    }

    /// Like [`Self::current`], but allows a credential plugin. This is for a person's own kubeconfig.
    pub fn current_with_plugin(&self) -> Result<(Settings, String), KubeconfigError> {
        self.resolve_current(Plugins::Allow).map_err(|problem| self.error(problem))
    }

    /// Makes a kube client for the current context, with every kind of credential that kube supports.
    pub fn kube_client(&self) -> Result<KubeClient, KubeconfigError> {
        let config = kube::Config::try_from(self.content.clone()).map_err(|error| self.error(error.into()))?;
        KubeClient::new(config).map_err(|problem| self.error(problem))
    }

    /// The names of the entries under `users`.
    pub fn users(&self) -> impl Iterator<Item = &str> {
        self.content.auth_infos.iter().map(|user| user.name.as_str())
    }

    /// Returns settings that hold one user's credentials and nothing else, or `None` if there is no such user.
    pub fn user(&self, name: &str) -> Result<Option<Settings>, KubeconfigError> {
        let settings = self.find_user(name).map(|user| credentials(&user, Plugins::Refuse));
        settings.transpose().map_err(|problem| self.error(problem))
    }

    fn resolve_current(&self, plugins: Plugins) -> Result<(Settings, String), KubeconfigProblem> {
        let context = self.current_context()?;
        let cluster = self.find_cluster(&context.cluster)?;
        let url = cluster.server.clone().unwrap_or_default();
        let uri = parse_url(&url).map_err(KubeconfigProblem::Server)?;
        if non_empty(&cluster.proxy_url).is_some() {
            return Err(KubeconfigProblem::Unsupported("proxy-url"));
        }
        let authorities = inline_or_file(
            "certificate-authority",
            non_empty(&cluster.certificate_authority_data),
            non_empty(&cluster.certificate_authority),
        )?;

        let user = self.find_user(context.user.as_deref().unwrap_or_default()).unwrap_or_default();
        let mut settings = Settings {
            authorities,
            server_name: non_empty(&cluster.tls_server_name).map(str::to_owned),
            insecure: cluster.insecure_skip_tls_verify == Some(true),
            ..credentials(&user, plugins)?
        };
        // Like kubectl, run the plugin only for a user who has no other credentials.
        if let Some(exec) = user.exec
            && !settings.has_static_credentials()
        {
            settings.plugin = Some(credential_plugin(exec, &cluster, uri)?);
        }
        Ok((settings, url))
    }

    fn current_context(&self) -> Result<Context, KubeconfigProblem> {
        let name = self.content.current_context.as_deref().unwrap_or_default();
        match self.content.contexts.iter().find(|entry| entry.name == name) {
            Some(entry) => Ok(entry.context.clone().unwrap_or_default()),
            None if name.is_empty() => Ok(Context::default()),
            None => Err(KubeconfigProblem::UnknownContext(name.to_owned())),
        }
    }

    fn find_cluster(&self, name: &str) -> Result<Cluster, KubeconfigProblem> {
        match self.content.clusters.iter().find(|entry| entry.name == name) {
            Some(entry) => Ok(entry.cluster.clone().unwrap_or_default()),
            None if name.is_empty() => Err(KubeconfigProblem::NoCluster),
            None => Err(KubeconfigProblem::UnknownCluster(name.to_owned())),
        }
    }

    fn find_user(&self, name: &str) -> Option<AuthInfo> {
        let entry = self.content.auth_infos.iter().find(|entry| entry.name == name)?;
        Some(entry.auth_info.clone().unwrap_or_default())
    }

    fn error(&self, problem: KubeconfigProblem) -> KubeconfigError {
        KubeconfigError::new(&self.path, problem)
    }
}

/// Reads the YAML with the API server's own reader. kube's would show the lines around a mistake, which may hold a
/// token.
fn parse(path: &Path) -> Result<kube::config::Kubeconfig, KubeconfigProblem> {
    let bytes = std::fs::read(path).map_err(KubeconfigProblem::Read)?;
    let mut document = text::from_yaml(&bytes).map_err(KubeconfigProblem::Syntax)?.value;
    if document.is_null() {
        return Ok(kube::config::Kubeconfig::default());
    }
    fill_omitted_names(&mut document);
    // Only the field's path is reported, since serde's message quotes the value.
    serde_path_to_error::deserialize(document).map_err(|error| KubeconfigProblem::Shape(error.path().to_string()))
}

/// Gives the empty string to the names that kube requires and Go does not.
fn fill_omitted_names(document: &mut Value) {
    let fill = |object: &mut Value, field: &str| {
        if object.is_object() && object[field].is_null() {
            object[field] = "".into();
        }
    };
    for list in ["clusters", "users", "contexts"] {
        let Some(Value::Array(entries)) = document.get_mut(list) else { continue };
        for entry in entries {
            fill(entry, "name");
            if let Some(context) = entry.get_mut("context") {
                fill(context, "cluster");
            }
        }
    }
}

/// Joins each relative path in a kubeconfig to the `directory` that the file is in, and drops empty paths.
fn resolve_paths(content: &mut kube::config::Kubeconfig, directory: &Path) {
    let resolve = |path: &mut Option<String>| {
        *path = non_empty(path).map(|path| directory.join(path).to_string_lossy().into_owned());
    };
    for cluster in content.clusters.iter_mut().filter_map(|entry| entry.cluster.as_mut()) {
        resolve(&mut cluster.certificate_authority);
    }
    for user in content.auth_infos.iter_mut().filter_map(|entry| entry.auth_info.as_mut()) {
        resolve(&mut user.client_certificate);
        resolve(&mut user.client_key);
        resolve(&mut user.token_file);
        // A command without a slash is looked up in `PATH`.
        if let Some(exec) = &mut user.exec
            && exec.command.as_ref().is_some_and(|command| command.contains('/'))
        {
            resolve(&mut exec.command);
        }
    }
}

/// Settings with the credentials that `user` gives directly. Setting up an allowed plugin is left to the caller.
fn credentials(user: &AuthInfo, plugins: Plugins) -> Result<Settings, KubeconfigProblem> {
    if user.exec.is_some() && plugins == Plugins::Refuse {
        return Err(KubeconfigProblem::Unsupported("exec"));
    }
    if user.auth_provider.is_some() {
        return Err(KubeconfigProblem::Unsupported("auth-provider"));
    }
    if non_empty(&user.impersonate).is_some() {
        return Err(KubeconfigProblem::Unsupported("as"));
    }
    let basic = non_empty(&user.username).map(|username| BasicAuth {
        username: username.to_owned(),
        password: non_empty_secret(&user.password).unwrap_or_default().to_owned(),
    });
    Ok(Settings {
        identity: client_certificate(user)?,
        token: non_empty_secret(&user.token).map(str::to_owned),
        token_file: non_empty(&user.token_file).map(PathBuf::from),
        basic,
        ..Settings::default()
    })
}

fn credential_plugin(
    mut exec: ExecConfig,
    cluster: &Cluster,
    url: http::Uri,
) -> Result<CredentialPlugin, KubeconfigProblem> {
    if exec.provide_cluster_info {
        exec.cluster = Some(ExecAuthCluster::try_from(cluster)?);
    }
    let mut config = kube::Config::new(url);
    config.auth_info.exec = Some(exec);
    Ok(CredentialPlugin(Box::new(config)))
}

pub(super) fn client_certificate(user: &AuthInfo) -> Result<Option<ClientCertificate>, KubeconfigProblem> {
    let chain = inline_or_file(
        "client-certificate",
        non_empty(&user.client_certificate_data),
        non_empty(&user.client_certificate),
    )?;
    let key = inline_or_file("client-key", non_empty_secret(&user.client_key_data), non_empty(&user.client_key))?;
    match (chain, key) {
        (Some(chain), Some(key)) => Ok(Some(ClientCertificate { chain, key })),
        (None, None) => Ok(None),
        _ => Err(KubeconfigProblem::Unpaired),
    }
}

/// The bytes that `FIELD-data` holds in base64, or else those of the file that `FIELD` names.
fn inline_or_file(
    field: &'static str,
    inline: Option<&str>,
    path: Option<&str>,
) -> Result<Option<Vec<u8>>, KubeconfigProblem> {
    if let Some(encoded) = inline {
        let encoded: String = encoded.split_whitespace().collect();
        return BASE64_STANDARD.decode(encoded).map(Some).map_err(|_| KubeconfigProblem::Base64(field));
    }
    let Some(path) = path else { return Ok(None) };
    std::fs::read(path).map(Some).map_err(|cause| KubeconfigProblem::ReferencedFile {
        field,
        path: path.to_owned(),
        cause,
    })
}

fn non_empty(value: &Option<String>) -> Option<&str> {
    value.as_deref().filter(|text| !text.is_empty())
}

fn non_empty_secret(value: &Option<SecretString>) -> Option<&str> {
    value.as_ref().map(ExposeSecret::expose_secret).filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "\u{feff}current-context: b\r\n\
        contexts: [{name: a, context: {}}, {name: b, context: {cluster: c, user: u}}]\r\n\
        clusters: [{name: c, cluster: {server: 'https://hook.test/x', certificate-authority: ca.crt}}] # relative\r\n\
        users: [{name: u, user: {token: t, client-certificate-data: YQ==, client-key-data: Yg==}}]\r\n";

    fn current(text: &str) -> Result<(Settings, String), KubeconfigError> {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("ca.crt"), "ca").unwrap();
        std::fs::write(directory.path().join("config"), text).unwrap();
        Kubeconfig::read(&directory.path().join("config"))?.current()
    }

    #[test]
    fn the_current_context_is_followed() {
        let (settings, url) = current(FILE).unwrap();
        assert_eq!(url, "https://hook.test/x");
        assert_eq!(settings.token.as_deref(), Some("t"));
        assert_eq!(settings.authorities.unwrap(), b"ca");
        let identity = settings.identity.unwrap();
        assert_eq!(identity.chain, b"a");
        assert_eq!(identity.key, b"b");
    }

    #[test]
    fn entries_without_names_serve_when_there_is_no_context() {
        let text = "clusters: [{cluster: {server: 'https://hook.test'}}]\nusers: [{user: {tokenFile: token}}]";
        let (settings, url) = current(text).unwrap();
        assert_eq!(url, "https://hook.test");
        let token_file = settings.token_file.unwrap();
        assert!(token_file.is_absolute() && token_file.ends_with("token"));
    }

    #[test]
    fn a_mistake_is_named() {
        for (from, to, cause) in [
            ("context: b", "context: z", "has no context \"z\""),
            ("context: b", "context: a", "names a cluster"),
            ("https://", "", "not an http or https URL"),
            ("ca.crt", "gone.crt", "gone.crt"),
            ("token: t", "exec: {command: x}", "exec is not supported"),
            ("token: t", "auth-provider: {name: oidc}", "auth-provider is not supported"),
            ("token: t", "as: admin", "as is not supported"),
            ("ca.crt", "ca.crt, proxy-url: 'http://proxy.test'", "proxy-url is not supported"),
            ("Yg==", "''", "must be given together"),
        ] {
            let error = current(&FILE.replace(from, to)).err().unwrap().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn an_error_does_not_quote_a_token() {
        let error = current(&FILE.replace("token: t", "token: 918273645")).err().unwrap().to_string();
        assert!(error.contains("users[0].user.token has the wrong type") && !error.contains("918273645"), "{error}");
        let error = current(&FILE.replace("token: t", "token: [918273645")).err().unwrap().to_string();
        assert!(!error.contains("918273645"), "{error}");
    }
}
