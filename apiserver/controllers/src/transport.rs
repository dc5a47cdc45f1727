//! kube's client over our own TLS settings, since those that kube makes refuse certificates that Go takes.

use std::path::PathBuf;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper_rustls::{FixedServerNameResolver, HttpsConnectorBuilder};
use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use keelson_tls::{Authorities, IdentityError, PemError, ServerVerifier, WithoutAuthority};
use kube::client::{Body, ConfigExt};
use kube::config::AuthInfo;
use rustls::ClientConfig;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::{InvalidDnsNameError, ServerName};
use rustls::sign::CertifiedKey;
use secrecy::ExposeSecret;
use tower::{BoxError, ServiceBuilder};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Kube(#[from] kube::Error),
    #[error("the API server cannot be reached through a proxy")]
    Proxy,
    #[error("tls-server-name is neither a host name nor an IP address")]
    ServerName(#[from] InvalidDnsNameError),
    #[error("{0}-data is not base64")]
    Base64(&'static str),
    #[error("cannot read {}", path.display())]
    File { path: PathBuf, source: std::io::Error },
    #[error("{field} {cause}")]
    Pem { field: &'static str, cause: PemError },
    #[error("client-certificate and client-key must be given together")]
    Unpaired,
    #[error("client-certificate cannot be used with client-key")]
    Identity(#[from] IdentityError),
}

/// The client does not retry, which is left to [`crate::Client`].
pub(crate) fn connect(config: kube::Config) -> Result<kube::Client, Error> {
    if config.proxy_url.is_some() {
        return Err(Error::Proxy);
    }
    let mut https = HttpsConnectorBuilder::new().with_tls_config(tls_config(&config)?).https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        https = https.with_server_name_resolver(FixedServerNameResolver::new(ServerName::try_from(name)?));
    }
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    let mut connector = TimeoutConnector::new(https.enable_http1().wrap_connector(tcp));
    connector.set_connect_timeout(config.connect_timeout);
    connector.set_read_timeout(config.read_timeout);
    connector.set_write_timeout(config.write_timeout);
    connector.set_reset_reader_on_write(config.reset_reader_on_write);
    let pool = legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .build::<_, Body>(connector);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(pool);
    Ok(kube::Client::new(service, config.default_namespace))
}

fn tls_config(config: &kube::Config) -> Result<ClientConfig, Error> {
    let verifier: Arc<dyn ServerCertVerifier> = match &config.root_cert {
        _ if config.accept_invalid_certs => Arc::new(WithoutAuthority::AcceptAny),
        Some(bundle) => Arc::new(ServerVerifier::Given(Arc::new(Authorities::skipping_malformed(bundle)))),
        None => Arc::new(ServerVerifier::System),
    };
    let mut tls = keelson_tls::client_config_with(verifier, identity(&config.auth_info)?);
    if config.auth_info.exec.is_some() && !tls.client_auth_cert_resolver.has_certs() {
        // Only kube can ask a credential plugin for a certificate. The rest of its settings are not used.
        let mut without_roots = config.clone();
        without_roots.root_cert = Some(Vec::new());
        without_roots.root_cert_file = None;
        tls.client_auth_cert_resolver = without_roots.rustls_client_config()?.client_auth_cert_resolver;
    }
    Ok(tls)
}

fn identity(user: &AuthInfo) -> Result<Option<CertifiedKey>, Error> {
    let key_data = user.client_key_data.as_ref().map(ExposeSecret::expose_secret);
    let chain =
        load("client-certificate", user.client_certificate_data.as_deref(), user.client_certificate.as_deref())?;
    let key = load("client-key", key_data, user.client_key.as_deref())?;
    let (chain, key) = match (chain, key) {
        (Some(chain), Some(key)) => (chain, key),
        (None, None) => return Ok(None),
        _ => return Err(Error::Unpaired),
    };
    let chain =
        keelson_tls::parse_certificates(&chain).map_err(|cause| Error::Pem { field: "client-certificate", cause })?;
    let key = keelson_tls::parse_private_key(&key).map_err(|cause| Error::Pem { field: "client-key", cause })?;
    Ok(Some(keelson_tls::identity(chain, key)?))
}

/// What a kubeconfig holds in `FIELD-data`, or else in the file that `FIELD` names.
fn load(field: &'static str, data: Option<&str>, file: Option<&str>) -> Result<Option<Vec<u8>>, Error> {
    if let Some(encoded) = data {
        let encoded: String = encoded.split_whitespace().collect();
        return BASE64_STANDARD.decode(encoded).map(Some).map_err(|_| Error::Base64(field));
    }
    let Some(path) = file else { return Ok(None) };
    std::fs::read(path).map(Some).map_err(|source| Error::File { path: path.into(), source })
}
