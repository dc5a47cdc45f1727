//! The TLS settings of a client.

use std::path::Path;
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::client::Resumption;
use rustls::client::danger::ServerCertVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use crate::{Error, ServerVerifier, provider, read_authorities, read_identity};

/// Settings that trust the authorities in the file `ca`, or else the system's. They present the certificate in `cert`
/// if that is given, and then need its `key` too.
pub fn client_config(ca: Option<&Path>, cert: Option<&Path>, key: Option<&Path>) -> Result<Arc<ClientConfig>, Error> {
    let verifier = match ca {
        Some(ca) => ServerVerifier::Given(Arc::new(read_authorities(ca)?)),
        None => ServerVerifier::System,
    };
    let identity = match (cert, key) {
        (None, None) => None,
        (Some(cert), Some(key)) => Some(read_identity(cert, key)?),
        _ => return Err(Error::Unpaired),
    };
    Ok(Arc::new(client_config_with(Arc::new(verifier), identity)))
}

/// Settings that check servers with `verifier`, and present `identity` to those that ask for a certificate.
pub fn client_config_with(verifier: Arc<dyn ServerCertVerifier>, identity: Option<CertifiedKey>) -> ClientConfig {
    let builder = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("the provider supports the default protocol versions")
        .dangerous()
        .with_custom_certificate_verifier(verifier);
    let mut config = match identity {
        Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
        None => builder.with_no_client_auth(),
    };
    // A resumed session skips the verifier, and so would outlive the server's certificate.
    config.resumption = Resumption::disabled();
    config
}
