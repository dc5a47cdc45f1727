//! Keeps the ConfigMap from which the controller manager, the scheduler and extension servers learn whom to trust.
//!
//! It only ever adds to what is there, but for expired certificates. Servers with different files, as in the middle of
//! a rotation, then agree on the union instead of undoing each other's writes.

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

use super::{Certificates, Trust};
use crate::authn::now;

const NAMESPACE: &str = "kube-system";
const NAME: &str = "extension-apiserver-authentication";
const RETRY_PAUSE: Duration = Duration::from_secs(5);
/// For clocks that differ.
const KEEP_EXPIRED_SECONDS: i64 = 300;

impl Certificates {
    pub async fn publish(&self, registry: &Registry) {
        let Some(maps) = registry.catalog().resource("v1", "configmaps") else {
            return;
        };
        if self.files.iter().all(Option::is_none) {
            return;
        }
        let mut settled: Option<(Arc<Trust>, Option<Revision>)> = None;
        loop {
            let trust = Arc::clone(&self.trust.get());
            let stored = maps.cached(NAMESPACE, NAME).ok().flatten();
            let revision = stored.as_ref().map(|entry| entry.revision);
            if !settled.as_ref().is_some_and(|settled| Arc::ptr_eq(&settled.0, &trust) && settled.1 == revision) {
                match self.write(registry, &maps, &trust).await {
                    Ok(revision) => settled = Some((trust, Some(revision))),
                    Err(error) => {
                        tracing::warn!(%error, "cannot write the ConfigMap {NAMESPACE}/{NAME}; retrying");
                        sleep(RETRY_PAUSE).await;
                    }
                }
            }
            sleep(REFRESH_PERIOD).await;
        }
    }

    /// Gives the revision of the ConfigMap once it has all of ours.
    async fn write(&self, registry: &Registry, maps: &Resource, trust: &Arc<Trust>) -> Result<Revision> {
        let proxy = &self.front_proxy;
        let mut lists = vec![
            ("requestheader-allowed-names", proxy.names.clone()),
            ("requestheader-username-headers", proxy.username_headers.clone()),
            ("requestheader-group-headers", proxy.group_headers.clone()),
            ("requestheader-extra-headers-prefix", proxy.extra_prefixes.clone()),
        ];
        lists.extend(Some(("requestheader-uid-headers", proxy.uid_headers.clone())).filter(|list| !list.1.is_empty()));
        let trust = Arc::clone(trust);
        let edit = move |map: &mut Value| {
            map.set_default("data", json!({}));
            let data = &mut map["data"];
            add_authorities(data, "client-ca-file", &trust.users);
            if !trust.proxies.is_empty() {
                add_authorities(data, "requestheader-client-ca-file", &trust.proxies);
                for (key, ours) in &lists {
                    let listed = serde_json::from_str(data[key].text()).unwrap_or_default();
                    data.set(key, json!(union(listed, ours)).to_string());
                }
            }
            Ok(())
        };
        let caller = Caller::server();
        if maps.live(NAMESPACE, NAME).await?.is_none() {
            let mut map = json!({"metadata": {"name": NAME}});
            edit(&mut map)?;
            match registry.create(maps, NAMESPACE, map, &caller).await {
                Err(lost) if lost.reason == "AlreadyExists" => {}
                created => return Ok(created?.revision),
            }
        }
        Ok(registry
            .commit(Target::new(maps, NAMESPACE, NAME), &Write::Edit(Box::new(edit)), &caller)
            .await?
            .entry
            .revision)
    }
}

fn add_authorities(data: &mut Value, key: &str, ours: &Authorities) {
    let listed = parse_certificates(data[key].text().as_bytes()).unwrap_or_default();
    let lasts = |der: &[u8]| Certificate::parse(der).is_ok_and(|it| it.not_after() + KEEP_EXPIRED_SECONDS > now());
    let all: Vec<_> = union(listed, &ours.certificates())
        .iter()
        .filter(|der| lasts(der))
        .map(|der| Pem::new("CERTIFICATE", der.to_vec()))
        .collect();
    let config = EncodeConfig::new().set_line_ending(LineEnding::LF);
    data.set(
        key,
        (!all.is_empty()).then(|| all.iter().map(|each| pem::encode_config(each, config)).collect::<String>()),
    );
}

fn union<T: Clone + PartialEq>(mut listed: Vec<T>, ours: &[T]) -> Vec<T> {
    for item in ours {
        if !listed.contains(item) {
            listed.push(item.clone());
        }
    }
    listed
}
