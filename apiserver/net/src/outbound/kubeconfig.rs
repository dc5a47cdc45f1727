//! The kubeconfig files that say where a webhook is and how to log in to it.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use keelson_model::{ValueExt, text};
use serde_json::Value;

use crate::outbound::{Error, Settings, parse_url};

pub struct Kubeconfig {
    path: PathBuf,
    document: Value,
}

impl Kubeconfig {
    pub fn read(path: &Path) -> Result<Self, Error> {
        let mut config = Self { path: path.to_owned(), document: Value::Null };
        let bytes = std::fs::read(path).map_err(|error| config.error(error))?;
        config.document = text::from_yaml(&bytes).map_err(|error| config.error(error))?.value;
        Ok(config)
    }

    /// The settings and the server's URL of the current context. Without one, the entries with no name count.
    pub fn current(&self) -> Result<(Settings, String), Error> {
        let current = self.document["current-context"].text();
        let context = match self.entry("context", current) {
            None if !current.is_empty() => return Err(self.error(format!("has no context {current:?}"))),
            context => context.unwrap_or(&Value::Null),
        };
        let cluster = context["cluster"].text();
        let user = context["user"].text();
        let cluster = self.entry("cluster", cluster).ok_or_else(|| match cluster {
            "" => self.error("has no current-context that names a cluster"),
            name => self.error(format!("has no cluster {name:?}")),
        })?;
        let url = cluster["server"].text();
        parse_url(url).map_err(|error| self.error(format!("server: {error}")))?;
        self.refuse(cluster, &["proxy-url"])?;
        let settings = Settings {
            authorities: self.data(cluster, "certificate-authority")?,
            server_name: given(&cluster["tls-server-name"]),
            insecure: cluster["insecure-skip-tls-verify"] == true,
            ..self.user(user)?.unwrap_or_default()
        };
        Ok((settings, url.to_owned()))
    }

    /// The names under `users`.
    pub fn users(&self) -> impl Iterator<Item = &str> {
        self.document["users"].items().iter().map(|user| user["name"].text())
    }

    /// Settings that hold one user's credentials and nothing else.
    pub fn user(&self, name: &str) -> Result<Option<Settings>, Error> {
        let Some(user) = self.entry("user", name) else { return Ok(None) };
        self.refuse(user, &["exec", "auth-provider", "as"])?;
        let identity = match (self.data(user, "client-certificate")?, self.data(user, "client-key")?) {
            (Some(chain), Some(key)) => Some((chain, key)),
            (None, None) => None,
            _ => return Err(self.error("client-certificate and client-key must be given together")),
        };
        Ok(Some(Settings {
            identity,
            token: given(&user["token"]),
            token_file: given(&user["tokenFile"]).map(|file| self.beside(&file)),
            basic: given(&user["username"]).map(|name| (name, user["password"].text().to_owned())),
            ..Settings::default()
        }))
    }

    fn entry(&self, kind: &str, name: &str) -> Option<&Value> {
        let entries = self.document[format!("{kind}s")].items();
        entries.iter().find(|entry| entry["name"].text() == name).map(|entry| &entry[kind])
    }

    /// What `FIELD-data` holds, or else the file that `FIELD` names.
    fn data(&self, entry: &Value, field: &str) -> Result<Option<Vec<u8>>, Error> {
        if let Some(encoded) = given(&entry[format!("{field}-data")]) {
            let decoded = BASE64_STANDARD.decode(encoded.split_whitespace().collect::<String>());
            return decoded.map(Some).map_err(|_| self.error(format!("{field}-data is not base64")));
        }
        let Some(path) = given(&entry[field]).map(|file| self.beside(&file)) else {
            return Ok(None);
        };
        std::fs::read(&path)
            .map(Some)
            .map_err(|error| self.error(format!("{field} {}: {error}", path.display())))
    }

    fn refuse(&self, entry: &Value, fields: &[&str]) -> Result<(), Error> {
        match fields.iter().find(|&&field| !entry[field].is_null() && entry[field] != "") {
            Some(field) => Err(self.error(format!("{field} is not supported"))),
            None => Ok(()),
        }
    }

    fn beside(&self, file: &str) -> PathBuf {
        self.path.parent().unwrap_or(Path::new("")).join(file)
    }

    fn error(&self, cause: impl std::fmt::Display) -> Error {
        Error::Setup(format!("{}: {cause}", self.path.display()))
    }
}

fn given(value: &Value) -> Option<String> {
    value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "\u{feff}current-context: b\r\n\
        contexts: [{name: a, context: {}}, {name: b, context: {cluster: c, user: u}}]\r\n\
        clusters: [{name: c, cluster: {server: 'https://hook.test/x', certificate-authority: ca.crt}}] # relative\r\n\
        users: [{name: u, user: {token: t, client-certificate-data: YQ==, client-key-data: Yg==}}]\r\n";

    fn current(text: &str) -> Result<(Settings, String), Error> {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("ca.crt"), "ca").unwrap();
        std::fs::write(directory.path().join("config"), text).unwrap();
        Kubeconfig::read(&directory.path().join("config"))?.current()
    }

    #[test]
    fn the_current_context_is_followed() {
        let (settings, url) = current(FILE).unwrap();
        assert_eq!((url.as_str(), settings.token.as_deref()), ("https://hook.test/x", Some("t")));
        assert_eq!((settings.authorities, settings.identity), (Some(b"ca".into()), Some((b"a".into(), b"b".into()))));
    }

    #[test]
    fn a_mistake_is_named() {
        for (from, to, cause) in [
            ("context: b", "context: z", "has no context \"z\""),
            ("context: b", "context: a", "names a cluster"),
            ("https://", "", "not an http or https URL"),
            ("ca.crt", "gone.crt", "gone.crt"),
            ("token: t", "exec: {command: x}", "exec is not supported"),
            ("Yg==", "''", "must be given together"),
        ] {
            let error = current(&FILE.replace(from, to)).err().unwrap().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
