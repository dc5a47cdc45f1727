//! The credentials that the server presents to webhooks.
//!
//! They come from the plugin's `kubeConfigFile`, in which each user is named after the webhook hosts that it is for.

use std::path::Path;

use keelson_model::ValueExt;
use keelson_net::outbound::{Kubeconfig, KubeconfigError, Settings};
use keelson_resources::services::WebhookClient;
use serde_json::Value;

/// What is wrong with a webhook plugin's section of the admission configuration.
#[derive(Debug, thiserror::Error)]
pub enum CredentialsError {
    #[error("its configuration must be of the kind WebhookAdmissionConfiguration")]
    WrongKind,
    #[error("kubeConfigFile {0:?} must be an absolute file path")]
    RelativePath(String),
    #[error(transparent)]
    Kubeconfig(#[from] KubeconfigError),
}

/// Gives `client` the credentials that `config` names. `config` is a `WebhookAdmissionConfiguration`, or null.
pub fn with_credentials(client: WebhookClient, config: &Value) -> Result<WebhookClient, CredentialsError> {
    if !config.is_null() && !matches!(config["kind"].text(), "WebhookAdmissionConfiguration" | "WebhookAdmission") {
        return Err(CredentialsError::WrongKind);
    }
    let path = config["kubeConfigFile"].text();
    if path.is_empty() {
        return Ok(client);
    }
    if !Path::new(path).is_absolute() {
        return Err(CredentialsError::RelativePath(path.to_owned()));
    }

    let kubeconfig = Kubeconfig::read(Path::new(path))?;
    // Every user is loaded once now, so that a mistake stops the server's start and not some later write.
    for name in kubeconfig.users() {
        kubeconfig.user(name)?;
    }
    Ok(client.with_credentials(move |target| credentials_for(&kubeconfig, target).map_err(|error| error.to_string())))
}

/// The credentials of the user whose name fits `target` best, or else those of the current context.
fn credentials_for(kubeconfig: &Kubeconfig, target: &str) -> Result<Settings, KubeconfigError> {
    for name in user_names(target) {
        if let Some(credentials) = kubeconfig.user(&name)? {
            return Ok(credentials);
        }
    }
    // The context's cluster is ignored: the webhook's own `caBundle` says whom to trust.
    let (current, _) = kubeconfig.current().unwrap_or_default();
    let Settings { identity, token, token_file, basic, .. } = current;
    Ok(Settings { identity, token, token_file, basic, ..Settings::default() })
}

/// The user names that fit a webhook at `HOST:PORT`, the most specific first. The default port may be left out of a
/// name.
fn user_names(target: &str) -> Vec<String> {
    let mut names = Vec::new();
    for target in [target].into_iter().chain(target.strip_suffix(":443")) {
        names.push(target.to_owned());
        for (dot, _) in target.match_indices('.') {
            names.push(format!("*{}", &target[dot..]));
        }
    }
    names.push("*".to_owned());
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn closer_names_come_first() {
        assert_eq!(user_names("a.b.svc:443").join(" "), "a.b.svc:443 *.b.svc:443 *.svc:443 a.b.svc *.b.svc *.svc *");
        assert_eq!(user_names("a.test:8443").join(" "), "a.test:8443 *.test:8443 *");
    }
}
