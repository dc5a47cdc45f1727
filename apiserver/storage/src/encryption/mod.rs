//! Encryption of stored values, in the form that kube-apiserver reads and writes.

mod cipher;
mod config;

use std::path::PathBuf;
use std::sync::Arc;

use crate::{Opened, Transformer};
use bytes::Bytes;
use keelson_net::files::{REFRESH_PERIOD, Reloadable};
use keelson_text::flags::GoStyle;

use config::{Config, Provider};

#[derive(clap::Args, Clone)]
#[group(id = "encryption")]
#[command(next_help_heading = "Encryption at rest")]
pub struct Flags {
    /// An EncryptionConfiguration, with the providers aescbc, aesgcm, secretbox and identity
    #[arg(long, value_name = "FILE")]
    encryption_provider_config: Option<PathBuf>,
    /// Read it again when it changes
    #[arg(long, switch())]
    encryption_provider_config_automatic_reload: Option<bool>,
}

pub struct Encryption {
    path: PathBuf,
    reloads: bool,
    config: Reloadable<Config>,
}

struct Sealer {
    encryption: Arc<Encryption>,
    group: String,
    plural: String,
}

impl Encryption {
    pub fn new(flags: &Flags) -> Result<Option<Arc<Self>>, String> {
        let Some(path) = flags.encryption_provider_config.clone() else {
            return Ok(None);
        };
        let config = Reloadable::new(vec![path.clone()], |_| Config::read(&path))?;
        let reloads = flags.encryption_provider_config_automatic_reload == Some(true);
        Ok(Some(Arc::new(Self { path, reloads, config })))
    }

    /// `None` if the resource is not encrypted, and cannot come to be.
    pub fn transform(self: &Arc<Self>, group: &str, plural: &str) -> Option<Arc<dyn Transformer>> {
        let sealer = Sealer { encryption: Arc::clone(self), group: group.to_owned(), plural: plural.to_owned() };
        (self.reloads || self.config.get().providers(group, plural).is_some()).then(|| Arc::new(sealer) as _)
    }

    /// Follows the file, if that was asked for. A broken one leaves the last good one in force.
    pub async fn maintain(self: Arc<Self>) {
        if !self.reloads {
            return;
        }
        loop {
            tokio::time::sleep(REFRESH_PERIOD).await;
            self.config.refresh(|_| Config::read(&self.path));
        }
    }
}

impl Transformer for Sealer {
    fn seal(&self, key: &[u8], plain: Bytes) -> Result<Bytes, String> {
        match self.encryption.config.get().providers(&self.group, &self.plural).and_then(<[_]>::first) {
            None | Some(Provider::Identity) => Ok(plain),
            Some(Provider::Key { cipher, prefix, secret }) => {
                let sealed = cipher.seal(secret, key, &plain).ok_or("the value cannot be encrypted")?;
                Ok([prefix.as_bytes(), &sealed].concat().into())
            }
        }
    }

    fn open(&self, key: &[u8], stored: Bytes) -> Result<Opened, String> {
        let config = self.encryption.config.get();
        let is_sealed = stored.starts_with(b"k8s:enc:");
        let open = |(provider, position): (&Provider, usize)| {
            let plain = match provider {
                Provider::Identity => Some(stored.clone()).filter(|_| !is_sealed)?,
                Provider::Key { cipher, prefix, secret } => {
                    cipher.open(secret, key, stored.strip_prefix(prefix.as_bytes())?)?.into()
                }
            };
            Some(Opened { plain, stale: position > 0 })
        };
        let providers = config.providers(&self.group, &self.plural).unwrap_or(&[Provider::Identity]);
        let cause = if is_sealed {
            "no configured key decrypts it"
        } else {
            "it is not encrypted, and `identity` is not a provider"
        };
        providers.iter().zip(0..).find_map(open).ok_or_else(|| cause.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=";

    fn configured(sections: &str) -> Result<Arc<Encryption>, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        let head = "\u{feff}apiVersion: apiserver.config.k8s.io/v1 \r\nkind: EncryptionConfiguration\r\n\r\n";
        std::fs::write(&file, format!("{head}resources: [{sections}]")).unwrap();
        let flags = Flags {
            encryption_provider_config: Some(file.path().into()),
            encryption_provider_config_automatic_reload: None,
        };
        Encryption::new(&flags).map(Option::unwrap)
    }

    fn secrets(providers: &[&str]) -> Arc<dyn Transformer> {
        let provider = |name: &&str| format!("{{{name}: {{keys: [{{name: k, secret: {SECRET}}}]}}}}");
        let providers = providers.iter().map(provider).collect::<Vec<_>>().join(",");
        configured(&format!("{{resources: [secrets], providers: [{providers}]}}"))
            .unwrap()
            .transform("", "secrets")
            .unwrap()
    }

    #[test]
    fn the_first_provider_seals_and_any_opens() {
        let all = ["aescbc", "aesgcm", "secretbox", "identity"];
        for name in all {
            let stored = secrets(&[name]).seal(b"/a", "hunter2".into()).unwrap();
            assert_eq!(stored.starts_with(format!("k8s:enc:{name}:v1:k:").as_bytes()), name != "identity");
            let Opened { plain, stale } = secrets(&all).open(b"/a", stored.clone()).unwrap();
            assert_eq!((&*plain, stale), (&b"hunter2"[..], name != "aescbc"));
            let others: Vec<_> = all.into_iter().filter(|other| *other != name).collect();
            assert!(secrets(&others).open(b"/a", stored.clone()).is_err());
            assert_eq!(secrets(&all).open(b"/b", stored.clone()).is_err(), name == "aesgcm");
            assert_eq!(secrets(&all).open(b"/a", stored.slice(..stored.len() - 1)).is_err(), name != "identity");
        }
    }

    #[test]
    fn a_wrong_file_is_named_without_its_keys() {
        for (sections, cause) in [
            (
                "{resources: [secrets], providers: [{aescbc: {keys: [{name: k, secret: c2hvcnQ=}]}}]}",
                "base64 of one of",
            ),
            ("{resources: [secrets], providers: [{aescbc: {keys: [c2hvcnQ=]}}]}", "found a string"),
            ("{resources: [secrets], providers: [{kms: {name: k}}]}", "kms is not supported"),
            ("{resources: ['*.*', secrets], providers: [{identity: {}}]}", "masked"),
        ] {
            let error = configured(sections).err().unwrap();
            assert!(error.contains(cause) && !error.contains("c2hvcnQ"), "{error}");
        }
    }
}
