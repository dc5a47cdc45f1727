//! TLS for one side, clients or peers. The files are looked at for each new connection, and read again if they changed.

use std::io;
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use keelson_settings::{self as settings, Place, Url};
use keelson_tls::Certificate;
use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::tls_config::Configs;
use super::{Accepted, Stream, socket};
use crate::Error;

/// Enough of each file's metadata to tell that it was rewritten or replaced.
type Stamps = Vec<Option<(u64, u64, i64, i64)>>;

pub(crate) struct Tls {
    settings: settings::Tls,
    current: Mutex<(Stamps, Option<Configs>)>,
}

impl Tls {
    pub fn new(settings: &settings::Tls) -> Result<Self, Error> {
        let stamps = stamps(settings);
        let used = settings.identity.is_some() || settings.self_signed || settings.trusted_ca.is_some();
        let configs = used
            .then(|| Configs::load(settings))
            .transpose()
            .map_err(|error| Error::Tls(error.to_string()))?;
        Ok(Self { settings: settings.clone(), current: Mutex::new((stamps, configs)) })
    }

    fn configs(&self) -> io::Result<Configs> {
        let stamps = stamps(&self.settings);
        let mut current = self.current.lock();
        if current.0 != stamps || current.1.is_none() {
            current.0 = stamps;
            match Configs::load(&self.settings) {
                Ok(configs) => {
                    tracing::info!("loaded the certificates again");
                    current.1 = Some(configs);
                }
                // A certificate and its key are rarely replaced in the same instant.
                Err(error) => tracing::warn!(%error, "keeping the certificates from before"),
            }
        }
        current.1.clone().ok_or_else(|| io::Error::other("TLS is not set up"))
    }

    /// Gives the stream and, if certificates name users here, the caller's common name.
    pub async fn accept(&self, accepted: Accepted, secure: bool) -> io::Result<(Stream, Option<Arc<str>>)> {
        let from = accepted.from;
        let stream = accepted.into_stream()?;
        if !secure {
            return Ok((stream, None));
        }
        let configs = self.configs()?;
        let config = configs.server.clone().ok_or_else(|| io::Error::other("there is no certificate to serve"))?;
        let stream = TlsAcceptor::from(config).accept(stream).await?;
        let name = self.check(stream.get_ref().1.peer_certificates(), &configs, from).await?;
        Ok((Box::new(stream), name.filter(|_| self.settings.client_cert_auth)))
    }

