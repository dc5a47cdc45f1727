//! Maintains the ConfigMap `extension-apiserver-authentication`, from which the controller manager, the scheduler and
//! extension servers learn which clients to trust.
//!
//! Nothing is removed from it but expired certificates. So servers whose files differ, as in the middle of a rotation,
//! agree on the union instead of undoing each other's writes.

use std::sync::Arc;
use std::time::Duration;

use keelson_model::ValueExt;
use keelson_model::status::Result;
use keelson_net::files::REFRESH_PERIOD;
use keelson_registry::{Caller, Registry, Target, Write};
use keelson_storage::{Resource, Revision};
use keelson_tls::{Authorities, Certificate, parse_certificates};
use pem::{EncodeConfig, LineEnding, Pem};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::front_proxy::FrontProxy;
use super::{CertificateAuthenticator, ClientCas};
use crate::authn::unix_now;

const NAMESPACE: &str = "kube-system";
const NAME: &str = "extension-apiserver-authentication";
const RETRY_PAUSE: Duration = Duration::from_secs(5);
/// An expired certificate stays this much longer, for readers whose clocks are behind.
const KEEP_EXPIRED_SECONDS: i64 = 300;

/// The last successful write: the ConfigMap had all of `client_cas` at `revision`.
struct Published {
    client_cas: Arc<ClientCas>,
    revision: Revision,
}

impl CertificateAuthenticator {
    /// Writes the ConfigMap whenever it or the authorities change. It returns only if there is nothing to publish.
    pub async fn publish(&self, registry: &Registry) {
        let Some(config_maps) = registry.catalog().resource("v1", "configmaps") else {
            return;
        };
        if self.files.paths().is_empty() {
            return;
        }
        let mut published: Option<Published> = None;
        loop {
            let client_cas = Arc::clone(&self.client_cas.get());
            let cached_revision = config_maps.cached(NAMESPACE, NAME).ok().flatten().map(|entry| entry.revision);
            let is_current = published.as_ref().is_some_and(|published| {
                Arc::ptr_eq(&published.client_cas, &client_cas) && Some(published.revision) == cached_revision
            });
            if !is_current {
                match self.write_config_map(registry, &config_maps, Arc::clone(&client_cas)).await {
                    Ok(revision) => published = Some(Published { client_cas, revision }),
                    Err(error) => {
                        tracing::warn!(%error, "cannot write the ConfigMap {NAMESPACE}/{NAME}; retrying");
                        sleep(RETRY_PAUSE).await;
                    }
                }
            }
            sleep(REFRESH_PERIOD).await;
        }
    }

    /// Creates or updates the ConfigMap, and returns its revision.
    async fn write_config_map(
        &self,
        registry: &Registry,
        config_maps: &Resource,
        client_cas: Arc<ClientCas>,
    ) -> Result<Revision> {
        let caller = Caller::server();
        if config_maps.live(NAMESPACE, NAME).await?.is_none() {
            let mut config_map = json!({"metadata": {"name": NAME}});
            add_settings(&mut config_map, &client_cas, &self.front_proxy);
            match registry.create(config_maps, NAMESPACE, config_map, &caller).await {
                Ok(created) => return Ok(created.revision),
                // Another server was quicker, so its ConfigMap is updated below.
                Err(status) if status.reason == "AlreadyExists" => {}
                Err(status) => return Err(status),
            }
        }

        let front_proxy = self.front_proxy.clone();
        let edit = Write::Edit(Box::new(move |config_map: &mut Value| {
            add_settings(config_map, &client_cas, &front_proxy);
            Ok(())
        }));
        let committed = registry.commit(Target::new(config_maps, NAMESPACE, NAME), &edit, &caller).await?;
        Ok(committed.entry.revision)
    }
}

fn add_settings(config_map: &mut Value, client_cas: &ClientCas, front_proxy: &FrontProxy) {
    config_map.set_default("data", json!({}));
    let data = &mut config_map["data"];
    add_authorities(data, "client-ca-file", &client_cas.users);
    if client_cas.proxies.is_empty() {
        return;
    }
    add_authorities(data, "requestheader-client-ca-file", &client_cas.proxies);
    add_names(data, "requestheader-allowed-names", &front_proxy.allowed_names);
    add_names(data, "requestheader-username-headers", &front_proxy.username_headers);
    add_names(data, "requestheader-group-headers", &front_proxy.group_headers);
    add_names(data, "requestheader-extra-headers-prefix", &front_proxy.extra_prefixes);
    if !front_proxy.uid_headers.is_empty() {
        add_names(data, "requestheader-uid-headers", &front_proxy.uid_headers);
    }
}

/// Adds to the JSON list that `data[key]` holds as text.
fn add_names(data: &mut Value, key: &str, names: &[String]) {
    let listed = serde_json::from_str(data[key].text()).unwrap_or_default();
    data.set(key, json!(union(listed, names)).to_string());
}

/// Adds to the PEM bundle in `data[key]`, and drops its expired certificates. An empty bundle is removed.
fn add_authorities(data: &mut Value, key: &str, authorities: &Authorities) {
    let listed = parse_certificates(data[key].text().as_bytes()).unwrap_or_default();
    let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
    let mut bundle = String::new();
    for der in union(listed, &authorities.certificates()) {
        if Certificate::parse(&der).is_ok_and(|parsed| parsed.not_after() + KEEP_EXPIRED_SECONDS > unix_now()) {
            bundle += &pem::encode_config(&Pem::new("CERTIFICATE", der.to_vec()), config);
        }
    }
    data.set(key, if bundle.is_empty() { Value::Null } else { bundle.into() });
}

fn union<T: Clone + PartialEq>(mut listed: Vec<T>, additions: &[T]) -> Vec<T> {
    for item in additions {
        if !listed.contains(item) {
            listed.push(item.clone());
        }
    }
    listed
}
