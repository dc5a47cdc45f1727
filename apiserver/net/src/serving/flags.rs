//! kube-apiserver's flags for TLS, other than those of the default certificate.

use std::path::PathBuf;
use std::sync::Arc;

use keelson_text::flags::GoStyle;
use rustls::crypto::CryptoProvider;
use rustls::version::{TLS12, TLS13};
use rustls::{ConfigBuilder, ServerConfig, SupportedCipherSuite, WantsVerifier};

use super::Error;

const VERSIONS: [&str; 5] = ["", "VersionTLS10", "VersionTLS11", "VersionTLS12", "VersionTLS13"];
/// Parts of the names of the old cipher suites that Go implements and rustls does not.
const OUTDATED_SUITE_MARKERS: [&str; 3] = ["_CBC_SHA", "_RC4_128_SHA", "TLS_RSA_WITH_"];

/// The flags that choose TLS versions, cipher suites, HTTP versions and further certificates.
#[derive(Clone, Default, clap::Args)]
#[command(about = None, long_about = None)]
pub struct TlsFlags {
    /// A certificate and key to serve to clients that ask for certain host names. Without NAMES, the names in the
    /// certificate are used. May be repeated
    #[arg(long, value_parser = CertificateFiles::parse, value_name = "CERT,KEY[:NAMES]")]
    pub(super) tls_sni_cert_key: Vec<CertificateFiles>,
    /// The oldest version of TLS to accept: VersionTLS12 or VersionTLS13. Older versions are never served
    #[arg(long, value_parser = VERSIONS, hide_possible_values = true, value_name = "VERSION")]
    tls_min_version: Option<String>,
    /// The cipher suites to offer in TLS 1.2 [default: ECDHE with AES-GCM or ChaCha20-Poly1305]
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    tls_cipher_suites: Vec<String>,
    /// Serve only HTTP/1.1, and not HTTP/2
    #[arg(long, switch())]
    disable_http2_serving: Option<bool>,
}

/// Where a serving certificate and its key are.
#[derive(Clone)]
pub(super) struct CertificateFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
    /// The host names to serve it for. If there are none, those in the certificate are used.
    pub names: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("expected CERT,KEY or CERT,KEY:NAME,NAME")]
struct MalformedSniFlag;

impl CertificateFiles {
    /// Parses one value of `--tls-sni-cert-key`.
    fn parse(text: &str) -> Result<Self, MalformedSniFlag> {
        let (files, names) = match text.split_once(':') {
            Some((files, names)) => (files, names.split(',').map(|name| name.trim().to_owned()).collect()),
            None => (text, Vec::new()),
        };
        let files: Vec<_> = files.split(',').map(str::trim).collect();
        match files[..] {
            [cert, key] if !names.iter().any(String::is_empty) => {
                Ok(Self { cert: cert.into(), key: key.into(), names })
            }
            _ => Err(MalformedSniFlag),
        }
    }
}

impl TlsFlags {
    /// Whether clients are offered HTTP/2 as well as HTTP/1.1.
    pub fn serves_http2(&self) -> bool {
        self.disable_http2_serving != Some(true)
    }

    /// The protocols that a handshake offers, the preferred one first.
    pub(super) fn alpn_protocols(&self) -> Vec<Vec<u8>> {
        if self.serves_http2() {
            vec![b"h2".to_vec(), b"http/1.1".to_vec()]
        } else {
            vec![b"http/1.1".to_vec()]
        }
    }

    /// Begins a server config with the chosen versions and cipher suites.
    pub(super) fn config_builder(&self) -> Result<ConfigBuilder<ServerConfig, WantsVerifier>, Error> {
        let mut provider = CryptoProvider::clone(&keelson_tls::provider());
        self.restrict_cipher_suites(&mut provider.cipher_suites)?;

        let has_tls12_suite = provider.cipher_suites.iter().any(|suite| suite.tls13().is_none());
        let allows_tls12 = has_tls12_suite && self.tls_min_version.as_deref() != Some("VersionTLS13");
        let versions: &[_] = if allows_tls12 { &[&TLS13, &TLS12] } else { &[&TLS13] };
        ServerConfig::builder_with_provider(Arc::new(provider))
            .with_protocol_versions(versions)
            .map_err(Error::Versions)
    }

    /// Keeps the suites that `--tls-cipher-suites` lists. As in Go, the suites of TLS 1.3 are always kept.
    fn restrict_cipher_suites(&self, suites: &mut Vec<SupportedCipherSuite>) -> Result<(), Error> {
        let listed: Vec<_> =
            self.tls_cipher_suites.iter().map(|name| name.trim()).filter(|name| !name.is_empty()).collect();
        if listed.is_empty() {
            return Ok(());
        }
        for &name in &listed {
            if suites.iter().any(|suite| has_go_name(suite, name)) {
                continue;
            }
            if !OUTDATED_SUITE_MARKERS.iter().any(|marker| name.contains(marker)) {
                return Err(Error::UnknownCipherSuite(name.to_owned()));
            }
            tracing::info!("--tls-cipher-suites: {name} is never offered");
        }
        suites.retain(|suite| suite.tls13().is_some() || listed.iter().any(|name| has_go_name(suite, name)));
        Ok(())
    }
}

/// Whether Go calls `suite` by `name`. Go has a second name for the ChaCha20 suites, without the hash.
fn has_go_name(suite: &SupportedCipherSuite, name: &str) -> bool {
    let full_name = suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_");
    let is_short_name = name.ends_with("_WITH_CHACHA20_POLY1305") && full_name.strip_suffix("_SHA256") == Some(name);
    full_name == name || is_short_name
}
