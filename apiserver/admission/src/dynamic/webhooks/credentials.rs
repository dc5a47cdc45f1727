//! What the server shows to each webhook: a user of the plugin's `kubeConfigFile`, named after the webhook's host.

use std::path::Path;

use keelson_model::ValueExt;
use keelson_net::outbound::{Kubeconfig, Settings};
use keelson_resources::services::WebhookClient;
use serde_json::Value;

/// `configuration` is a `WebhookAdmissionConfiguration`, or null.
pub fn client(configuration: &Value, route_to_endpoints: bool) -> Result<WebhookClient, String> {
    let client = WebhookClient::new(route_to_endpoints);
    if !configuration.is_null()
        && !matches!(configuration["kind"].text(), "WebhookAdmissionConfiguration" | "WebhookAdmission")
    {
        return Err("its configuration must be of the kind WebhookAdmissionConfiguration".to_owned());
    }
    let path = match configuration["kubeConfigFile"].text() {
        "" => return Ok(client),
        path if Path::new(path).is_absolute() => Path::new(path),
        path => return Err(format!("kubeConfigFile {path:?} must be an absolute file path")),
    };
    let file = Kubeconfig::read(path).map_err(|error| error.to_string())?;
    // So that a mistake stops the start, and not some later write.
    file.users().try_for_each(|name| file.user(name).map(drop)).map_err(|error| error.to_string())?;
    Ok(client.with_credentials(move |target| {
        let named = user_names(target).into_iter().find_map(|name| file.user(&name).transpose());
        named.unwrap_or_else(|| Ok(current_user(&file))).map_err(|error| error.to_string())
    }))
}

/// The users that would do for `HOST:PORT`, the closest first.
fn user_names(target: &str) -> Vec<String> {
    let mut names = Vec::new();
    for target in [target].into_iter().chain(target.strip_suffix(":443")) {
        names.push(target.to_owned());
        names.extend(target.match_indices('.').map(|(at, _)| format!("*{}", &target[at..])));
    }
    names.push("*".to_owned());
    names
}

/// Only the credentials: whom to trust is the webhook's `caBundle`'s to say.
fn current_user(file: &Kubeconfig) -> Settings {
    let Settings { identity, token, token_file, basic, .. } = file.current().unwrap_or_default().0;
    Settings { identity, token, token_file, basic, ..Settings::default() }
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
