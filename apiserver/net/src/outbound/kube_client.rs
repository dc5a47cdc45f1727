//! kube's client and credentials over our own TLS settings, since kube's refuse some certificates that Go accepts.

use std::net::IpAddr;
use std::sync::Arc;

use hyper_timeout::TimeoutConnector;
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use keelson_tls::{Authorities, ServerVerifier, WithoutAuthority};
use kube::client::middleware::AuthLayer;
use kube::client::{Body, ConfigExt};
use rustls::ClientConfig;
use rustls::client::danger::ServerCertVerifier;
use tower::{BoxError, ServiceBuilder};

use super::kubeconfig::client_certificate;
use super::{KubeconfigProblem, SetupError, tls};

/// A client of an API server that can also watch, which [`Client`](super::Client) cannot.
pub struct KubeClient {
    /// The client. It does not retry.
    pub client: kube::Client,
    /// The certificates that the kubeconfig trusts, in DER. There are none if it relies on the system's.
    pub authorities: Vec<Vec<u8>>,
}

impl KubeClient {
    pub(super) fn new(config: kube::Config) -> Result<Self, KubeconfigProblem> {
        // As in Go, a proxy is not used to reach this machine.
        if config.proxy_url.is_some() && !is_loopback(&config.cluster_url) {
            return Err(KubeconfigProblem::Proxy);
        }
        let mut tls_config = tls_config(&config)?;
        let authorization = log_in(&config, &mut tls_config)?;

        let https = tls::connector(HttpConnector::new(), tls_config, config.tls_server_name.as_deref())?;
        let mut connector = TimeoutConnector::new(https);
        connector.set_connect_timeout(config.connect_timeout);
        connector.set_read_timeout(config.read_timeout);
        connector.set_write_timeout(config.write_timeout);
        connector.set_reset_reader_on_write(config.reset_reader_on_write);
        let pool = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .build::<_, Body>(connector);

        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(authorization)
            .layer(config.extra_headers_layer().map_err(SetupError::from)?)
            .map_err(BoxError::from)
            .service(pool);
        let client = kube::Client::new(service, config.default_namespace);
        Ok(Self { client, authorities: config.root_cert.unwrap_or_default() })
    }
}

/// Has kube find the user's credentials, which may run a credential plugin.
///
/// Returns the layer that adds a token or a password to requests, if there is either. A plugin's certificate is put
/// into `tls_config`, unless that has a certificate already.
pub(super) fn log_in(config: &kube::Config, tls_config: &mut ClientConfig) -> Result<Option<AuthLayer>, SetupError> {
    let authorization = config.auth_layer()?;
    let has_credentials = authorization.is_some() || tls_config.client_auth_cert_resolver.has_certs();
    if config.auth_info.exec.is_some() && !has_credentials {
        // kube hands out a plugin's certificate only inside a whole TLS config. The rest of that config is dropped,
        // so it needs no authorities.
        let mut without_authorities = config.clone();
        without_authorities.root_cert = Some(Vec::new());
        without_authorities.root_cert_file = None;
        tls_config.client_auth_cert_resolver = without_authorities.rustls_client_config()?.client_auth_cert_resolver;
    }
    Ok(authorization)
}

fn tls_config(config: &kube::Config) -> Result<ClientConfig, KubeconfigProblem> {
    let verifier: Arc<dyn ServerCertVerifier> = match &config.root_cert {
        _ if config.accept_invalid_certs => Arc::new(WithoutAuthority::AcceptAny),
        Some(bundle) => Arc::new(ServerVerifier::Given(Arc::new(Authorities::skipping_malformed(bundle)))),
        None => Arc::new(ServerVerifier::System),
    };
    let certificate = client_certificate(&config.auth_info)?;
    let identity = certificate.as_ref().map(tls::parse_identity).transpose()?;
    Ok(keelson_tls::client_config_with(verifier, identity))
}

fn is_loopback(url: &http::Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}
