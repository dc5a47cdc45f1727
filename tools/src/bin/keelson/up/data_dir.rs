//! The data directory of `keelson up`: its lock, its certificates and its kubeconfig.

use std::convert::Infallible;
use std::fs::Permissions;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use keelson_engine::disk::{Directory, WriteMethod};
use keelson_net::pki::{self, Authority, Identity, write_private};
use tempfile::TempDir;

const LOOPBACK_HOSTS: &[&str] = &["localhost", "127.0.0.1"];
/// Certificates are reissued when they have 90 days left, so this is often enough.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(3600);
/// Files that a start may replace, and whose names other tools use too.
const REPLACED_FILES: &[&str] =
    &["kubeconfig", "pki/apiserver.crt", "pki/apiserver.key", "pki/admin.crt", "pki/admin.key"];
/// Either of these shows that `keelson up` has run here. A first run makes one before any of [`REPLACED_FILES`].
const MARKER_FILES: &[&str] = &["pki/store-ca.key", "store/manifest"];

/// A data directory, locked against other processes until this is dropped.
pub struct DataDir {
    /// Always absolute.
    pub path: PathBuf,
    /// Where clients reach the API.
    pub api_address: SocketAddr,
    /// The names and addresses in the API server's certificate.
    pub api_hosts: Vec<String>,
    _lock: Directory,
    /// Removes a temporary directory when dropped.
    _temporary: Option<TempDir>,
}

/// The API server's certificates and keys.
pub struct ApiserverFiles {
    /// The certificate of the authority that issued `serving` and `admin`.
    pub authority: PathBuf,
    pub serving: Identity,
    /// A client certificate in the group `system:masters`.
    pub admin: Identity,
    /// The key that signs service account tokens.
    pub signing_key: PathBuf,
    /// The text of a kubeconfig for `admin`.
    kubeconfig: String,
}

/// The store's certificates and keys. They have an authority of their own, so that no user of the API server can
/// connect to the store.
pub struct StoreFiles {
    /// The certificate of the authority that issued `serving` and `client`.
    pub authority: PathBuf,
    pub serving: Identity,
    pub client: Identity,
}

impl DataDir {
    /// Opens the directory at `path`, or creates it.
    pub fn open(path: &Path) -> Result<Self> {
        let path = std::path::absolute(path)?;
        refuse_foreign_files(&path)?;
        Ok(Self {
            _lock: Directory::lock(&path, WriteMethod::Pwrite)?,
            path,
            api_address: SocketAddr::from((Ipv4Addr::LOCALHOST, 0)),
            api_hosts: LOOPBACK_HOSTS.iter().map(ToString::to_string).collect(),
            _temporary: None,
        })
    }

