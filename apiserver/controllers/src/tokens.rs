//! Fills in Secrets of the type `kubernetes.io/service-account-token`, and deletes those whose account is gone.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::future::BoxFuture;
use keelson_model::ValueExt;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::api::{self, Failure, JSON, Result};
use crate::discovery::Resource;
use crate::informers::{Detail, Event};
use crate::object::Metadata;
use crate::queue::{Outcome, Queue};
use crate::{Context, Controller, Signer, split_key};

const TYPE: &str = "kubernetes.io/service-account-token";
const ACCOUNT_UID: &str = "kubernetes.io/service-account.uid";

pub struct Tokens {
    context: Arc<Context>,
    signer: Signer,
    root_ca: String,
    /// The account of each Secret that names one, by the Secret's key. An entry outlives its Secret by one turn.
    accounts: Mutex<BTreeMap<String, String>>,
    queue: Queue,
}

impl Controller for Tokens {
    fn wants(&self, resource: &Resource) -> Option<Detail> {
        matches!(resource.id.as_str(), "secrets" | "serviceaccounts").then_some(Detail::Metadata)
    }

    fn observe(&self, resource: &Arc<Resource>, event: Event) {
        match (resource.id.as_str(), event) {
            ("secrets", Event::Present(secret) | Event::Deleted(secret)) => {
                if let Some(account) = &secret.metadata.annotations.account {
                    self.accounts.lock().insert(secret.metadata.key(), account.clone());
                    self.queue.add(&secret.metadata.key());
                }
            }
            ("serviceaccounts", Event::Deleted(account)) => {
                let accounts = self.accounts.lock();
                let prefix = format!("{}/", account.metadata.namespace);
                let near = accounts.range(prefix.clone()..).take_while(|each| each.0.starts_with(&prefix));
                near.filter(|each| *each.1 == account.metadata.name).for_each(|each| self.queue.add(each.0));
            }
            ("secrets" | "serviceaccounts", Event::Listed) => {
                self.accounts.lock().keys().for_each(|key| self.queue.add(key))
            }
            _ => {}
        }
    }

    fn queue(&self) -> &Queue {
        &self.queue
    }

    fn reconcile(&self, key: Arc<str>) -> BoxFuture<'_, Outcome> {
        Box::pin(async move {
            let (namespace, name) = split_key(&key);
            let path = api::core(namespace, "secrets", name);
            match self.context.client.get(&path, JSON).await? {
                Some(secret) if secret["type"] == TYPE => {
                    // The turn that forgot an earlier Secret of this name may have come after this one's event.
                    let account = Metadata::of(&secret)?.annotations.account.unwrap_or_default();
                    self.accounts.lock().insert(key.to_string(), account.clone());
                    self.fill(&path, secret, &account).await?;
                    return Ok(None);
                }
                Some(_) => {}
                None => self.unlist(&key).await?,
            }
            self.accounts.lock().remove(&*key);
            Ok(None)
        })
    }
}

impl Tokens {
    pub fn new(context: Arc<Context>, signer: Signer, root_ca: String) -> Self {
        Self { context, signer, root_ca, accounts: Mutex::default(), queue: Queue::default() }
    }

    async fn fill(&self, path: &str, old: Value, account: &str) -> Result<()> {
        let client = &self.context.client;
        let metadata = Metadata::of(&old)?;
        let namespace = &metadata.namespace;
        let bound = old["metadata"]["annotations"][ACCOUNT_UID].text();
        let found = client.metadata(&api::core(namespace, "serviceaccounts", account)).await?;
        let Some(account) = found.filter(|account| bound.is_empty() || account.uid == bound) else {
            return client.delete(path, &metadata, "Background").await;
        };
        let mut secret = old.clone();
        if old["data"]["token"].text().is_empty() {
            let claims = json!({
                "iss": "kubernetes/serviceaccount",
                "sub": format!("system:serviceaccount:{namespace}:{}", account.name),
                "kubernetes.io/serviceaccount/namespace": namespace,
                "kubernetes.io/serviceaccount/secret.name": metadata.name,
                "kubernetes.io/serviceaccount/service-account.name": account.name,
                "kubernetes.io/serviceaccount/service-account.uid": account.uid,
            });
            secret["data"].set("token", STANDARD.encode((self.signer)(&claims).map_err(Failure::Other)?));
        }
        if old["data"]["namespace"].text().is_empty() {
            secret["data"].set("namespace", STANDARD.encode(namespace));
        }
        if !self.root_ca.is_empty() {
            secret["data"].set("ca.crt", STANDARD.encode(&self.root_ca));
        }
        if secret != old {
            secret["metadata"]["annotations"].set(ACCOUNT_UID, account.uid);
            client.replace(path, &secret).await?;
        }
        Ok(())
    }

    /// Takes a deleted Secret off its account's list.
    async fn unlist(&self, key: &str) -> Result<()> {
        let client = &self.context.client;
        let (namespace, name) = split_key(key);
        let Some(account) = self.accounts.lock().get(key).cloned() else {
            return Ok(());
        };
        let path = api::core(namespace, "serviceaccounts", &account);
        let Some(mut account) = client.get(&path, JSON).await? else {
            return Ok(());
        };
        let kept: Vec<_> = account["secrets"].items().iter().filter(|each| each["name"] != name).cloned().collect();
        if kept.len() < account["secrets"].items().len() {
            account.set("secrets", kept);
            client.replace(&path, &account).await?;
        }
        Ok(())
    }
}
