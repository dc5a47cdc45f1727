//! kube-apiserver's flags for TLS, beyond the default certificate.

use std::path::PathBuf;
use std::sync::Arc;

use keelson_tls::provider;
use rustls::crypto::CryptoProvider;
use rustls::version::{TLS12, TLS13};
use rustls::{ConfigBuilder, ServerConfig, SupportedCipherSuite, WantsVerifier};

use keelson_text::flags::GoStyle;

const VERSIONS: [&str; 5] = ["", "VersionTLS10", "VersionTLS11", "VersionTLS12", "VersionTLS13"];
/// What marks the suites that Go has and rustls has not.
const OUTDATED: [&str; 3] = ["_CBC_SHA", "_RC4_128_SHA", "TLS_RSA_WITH_"];

#[derive(Clone, Default, clap::Args)]
pub struct TlsFlags {
    /// A certificate and key for other host names, which are the certificate's unless they are listed
    #[arg(long, value_parser = PairFiles::parse, value_name = "CERT,KEY[:NAMES]")]
    pub(super) tls_sni_cert_key: Vec<PairFiles>,
    /// VersionTLS13 to refuse TLS 1.2. Nothing older is ever served
    #[arg(long, value_parser = VERSIONS, hide_possible_values = true, value_name = "VERSION")]
    tls_min_version: Option<String>,
    /// The cipher suites of TLS 1.2 [default: ECDHE with AES-GCM or ChaCha20-Poly1305]
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    tls_cipher_suites: Vec<String>,
    /// Offer only HTTP/1.1
    #[arg(long, switch())]
    disable_http2_serving: Option<bool>,
}

#[derive(Clone)]
pub(super) struct PairFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
    pub names: Vec<String>,
}

impl PairFiles {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let (files, names) = text.split_once(':').map_or((text, None), |(files, names)| (files, Some(names)));
        let names: Vec<_> =
            names.iter().flat_map(|names| names.split(',')).map(|name| name.trim().to_owned()).collect();
        match files.split(',').map(str::trim).collect::<Vec<_>>()[..] {
            [cert, key] if !names.iter().any(String::is_empty) => {
                Ok(Self { cert: cert.into(), key: key.into(), names })
            }
            _ => Err("expected CERT,KEY or CERT,KEY:NAME,NAME"),
        }
    }
}

impl TlsFlags {
    pub fn serves_http2(&self) -> bool {
        self.disable_http2_serving != Some(true)
    }

    pub(super) fn protocols(&self) -> Vec<Vec<u8>> {
        self.serves_http2().then_some("h2").into_iter().chain(["http/1.1"]).map(Vec::from).collect()
    }

    /// As in Go, the suites of TLS 1.3 are always on.
    pub(super) fn base(&self) -> Result<ConfigBuilder<ServerConfig, WantsVerifier>, String> {
        let mut provider = CryptoProvider::clone(&provider());
        let listed: Vec<_> =
            self.tls_cipher_suites.iter().map(|name| name.trim()).filter(|name| !name.is_empty()).collect();
        for name in listed.iter().filter(|name| !provider.cipher_suites.iter().any(|suite| is_named(suite, name))) {
            if !OUTDATED.iter().any(|mark| name.contains(mark)) {
                return Err(format!("--tls-cipher-suites: {name:?} is not a cipher suite"));
            }
            tracing::info!("--tls-cipher-suites: {name} is never offered");
        }
        let is_wanted =
            |suite: &SupportedCipherSuite| listed.is_empty() || listed.iter().any(|name| is_named(suite, name));
        provider.cipher_suites.retain(|suite| suite.tls13().is_some() || is_wanted(suite));
        let only_newest = self.tls_min_version.as_deref() == Some("VersionTLS13")
            || provider.cipher_suites.iter().all(|suite| suite.tls13().is_some());
        let versions: &[_] = if only_newest { &[&TLS13] } else { &[&TLS13, &TLS12] };
        ServerConfig::builder_with_provider(Arc::new(provider))
            .with_protocol_versions(versions)
            .map_err(|error| error.to_string())
    }
}

/// Go has a second name for the ChaCha20 suites, without the hash.
fn is_named(suite: &SupportedCipherSuite, name: &str) -> bool {
    let own = suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_");
    own == name || (name.ends_with("_WITH_CHACHA20_POLY1305") && own.strip_suffix("_SHA256") == Some(name))
}
