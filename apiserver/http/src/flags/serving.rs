//! The flags for the server's address, its certificate and its timeouts.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use http::HeaderValue;
use keelson_net::pki::{self, Authority};
use keelson_text::flags::GoStyle;
use keelson_text::go::parse_duration;

use crate::Error;

#[derive(clap::Args)]
#[command(next_help_heading = "Serving")]
pub struct ServingFlags {
    /// The address to listen on [default: 127.0.0.1, or all addresses if --advertise-address is not a loopback address]
    #[arg(long, value_name = "IP")]
    pub bind_address: Option<IpAddr>,
    /// The port to listen on [default: 6443]
    #[arg(long, value_name = "PORT")]
    pub secure_port: Option<u16>,
    /// The port at which clients reach the server, where `keelson up` relays their connections
    #[arg(long, hide = true)]
    pub keelson_advertise_port: Option<u16>,
    /// The host in the URL of the keys for service account tokens [default: the advertised address]
    #[arg(long, value_name = "HOST")]
    pub external_hostname: Option<String>,
    /// The directives of a Strict-Transport-Security header for every response: any of max-age=SECONDS,
    /// includeSubDomains and preload
    #[arg(long, value_delimiter = ',', value_parser = parse_directive, value_name = "LIST")]
    strict_transport_security_directives: Vec<String>,
    /// Without --tls-cert-file, the server reads apiserver.crt and apiserver.key in this directory, or creates them
    /// with a lifetime of one year. Clients can trust apiserver.crt directly
    #[arg(long, default_value = "/var/run/kubernetes", value_name = "DIR")]
    cert_dir: PathBuf,
    /// The server's certificate chain
    #[arg(long, requires = "tls_private_key_file", file())]
    tls_cert_file: Option<PathBuf>,
    /// The private key of --tls-cert-file
    #[arg(long, requires = "tls_cert_file", file())]
    tls_private_key_file: Option<PathBuf>,
    /// The longest that a request other than a watch may take
    #[arg(long, default_value = "1m", value_parser = parse_duration, value_name = "DURATION")]
    pub request_timeout: Duration,
    /// How long to keep serving after SIGTERM, with /readyz failing
    #[arg(long, default_value = "0s", value_parser = parse_duration, value_name = "DURATION")]
    pub shutdown_delay_duration: Duration,
}

/// The files of the server's certificate chain and private key.
#[derive(Debug)]
pub struct IdentityFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

fn parse_directive(text: &str) -> Result<String, &'static str> {
    if text.starts_with("max-age=") || matches!(text, "includeSubDomains" | "preload") {
        return Ok(text.to_owned());
    }
    Err("the directives are max-age=SECONDS, includeSubDomains and preload")
}

impl ServingFlags {
    /// The `Strict-Transport-Security` header of every response.
    pub fn transport_security(&self) -> Result<Option<HeaderValue>, Error> {
        if self.strict_transport_security_directives.is_empty() {
            return Ok(None);
        }
        let header = HeaderValue::try_from(self.strict_transport_security_directives.join("; "));
        header.map(Some).map_err(Error::TransportSecurity)
    }

    /// The `HOST:PORT` at which clients outside the cluster find a server that advertises `public`.
    pub fn external_address(&self, public: SocketAddr) -> String {
        let Some(host) = &self.external_hostname else {
            return public.to_string();
        };
        match host.parse::<IpAddr>() {
            Ok(address) => SocketAddr::new(address, public.port()).to_string(),
            Err(_) if host.contains(':') => host.clone(),
            Err(_) => format!("{host}:{}", public.port()),
        }
    }

    /// The files to serve with. If a certificate has to be made, it is valid for `hosts`.
    pub fn identity(&self, hosts: &[String]) -> Result<IdentityFiles, Error> {
        match (&self.tls_cert_file, &self.tls_private_key_file) {
            (Some(certificate), Some(key)) => Ok(IdentityFiles { certificate: certificate.clone(), key: key.clone() }),
            _ => self.identity_in_cert_dir(hosts),
        }
    }

    /// An existing certificate is never replaced, since it may be the user's.
    fn identity_in_cert_dir(&self, hosts: &[String]) -> Result<IdentityFiles, Error> {
        let files = IdentityFiles {
            certificate: self.cert_dir.join("apiserver.crt"),
            key: self.cert_dir.join("apiserver.key"),
        };
        if files.certificate.exists() {
            return Ok(files);
        }

        // A key without a certificate is overwritten only if it is a copy of the key that this server made.
        let authority_dir = self.cert_dir.join("self-signed");
        if let Ok(key) = fs::read(&files.key)
            && fs::read(authority_dir.join("apiserver.key")).ok() != Some(key)
        {
            return Err(Error::KeyWithoutCertificate { key: files.key, certificate: files.certificate });
        }
        write_self_signed(&files, &authority_dir, hosts).map_err(Error::SelfSignedCertificate)?;
        Ok(files)
    }
}

/// The certificate is followed by its authority's, so that clients can trust the file itself, as with kube-apiserver.
fn write_self_signed(files: &IdentityFiles, authority_dir: &Path, hosts: &[String]) -> Result<(), pki::Error> {
    let authority = Authority::open(authority_dir, "ca", "keelson-apiserver")?;
    let hosts: Vec<_> = hosts.iter().map(String::as_str).collect();
    let identity = authority.server("apiserver", &hosts)?;
    pki::write_private(&files.key, &identity.key_pem)?;
    pki::write_private(&files.certificate, &(identity.cert_pem + authority.cert_pem()))
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    #[test]
    fn a_lone_key_in_the_cert_dir_is_replaced_only_if_it_is_ours() {
        let directory = tempfile::tempdir().unwrap();
        let arguments = ["apiserver", "--cert-dir", directory.path().to_str().unwrap()];
        let matches = ServingFlags::augment_args(Command::new("apiserver")).get_matches_from(arguments);
        let flags = ServingFlags::from_arg_matches(&matches).unwrap();
        let hosts = ["localhost".to_owned()];
        let IdentityFiles { certificate, key } = flags.identity_in_cert_dir(&hosts).unwrap();
        fs::remove_file(&certificate).unwrap();
        flags.identity_in_cert_dir(&hosts).unwrap();

        fs::remove_file(&certificate).unwrap();
        fs::write(&key, "mine").unwrap();
        assert!(flags.identity_in_cert_dir(&hosts).unwrap_err().to_string().contains("apiserver.key has no"));
        assert_eq!(fs::read_to_string(key).unwrap(), "mine");
    }
}
