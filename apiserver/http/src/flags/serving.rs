//! The flags that say where and as whom the server listens.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use http::HeaderValue;
use keelson_net::pki::Authority;

use crate::Error;

#[derive(clap::Args)]
#[command(next_help_heading = "Serving")]
pub struct ServingFlags {
    /// The address to listen on [default: 127.0.0.1, or all if --advertise-address is not a loopback address]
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
    /// Sent as Strict-Transport-Security: any of max-age=SECONDS, includeSubDomains and preload
    #[arg(long, value_delimiter = ',', value_parser = directive, value_name = "LIST")]
    strict_transport_security_directives: Vec<String>,
    /// Where apiserver.crt and apiserver.key are, or are made, if --tls-cert-file is not given
    #[arg(long, default_value = "/var/run/kubernetes", value_name = "DIR")]
    cert_dir: PathBuf,
    /// The server's certificate chain
    #[arg(long, requires = "tls_private_key_file", value_name = "FILE")]
    tls_cert_file: Option<PathBuf>,
    /// The key of --tls-cert-file
    #[arg(long, requires = "tls_cert_file", value_name = "FILE")]
    tls_private_key_file: Option<PathBuf>,
    /// The longest that a request other than a watch may take
    #[arg(long, default_value = "1m", value_parser = keelson_text::go::parse_duration, value_name = "DURATION")]
    pub request_timeout: Duration,
    /// How long to go on serving after SIGTERM, with /readyz failing
    #[arg(long, default_value = "0s", value_parser = keelson_text::go::parse_duration, value_name = "DURATION")]
    pub shutdown_delay_duration: Duration,
}

fn directive(text: &str) -> Result<String, &'static str> {
    if text.starts_with("max-age=") || matches!(text, "includeSubDomains" | "preload") {
        return Ok(text.to_owned());
    }
    Err("the directives are max-age=SECONDS, includeSubDomains and preload")
}

impl ServingFlags {
    /// The `Strict-Transport-Security` header of every answer.
    pub fn transport_security(&self) -> Result<Option<HeaderValue>, Error> {
        if self.strict_transport_security_directives.is_empty() {
            return Ok(None);
        }
        let header = HeaderValue::try_from(self.strict_transport_security_directives.join("; "));
        header
            .map(Some)
            .map_err(|error| Error::new(format!("--strict-transport-security-directives: {error}")))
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

    /// The files of the server's certificate chain and key. If they have to be made, they are for `hosts`.
    pub fn identity(&self, hosts: &[String]) -> Result<(PathBuf, PathBuf), Error> {
        let given = self.tls_cert_file.clone().zip(self.tls_private_key_file.clone());
        given.map_or_else(|| self.pair_in_cert_dir(hosts), Ok)
    }

    /// A pair that is there is the user's, and is never touched. One that we make is followed by its authority, so
    /// that clients can trust the file itself, as they do upstream's.
    fn pair_in_cert_dir(&self, hosts: &[String]) -> Result<(PathBuf, PathBuf), Error> {
        let [cert_file, key_file] = ["apiserver.crt", "apiserver.key"].map(|name| self.cert_dir.join(name));
        if !cert_file.exists() {
            let made = self.cert_dir.join("self-signed");
            if fs::read(&key_file).is_ok_and(|key| Some(key) != fs::read(made.join("apiserver.key")).ok()) {
                let cert = cert_file.display();
                let key = key_file.display();
                return Err(Error::new(format!("{key} has no {cert} beside it; add that, or remove the key")));
            }
            let make = || {
                let authority = Authority::open(&made, "ca", "keelson-apiserver")?;
                let pair = authority.server("apiserver", &Vec::from_iter(hosts.iter().map(String::as_str)))?;
                keelson_net::pki::write_private(&key_file, &pair.key_pem)?;
                keelson_net::pki::write_private(&cert_file, &(pair.cert_pem + authority.cert_pem()))
            };
            make().map_err(|error| Error::new(format!("cannot make a certificate in --cert-dir: {error}")))?;
        }
        Ok((cert_file, key_file))
    }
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
        let (cert, key) = flags.pair_in_cert_dir(&hosts).unwrap();
        fs::remove_file(&cert).unwrap();
        flags.pair_in_cert_dir(&hosts).unwrap();

        fs::remove_file(&cert).unwrap();
        fs::write(&key, "mine").unwrap();
        assert!(flags.pair_in_cert_dir(&hosts).unwrap_err().to_string().contains("apiserver.key has no"));
        assert_eq!(fs::read_to_string(key).unwrap(), "mine");
    }
}
