//! The service account token controller fills in Secrets of the type `kubernetes.io/service-account-token`, and deletes
//! those whose account is gone.
//!
//! It creates no Secrets: users create one when they want a token that does not expire.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::BoxFuture;
use keelson_model::ValueExt;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::client::{Failure, JSON, Propagation, Result};
use crate::discovery::Resource;
use crate::informers::{Detail, Event};
use crate::object::{Metadata, split_key};
use crate::queue::{Outcome, Queue, Requeue};
use crate::{Context, Controller, Signer, paths};

const SECRET_TYPE: &str = "kubernetes.io/service-account-token";
const ACCOUNT_UID_ANNOTATION: &str = "kubernetes.io/service-account.uid";

pub struct TokenController {
    context: Arc<Context>,
    signer: Signer,
    /// The certificates for each Secret's `ca.crt`, in PEM. If this is empty, that key is left alone.
    root_ca: String,
    /// The name of the account that each Secret is for, by the Secret's key. An entry stays until the turn after its
    /// Secret's deletion, which needs it.
    account_names: Mutex<BTreeMap<String, String>>,
    queue: Queue,
}

impl Controller for TokenController {
    fn wants(&self, resource: &Resource) -> Option<Detail> {
        matches!(resource.id.as_str(), "secrets" | "serviceaccounts").then_some(Detail::Metadata)
    }

    fn observe(&self, resource: &Arc<Resource>, event: Event) {
        match (resource.id.as_str(), event) {
            ("secrets", Event::Applied(secret) | Event::Deleted(secret)) => {
                if let Some(account_name) = &secret.metadata.annotations.service_account_name {
                    self.account_names.lock().insert(secret.metadata.key(), account_name.clone());
                    self.queue.add(&secret.metadata.key());
                }
            }
            ("serviceaccounts", Event::Deleted(account)) => self.queue_secrets_of(&account.metadata),
            // A new list may hide the deletion of any Secret or account.
            ("secrets" | "serviceaccounts", Event::ListFinished) => {
                for key in self.account_names.lock().keys() {
                    self.queue.add(key);
                }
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
            let path = paths::object(paths::CORE, namespace, "secrets", name);
            match self.context.client.get(&path, JSON).await? {
                Some(secret) if secret["type"] == SECRET_TYPE => self.sync_secret(&key, &path, secret).await?,
                Some(_) => {
                    self.account_names.lock().remove(&*key);
                }
                None => {
                    self.remove_from_account(&key).await?;
                    self.account_names.lock().remove(&*key);
                }
            }
            Ok(Requeue::No)
        })
    }
}

impl TokenController {
    pub fn new(context: Arc<Context>, signer: Signer, root_ca: String) -> Self {
        Self { context, signer, root_ca, account_names: Mutex::default(), queue: Queue::default() }
    }

    fn queue_secrets_of(&self, account: &Metadata) {
        let account_names = self.account_names.lock();
        let prefix = format!("{}/", account.namespace);
        let in_namespace = account_names.range(prefix.clone()..).take_while(|(key, _)| key.starts_with(&prefix));
        for (key, account_name) in in_namespace {
            if *account_name == account.name {
                self.queue.add(key);
            }
        }
    }

    /// Fills in what a token Secret lacks, or deletes the Secret if its account is gone.
    async fn sync_secret(&self, key: &str, path: &str, stored: Value) -> Result<()> {
        let client = &self.context.client;
        let metadata = Metadata::of(&stored)?;
        let account_name = metadata.annotations.service_account_name.as_deref().unwrap_or_default();
        // The entry may be missing, if the turn for an earlier Secret of this name ended after this Secret's event.
        self.account_names.lock().insert(key.to_owned(), account_name.to_owned());

        // A Secret that is bound to a UID does not pass to a later account of the same name.
        let bound_uid = stored["metadata"]["annotations"][ACCOUNT_UID_ANNOTATION].text();
        let account_path = paths::object(paths::CORE, &metadata.namespace, "serviceaccounts", account_name);
        let account = match client.get_metadata(&account_path).await? {
            Some(account) if bound_uid.is_empty() || account.uid == bound_uid => account,
            _ => return client.delete(path, &metadata, Propagation::Background).await,
        };

        let mut secret = stored.clone();
        if stored["data"]["token"].text().is_empty() {
            let token = (self.signer)(&token_claims(&metadata, &account)).ok_or(Failure::Signing)?;
            secret["data"].set("token", BASE64_STANDARD.encode(token));
        }
        if stored["data"]["namespace"].text().is_empty() {
            secret["data"].set("namespace", BASE64_STANDARD.encode(&metadata.namespace));
        }
        if !self.root_ca.is_empty() {
            secret["data"].set("ca.crt", BASE64_STANDARD.encode(&self.root_ca));
        }
        if secret != stored {
            secret["metadata"]["annotations"].set(ACCOUNT_UID_ANNOTATION, account.uid);
            client.replace(path, &secret).await?;
        }
        Ok(())
    }

    /// Takes a deleted Secret off its account's list of `secrets`.
    async fn remove_from_account(&self, key: &str) -> Result<()> {
        let client = &self.context.client;
        let (namespace, secret_name) = split_key(key);
        let Some(account_name) = self.account_names.lock().get(key).cloned() else {
            return Ok(());
        };
        let path = paths::object(paths::CORE, namespace, "serviceaccounts", &account_name);
        let Some(mut account) = client.get(&path, JSON).await? else {
            return Ok(());
        };

        let listed = account["secrets"].items();
        let kept: Vec<_> = listed.iter().filter(|secret| secret["name"] != secret_name).cloned().collect();
        if kept.len() < listed.len() {
            account.set("secrets", kept);
            client.replace(&path, &account).await?;
        }
        Ok(())
    }
}

/// The claims of a legacy token, which has no audience and no expiry.
fn token_claims(secret: &Metadata, account: &Metadata) -> Value {
    json!({
        "iss": "kubernetes/serviceaccount",
        "sub": format!("system:serviceaccount:{}:{}", secret.namespace, account.name),
        "kubernetes.io/serviceaccount/namespace": secret.namespace,
        "kubernetes.io/serviceaccount/secret.name": secret.name,
        "kubernetes.io/serviceaccount/service-account.name": account.name,
        "kubernetes.io/serviceaccount/service-account.uid": account.uid,
    })
}