    /// Creates a directory that is removed when this is dropped.
    pub fn temporary() -> Result<Self> {
        let temporary = tempfile::Builder::new()
            .prefix("keelson-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .context("cannot make a temporary directory")?;
        let opened = Self::open(temporary.path())?;
        Ok(Self { _temporary: Some(temporary), ..opened })
    }

    pub fn api_url(&self) -> String {
        format!("https://{}", self.api_address)
    }

    pub fn kubeconfig_path(&self) -> PathBuf {
        self.path.join("kubeconfig")
    }

    /// The data directory of a store that runs in this process.
    pub fn store_path(&self) -> PathBuf {
        self.path.join("store")
    }

    /// Where the processes of a cluster write their logs.
    pub fn log_dir(&self) -> PathBuf {
        self.path.join("logs")
    }

    /// Records where the store serves clients, for `keelctl --data-dir`.
    pub fn write_store_urls(&self, urls: &[String]) -> Result<()> {
        write_private(&self.path.join("store-url"), &format!("{}\n", urls.join(",")))?;
        Ok(())
    }

    pub fn write_kubeconfig(&self, files: &ApiserverFiles) -> Result<()> {
        write_private(&self.kubeconfig_path(), &files.kubeconfig)?;
        Ok(())
    }

    /// Issues those of the store's certificates that are missing or near their end.
    ///
    /// Call this before [`Self::issue_apiserver_files`], because it makes one of the [`MARKER_FILES`].
    pub fn issue_store_files(&self) -> Result<StoreFiles> {
        let authority = Authority::open(&self.path.join("pki"), "store-ca", "keelson-store")?;
        Ok(StoreFiles {
            authority: authority.cert_path().into(),
            serving: authority.server("store", LOOPBACK_HOSTS)?,
            client: authority.client("store-client", "root", &[])?,
        })
    }

    /// Issues those of the API server's certificates that are missing or near their end.
    pub fn issue_apiserver_files(&self) -> Result<ApiserverFiles> {
        let authority = Authority::open(&self.path.join("pki"), "ca", "keelson")?;
        let hosts: Vec<&str> = self.api_hosts.iter().map(String::as_str).collect();
        let serving = authority.server("apiserver", &hosts)?;
        let admin = authority.client("admin", "admin", &["system:masters"])?;
        Ok(ApiserverFiles {
            authority: authority.cert_path().into(),
            signing_key: pki::signing_key(&self.path.join("pki/sa.key"))?,
            kubeconfig: pki::kubeconfig(&self.api_url(), &authority, &admin),
            serving,
            admin,
        })
    }

    pub async fn keep_renewing_certificates(&self) -> Infallible {
        loop {
            tokio::time::sleep(RENEWAL_INTERVAL).await;
            if let Err(error) = self.renew_certificates() {
                tracing::warn!("cannot renew the certificates: {error:#}");
            }
        }
    }

    /// The servers notice new files by themselves. The user may have edited the kubeconfig, so it is replaced only
    /// when its certificate is.
    fn renew_certificates(&self) -> Result<()> {
        let old_certificate = std::fs::read_to_string(self.path.join("pki/admin.crt")).ok();
        self.issue_store_files()?;
        let files = self.issue_apiserver_files()?;
        if old_certificate.as_ref() != Some(&files.admin.cert_pem) {
            self.write_kubeconfig(&files)?;
        }
        Ok(())
    }
}

/// Refuses a store's own data directory, where we would start an empty cluster beside the data. Also refuses a
/// directory in which we would replace another program's files.
fn refuse_foreign_files(directory: &Path) -> Result<()> {
    ensure!(!directory.join("member").is_dir(), keelson_engine::Error::EtcdDirectory { path: directory.into() });
    ensure!(
        !directory.join("manifest").exists(),
        "{} is the data directory of `keelson store`; to serve it here, move it to DIR/store",
        directory.display()
    );

    let is_ours = MARKER_FILES.iter().any(|name| directory.join(name).exists());
    if is_ours {
        return Ok(());
    }
    for name in REPLACED_FILES {
        let path = directory.join(name);
        if path.exists() {
            bail!("{} is not Keelson's, and would be replaced; choose another --data-dir", path.display());
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::fs::{read_to_string, write};

    use super::*;

    #[test]
    fn renewing_replaces_the_kubeconfig_only_with_its_certificate() {
        let data_dir = DataDir::temporary().unwrap();
        let kubeconfig = data_dir.kubeconfig_path();
        data_dir.renew_certificates().unwrap();

        write(&kubeconfig, "edited").unwrap();
        data_dir.renew_certificates().unwrap();
        assert_eq!(read_to_string(&kubeconfig).unwrap(), "edited");

        for name in ["pki/admin.crt", "pki/store.crt"] {
            write(data_dir.path.join(name), "").unwrap();
        }
        data_dir.renew_certificates().unwrap();
        assert_eq!(read_to_string(&kubeconfig).unwrap(), data_dir.issue_apiserver_files().unwrap().kubeconfig);
        assert!(read_to_string(data_dir.path.join("pki/store.crt")).unwrap().contains("CERTIFICATE"));
    }
}
