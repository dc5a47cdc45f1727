//! Certificates near their end: in the files given, on the servers named, and in webhooks' bundles.

use std::sync::Arc;
use std::time::Duration;

use keelson_api::tls::{WithoutAuthority, client_config_with, normalize_pem};
use keelson_model::time::Time;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::report::{Problem, Report, roughly};

const CHECK: &str = "certificates";

pub struct Certificates {
    within: Duration,
    dial_timeout: Duration,
    /// Where each was found.
    found: Vec<(String, End)>,
    failures: Vec<String>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct End {
    unix_seconds: i64,
    name: String,
}

fn end(der: &CertificateDer<'_>) -> Option<End> {
    let (_, facts) = x509_parser::parse_x509_certificate(der).ok()?;
    Some(End { unix_seconds: facts.validity().not_after.timestamp(), name: facts.subject().to_string() })
}

fn ends(pem: &[u8]) -> impl Iterator<Item = End> {
    Vec::from_iter(CertificateDer::pem_slice_iter(&normalize_pem(pem)).flatten())
        .into_iter()
        .filter_map(|der| end(&der))
}

impl Certificates {
    pub fn new(within: Duration, dial_timeout: Duration) -> Self {
        Self { within, dial_timeout, found: Vec::new(), failures: Vec::new() }
    }

    /// A chain ends with the first of its links.
    pub fn add_chain(&mut self, place: String, pem: &[u8]) {
        self.found.extend(ends(pem).min().map(|end| (place, end)));
    }

    /// During a rotation a bundle keeps the old authority beside the new, so only the last counts.
    pub fn add_authorities(&mut self, place: String, pem: &[u8]) {
        self.found.extend(ends(pem).max().map(|end| (place, end)));
    }

    pub async fn add_served(&mut self, url: &str, server_name: Option<&str>) {
        if url.starts_with("https://") {
            match tokio::time::timeout(self.dial_timeout, served(url, server_name)).await {
                Ok(Ok(end)) => self.found.extend(end.map(|end| (format!("the certificate that {url} serves"), end))),
                Ok(Err(cause)) => self.failures.push(format!("{url}: {cause}")),
                Err(_) => self.failures.push(format!("{url}: no handshake within {:?}", self.dial_timeout)),
            }
        }
    }

    pub fn check(self, report: &mut Report) {
        self.failures.into_iter().for_each(|cause| report.attempt(CHECK, Err(cause)));
        for (subject, End { unix_seconds, name }) in self.found {
            let left = unix_seconds - Time::now().seconds();
            let span = Duration::from_secs(left.unsigned_abs());
            let date = Time::from_unix(unix_seconds, 0).map(Time::text);
            let when = match left {
                ..=0 => format!("expired {} ago", roughly(span)),
                _ if span <= self.within => format!("expires in {}", roughly(span)),
                _ => continue,
            };
            let problem = format!("{name} {when}, at {}.", date.unwrap_or_default());
            let fix = "Issue it again: `kubeadm certs renew all` on kubeadm's hosts, or whatever made it. `keelson up` \
                       renews its own while it runs; copy its kubeconfig anew.";
            report.add(Problem { check: CHECK, subject, problem, fix: fix.into() });
        }
    }
}

/// It takes any certificate, since an expired one is what it looks for, and sends nothing over the connection.
async fn served(url: &str, server_name: Option<&str>) -> Result<Option<End>, Box<dyn std::error::Error>> {
    let uri: http::Uri = url.parse()?;
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    let config = client_config_with(Arc::new(WithoutAuthority::AcceptAny), None);
    let socket = TcpStream::connect((host, uri.port_u16().unwrap_or(443))).await?;
    let name = ServerName::try_from(server_name.unwrap_or(host).to_owned())?;
    let stream = TlsConnector::from(Arc::new(config)).connect(name, socket).await?;
    Ok(stream.get_ref().1.peer_certificates().into_iter().flatten().filter_map(end).min())
}
