//! The flags that say where and as whom the server listens.

use std::fs;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use keelson_pki::Authority;

use crate::Error;

#[derive(clap::Args)]
#[command(next_help_heading = "Serving")]
pub struct ServingFlags {
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1", value_name = "IP")]
    pub bind_address: IpAddr,
    /// The port to listen on
    #[arg(long, default_value_t = 6443, value_name = "PORT")]
    pub secure_port: u16,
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
    #[arg(long, default_value = "1m", value_parser = humantime::parse_duration, value_name = "DURATION")]
    pub request_timeout: Duration,
    /// How long to go on serving after SIGTERM, with /readyz failing
    #[arg(long, default_value = "0s", value_parser = humantime::parse_duration, value_name = "DURATION")]
    pub shutdown_delay_duration: Duration,
}

impl ServingFlags {
    /// The files of the server's certificate chain and key.
    pub fn identity(&self) -> Result<(PathBuf, PathBuf), Error> {
        self.tls_cert_file.clone().zip(self.tls_private_key_file.clone()).map_or_else(|| self.pair_in_cert_dir(), Ok)
    }

    /// A pair that is there is the user's, and is never touched. One that we make is followed by its authority, so
    /// that clients can trust the file itself, as they do upstream's.
    fn pair_in_cert_dir(&self) -> Result<(PathBuf, PathBuf), Error> {
        let [cert_file, key_file] = ["apiserver.crt", "apiserver.key"].map(|name| self.cert_dir.join(name));
        if !cert_file.exists() {
            let made = self.cert_dir.join("self-signed");
            if fs::read(&key_file).is_ok_and(|key| Some(key) != fs::read(made.join("apiserver.key")).ok()) {
                let (cert, key) = (cert_file.display(), key_file.display());
                return Err(Error::new(format!("{key} has no {cert} beside it; add that, or remove the key")));
            }
            let make = || {
                let authority = Authority::open(&made, "ca", "keelson-apiserver")?;
                let address = self.bind_address.to_string();
                let pair = authority.server("apiserver", &["localhost", "127.0.0.1", "::1", &address])?;
                keelson_pki::write_private(&key_file, &pair.key_pem)?;
                keelson_pki::write_private(&cert_file, &(pair.cert_pem + authority.cert_pem()))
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
        let (cert, key) = flags.pair_in_cert_dir().unwrap();
        fs::remove_file(&cert).unwrap();
        flags.pair_in_cert_dir().unwrap();

        fs::remove_file(&cert).unwrap();
        fs::write(&key, "mine").unwrap();
        assert!(flags.pair_in_cert_dir().unwrap_err().to_string().contains("apiserver.key has no"));
        assert_eq!(fs::read_to_string(key).unwrap(), "mine");
    }
}
