//! The directory of `keelson up`: its lock, its certificates and its kubeconfig.

use std::convert::Infallible;
use std::fs::Permissions;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use keelson_engine::disk::{Directory, WriteMethod};
use keelson_net::pki::{Authority, kubeconfig, write_private};
use tempfile::{Builder, TempDir};

const LOOPBACK: &[&str] = &["localhost", "127.0.0.1"];
/// Certificates are reissued when they have 90 days left, so this is often enough.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(3600);
/// Files that a start may write anew, under names that other tools use too.
const REPLACED: &[&str] = &["kubeconfig", "pki/apiserver.crt", "pki/apiserver.key", "pki/admin.crt", "pki/admin.key"];
/// Either shows an earlier run. Both are made before any of `REPLACED`.
const OURS: &[&str] = &["pki/store-ca.key", "store/manifest"];

pub struct Home {
    pub path: PathBuf,
    /// Where clients reach the API.
    pub address: SocketAddr,
    /// The names and addresses in the API server's certificate.
    pub hosts: Vec<String>,
    _lock: Directory,
    _temporary: Option<TempDir>,
}

pub struct ApiFiles {
    /// Each with the API server's flag that names it.
    pub by_flag: [(&'static str, PathBuf); 5],
    /// The text of the administrator's.
    pub kubeconfig: String,
}

/// The store has an authority of its own, so that no user of the API server is one of its clients.
pub struct StoreFiles {
    pub authority: PathBuf,
    /// Each a certificate and its key.
    pub server: (PathBuf, PathBuf),
    pub client: (PathBuf, PathBuf),
}

impl Home {
    /// Without a path it is a temporary directory, which goes when this is dropped.
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let make = || Builder::new().prefix("keelson-").permissions(Permissions::from_mode(0o700)).tempdir();
        let temporary = path.is_none().then(make).transpose();
        let temporary = temporary.context("cannot make a temporary directory")?;
        let path = std::path::absolute(path.or(temporary.as_ref().map(TempDir::path)).unwrap_or(Path::new(".")))?;
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        let hosts = LOOPBACK.iter().map(ToString::to_string).collect();
        Ok(Self { _lock: lock(&path)?, path, address, hosts, _temporary: temporary })
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.path.join("kubeconfig")
    }

    /// The data directory of a store that runs in this process.
    pub fn store(&self) -> PathBuf {
        self.path.join("store")
    }

    /// For `keelctl --data-dir`.
    pub fn note_store(&self, urls: &[String]) -> Result<()> {
        Ok(write_private(&self.path.join("store-url"), &format!("{}\n", urls.join(",")))?)
    }

    /// Makes them, or renews them. This comes before `api_files`: see `OURS`.
    pub fn store_files(&self) -> Result<StoreFiles> {
        let authority = Authority::open(&self.path.join("pki"), "store-ca", "keelson-store")?;
        let [server, client] = [authority.server("store", LOOPBACK)?, authority.client("store-client", "root", &[])?]
            .map(|identity| (identity.cert_path, identity.key_path));
        Ok(StoreFiles { authority: authority.cert_path().into(), server, client })
    }

    /// Makes them, or renews them.
    pub fn api_files(&self) -> Result<ApiFiles> {
        let authority = Authority::open(&self.path.join("pki"), "ca", "keelson")?;
        let serving = authority.server("apiserver", &Vec::from_iter(self.hosts.iter().map(String::as_str)))?;
        let admin = authority.client("admin", "admin", &["system:masters"])?;
        let by_flag = [
            ("--tls-cert-file", serving.cert_path),
            ("--tls-private-key-file", serving.key_path),
            ("--client-ca-file", authority.cert_path().into()),
            ("--root-ca-file", authority.cert_path().into()),
            ("--service-account-signing-key-file", keelson_net::pki::signing_key(&self.path.join("pki/sa.key"))?),
        ];
        Ok(ApiFiles { by_flag, kubeconfig: kubeconfig(&self.url(), &authority, &admin) })
    }

    pub async fn keep_renewing(&self) -> Infallible {
        loop {
            tokio::time::sleep(RENEWAL_INTERVAL).await;
            if let Err(error) = self.renew() {
                tracing::warn!("cannot renew the certificates: {error:#}");
            }
        }
    }

    /// The servers notice new files by themselves. The kubeconfig is replaced only when it has to be.
    fn renew(&self) -> Result<()> {
        let certificate = || std::fs::read(self.path.join("pki/admin.crt")).ok();
        let before = certificate();
        let files = self.store_files().and_then(|_| self.api_files())?;
        if certificate() != before {
            write_private(&self.kubeconfig(), &files.kubeconfig)?;
        }
        Ok(())
    }
}

/// Refuses a store's own directory, beside whose data this would start an empty cluster, and one in which it would
/// replace someone else's files.
fn lock(directory: &Path) -> Result<Directory> {
    ensure!(!directory.join("member").is_dir(), keelson_engine::Error::EtcdDirectory { path: directory.into() });
    ensure!(
        !directory.join("manifest").exists(),
        "{} is the data directory of `keelson store`; to serve it here, move it to DIR/store",
        directory.display()
    );
    let has = |name: &&str| directory.join(name).exists();
    if let Some(name) = REPLACED.iter().copied().find(has).filter(|_| !OURS.iter().any(has)) {
        bail!(
            "{} is not Keelson's, and would be replaced; choose another --data-dir",
            directory.join(name).display()
        );
    }
    Ok(Directory::lock(directory, WriteMethod::Pwrite)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn renewing_replaces_the_kubeconfig_only_with_its_certificate() {
        let home = Home::open(None).unwrap();
        home.renew().unwrap();
        std::fs::write(home.kubeconfig(), "edited").unwrap();
        home.renew().unwrap();
        assert_eq!(std::fs::read_to_string(home.kubeconfig()).unwrap(), "edited");
        ["admin.crt", "store.crt"]
            .iter()
            .for_each(|name| std::fs::write(home.path.join("pki").join(name), "").unwrap());
        home.renew().unwrap();
        assert_eq!(std::fs::read_to_string(home.kubeconfig()).unwrap(), home.api_files().unwrap().kubeconfig);
        assert!(std::fs::read_to_string(home.path.join("pki/store.crt")).unwrap().contains("CERTIFICATE"));
    }
}