    /// The limits on a chain that its authority vouches for. Gives the common name of its first certificate.
    async fn check(
        &self,
        chain: Option<&[CertificateDer<'_>]>,
        configs: &Configs,
        from: Option<IpAddr>,
    ) -> io::Result<Option<Arc<str>>> {
        let chain: Result<Vec<_>, _> = chain.unwrap_or_default().iter().map(|der| Certificate::parse(der)).collect();
        let chain = chain.map_err(io::Error::other)?;
        let Some(certificate) = chain.first() else { return Ok(None) };
        if let Some(revoked) = chain.iter().find(|link| configs.revoked.contains(link.serial())) {
            let serial: String = revoked.serial().iter().map(|byte| format!("{byte:02x}")).collect();
            return Err(io::Error::other(format!("the certificate {serial} is revoked")));
        }
        let settings::Tls { allowed_common_names, allowed_hostnames, checks_address, .. } = &self.settings;
        let name = certificate.common_name();
        if !allowed_common_names.is_empty()
            && !allowed_common_names.iter().any(|allowed| Some(allowed.as_str()) == name)
        {
            return Err(io::Error::other(format!("the common name {name:?} is not allowed")));
        }
        if !allowed_hostnames.is_empty() && !allowed_hostnames.iter().any(|host| certificate.matches_host(host)) {
            return Err(io::Error::other("the certificate is for none of the allowed host names"));
        }
        if *checks_address
            && let Some(from) = from
            && !may_be_at(certificate, from).await
        {
            return Err(io::Error::other(format!("the certificate is not for the caller's address, {from}")));
        }
        Ok(name.map(Arc::from))
    }

    pub async fn dial(&self, url: &Url) -> io::Result<Stream> {
        let stream = socket::dial(&url.place).await?;
        if !url.secure {
            return Ok(stream);
        }
        let host = if let Place::Tcp { host, .. } = &url.place {
            host
        } else {
            "localhost"
        };
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let configs = self.configs()?;
        let stream = TlsConnector::from(configs.client.clone()).connect(name, stream).await?;
        // The log goes to whoever is dialled, so refusing that member's own calls is not enough.
        let refused = |error| io::Error::new(io::ErrorKind::InvalidData, error);
        self.check(stream.get_ref().1.peer_certificates(), &configs, None).await.map_err(refused)?;
        Ok(Box::new(stream))
    }
}

/// Whether a certificate lists `address`, or a DNS name that resolves to it, or no host at all. A wildcard cannot be
/// resolved, and passes.
async fn may_be_at(certificate: &Certificate, address: IpAddr) -> bool {
    if certificate.matches_host(&address.to_string()) {
        return true;
    }
    for host in certificate.dns_names() {
        let found = tokio::net::lookup_host((host.as_str(), 0));
        if host.starts_with("*.") || found.await.is_ok_and(|mut found| found.any(|each| each.ip() == address)) {
            return true;
        }
    }
    certificate.dns_names().is_empty() && certificate.addresses().is_empty()
}

fn stamps(settings: &settings::Tls) -> Stamps {
    let pairs = settings.identity.iter().chain(&settings.dial_identity).flat_map(|(cert, key)| [cert, key]);
    let stamp = |metadata: std::fs::Metadata| (metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec());
    pairs
        .chain(&settings.trusted_ca)
        .chain(&settings.crl)
        .map(|path| path.metadata().ok().map(stamp))
        .collect()
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

    use super::*;

    /// Writes `ca.crt`, a certificate and a key for each name, and `crl.der`, which revokes the last of them.
    fn make_pki(folder: &Path, names: &[&str]) {
        let params = |name: &str, serial: u64| {
            let mut params = CertificateParams::new(["127.0.0.1".into(), "localhost".into()]).unwrap();
            params.distinguished_name.push(DnType::CommonName, name);
            params.serial_number = Some(serial.into());
            params
        };
        let mut authority = params("ca", 1000);
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        std::fs::write(folder.join("ca.crt"), authority.pem()).unwrap();
        for (serial, name) in (1..).zip(names) {
            let key = KeyPair::generate().unwrap();
            let certificate = params(name, serial).signed_by(&key, &authority).unwrap();
            std::fs::write(folder.join(format!("{name}.crt")), certificate.pem()).unwrap();
            std::fs::write(folder.join(format!("{name}.key")), key.serialize_pem()).unwrap();
        }
        let long_ago = rcgen::date_time_ymd(2020, 1, 1);
        let revoked = rcgen::RevokedCertParams {
            serial_number: (names.len() as u64).into(),
            revocation_time: long_ago,
            reason_code: None,
            invalidity_date: None,
        };
        let list = rcgen::CertificateRevocationListParams {
            this_update: long_ago,
            next_update: rcgen::date_time_ymd(2021, 1, 1),
            crl_number: 1u64.into(),
            issuing_distribution_point: None,
            revoked_certs: vec![revoked],
            key_identifier_method: rcgen::KeyIdMethod::Sha256,
        };
        std::fs::write(folder.join("crl.der"), list.signed_by(&authority).unwrap().der()).unwrap();
    }

    /// What the caller and the callee each make of one connection.
    async fn connect(caller: &settings::Tls, callee: &settings::Tls) -> [Result<(), String>; 2] {
        let listener = socket::bind(&["https://127.0.0.1:0".parse().unwrap()]).unwrap().remove(0);
        let url = listener.bound.clone();
        let (sender, mut callers) = tokio::sync::mpsc::channel(1);
        tokio::spawn(listener.run(keelson_listen::Callers::Peers, move |accepted, _| drop(sender.try_send(accepted))));
        let caller = Tls::new(caller).unwrap();
        let callee = Tls::new(callee).unwrap();
        let (dialled, accepted) =
            tokio::join!(caller.dial(&url), async { callee.accept(callers.recv().await.unwrap(), true).await });
        [dialled.map(drop), accepted.map(drop)].map(|result| result.map_err(|error| error.to_string()))
    }

    #[tokio::test]
    async fn a_member_that_is_not_allowed_or_is_revoked_is_neither_heard_nor_dialled() {
        let pki = std::env::temp_dir().join(format!("keelson-pki-{:x}", crate::random_id()));
        std::fs::create_dir(&pki).unwrap();
        make_pki(&pki, &["member", "other", "revoked"]);
        let lenient = |name: &str| settings::Tls {
            identity: Some((pki.join(format!("{name}.crt")), pki.join(format!("{name}.key")))),
            trusted_ca: Some(pki.join("ca.crt")),
            min_version: 2,
            max_version: 3,
            ..Default::default()
        };
        let allowed_common_names = vec!["member".into(), "revoked".into()];
        let strict = settings::Tls { allowed_common_names, crl: Some(pki.join("crl.der")), ..lenient("member") };
        assert_eq!(connect(&strict, &strict).await, [Ok(()), Ok(())]);
        for (name, cause) in [("other", "is not allowed"), ("revoked", "is revoked")] {
            assert!(connect(&strict, &lenient(name)).await[0].as_ref().unwrap_err().contains(cause));
            assert!(connect(&lenient(name), &strict).await[1].as_ref().unwrap_err().contains(cause));
        }
        std::fs::remove_dir_all(pki).unwrap();
    }
}
