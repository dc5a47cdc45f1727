//! Finds certificates that have expired or soon will: in the files given, on the servers named, and in webhooks'
//! bundles.

use std::sync::Arc;
use std::time::Duration;

use keelson_api::tls::{WithoutAuthority, client_config_with, normalize_pem};
use keelson_model::time::Time;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::report::{Problem, Report, format_duration};

const CHECK: &str = "certificates";

/// Collects certificates while the other checks run, and reports on them at the end.
pub struct Certificates {
    /// A certificate is reported if it expires within this time.
    warning_period: Duration,
    dial_timeout: Duration,
    found: Vec<Found>,
    /// Why some servers' certificates could not be read.
    failures: Vec<String>,
}

struct Found {
    /// Where the certificate was found, in words for the report.
    place: String,
    expiry: Expiry,
}

/// When a certificate expires. Ordered by that time.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Expiry {
    unix_seconds: i64,
    subject: String,
}

impl Expiry {
    /// Returns `None` for a certificate that cannot be parsed.
    fn of(der: &CertificateDer<'_>) -> Option<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
        Some(Self {
            unix_seconds: certificate.validity().not_after.timestamp(),
            subject: certificate.subject().to_string(),
        })
    }

    fn of_each_in(pem: &[u8]) -> Vec<Self> {
        CertificateDer::pem_slice_iter(&normalize_pem(pem))
            .flatten()
            .filter_map(|der| Self::of(&der))
            .collect()
    }
}

impl Certificates {
    pub fn new(warning_period: Duration, dial_timeout: Duration) -> Self {
        Self { warning_period, dial_timeout, found: Vec::new(), failures: Vec::new() }
    }

    /// Adds a chain, which stops working when the first of its certificates expires.
    pub fn add_chain(&mut self, place: String, pem: &[u8]) {
        self.add(place, Expiry::of_each_in(pem).into_iter().min());
    }

    /// Adds a bundle of authorities. During a rotation it keeps the old authority beside the new, so only the one that
    /// expires last counts.
    pub fn add_authorities(&mut self, place: String, pem: &[u8]) {
        self.add(place, Expiry::of_each_in(pem).into_iter().max());
    }

    /// Connects to a server, if it uses TLS, and adds the chain that it presents.
    pub async fn add_served(&mut self, url: &str, server_name: Option<&str>) {
        if !url.starts_with("https://") {
            return;
        }
        match tokio::time::timeout(self.dial_timeout, fetch_expiry(url, server_name)).await {
            Ok(Ok(expiry)) => self.add(format!("the certificate that {url} serves"), expiry),
            Ok(Err(cause)) => self.failures.push(format!("{url}: {cause}")),
            Err(_) => self.failures.push(format!("{url}: no handshake within {:?}", self.dial_timeout)),
        }
    }

    fn add(&mut self, place: String, expiry: Option<Expiry>) {
        if let Some(expiry) = expiry {
            self.found.push(Found { place, expiry });
        }
    }

    /// Reports the certificates that have expired or soon will.
    pub fn check(self, report: &mut Report) {
        for cause in self.failures {
            report.add_incomplete(CHECK, cause);
        }
        for Found { place, expiry } in self.found {
            let seconds_left = expiry.unix_seconds - Time::now().seconds();
            let distance = Duration::from_secs(seconds_left.unsigned_abs());
            let when = if seconds_left <= 0 {
                format!("expired {} ago", format_duration(distance))
            } else if distance <= self.warning_period {
                format!("expires in {}", format_duration(distance))
            } else {
                continue;
            };
            let date = Time::from_unix(expiry.unix_seconds, 0).map(Time::text).unwrap_or_default();
            let problem = format!("{} {when}, at {date}.", expiry.subject);
            let fix = "Issue it again: `kubeadm certs renew all` on kubeadm's hosts, or whatever made it. `keelson up` \
                       renews its own while it runs; copy its kubeconfig anew.";
            report.add(Problem { check: CHECK, subject: place, problem, fix: fix.into() });
        }
    }
}

/// The earliest expiry in the chain that a server presents.
///
/// The handshake accepts any certificate, since an expired one is what it looks for. Nothing is sent after it.
async fn fetch_expiry(url: &str, server_name: Option<&str>) -> Result<Option<Expiry>, Box<dyn std::error::Error>> {
    let uri: http::Uri = url.parse()?;
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    let config = client_config_with(Arc::new(WithoutAuthority::AcceptAny), None);
    let socket = TcpStream::connect((host, uri.port_u16().unwrap_or(443))).await?;
    let name = ServerName::try_from(server_name.unwrap_or(host).to_owned())?;
    let stream = TlsConnector::from(Arc::new(config)).connect(name, socket).await?;
    let (_, connection) = stream.get_ref();
    Ok(connection.peer_certificates().unwrap_or_default().iter().filter_map(Expiry::of).min())
}
