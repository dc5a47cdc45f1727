//! Reads the Kubernetes API for the checks. It sends nothing but `GET`.

use std::path::Path;
use std::time::Duration;

use http::StatusCode;
use keelson_model::ValueExt;
use keelson_net::outbound::{Client, Error, Kubeconfig};
use serde_json::Value;

use super::certificates::Certificates;
use crate::failure::{FAILED, Failure};

const PAGE_ITEMS: usize = 500;
const ACCEPT_OBJECTS: &str = "application/json";
/// This allows no other format, so the values of Secrets are never fetched: a server that cannot omit them refuses.
const ACCEPT_METADATA: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

/// Why a read failed. The message goes into the report's list of checks that could not finish. Each `url` is without
/// its query.
#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    /// The server did not answer, or answered with an error.
    #[error("{url}: {cause}")]
    Request { url: String, cause: Error },
    /// The server reported success, but its body cannot be parsed.
    #[error("{url}: the answer is not JSON: {cause}")]
    NotJson { url: String, cause: serde_json::Error },
}

/// A client of the API server that a kubeconfig's current context names.
pub struct Api {
    /// The server's URL, without a final slash.
    pub url: String,
    client: Client,
    /// The limit on each request.
    timeout: Duration,
}

impl Api {
    /// Logs in as kubectl would, and adds the kubeconfig's certificates and the server's to `certificates`.
    pub async fn open(kubeconfig: &Path, timeout: Duration, certificates: &mut Certificates) -> Result<Self, Failure> {
        let (settings, url) = Kubeconfig::read(kubeconfig)
            .and_then(|file| file.current_with_plugin())
            .map_err(|error| Failure::new(FAILED, error))?;

        let file = kubeconfig.display();
        if let Some(pem) = &settings.authorities {
            certificates.add_authorities(format!("the authority in {file}"), pem);
        }
        if let Some(identity) = &settings.identity {
            certificates.add_chain(format!("the client certificate in {file}"), &identity.chain);
        }
        certificates.add_served(&url, settings.server_name.as_deref()).await;

        let client = Client::new(settings).map_err(|error| Failure::new(FAILED, error))?;
        Ok(Self { url: url.trim_end_matches('/').into(), client, timeout })
    }

    /// Fails unless the server can read its store. Without this check, every list would wait out its own timeout.
    pub async fn probe(&self) -> Result<(), ApiError> {
        let url = format!("{}/api/v1/namespaces/default", self.url);
        match self.client.get(&url, ACCEPT_OBJECTS, self.timeout).await {
            Ok(_) | Err(Error::Status(StatusCode::FORBIDDEN | StatusCode::NOT_FOUND)) => Ok(()),
            Err(cause) => Err(ApiError::Request { url, cause }),
        }
    }

    /// Fetches one object or discovery document.
    pub async fn get(&self, path: &str) -> Result<Value, ApiError> {
        self.fetch(path, "", ACCEPT_OBJECTS).await
    }

    /// Fetches every object of a collection.
    pub async fn list(&self, path: &str) -> Result<Vec<Value>, ApiError> {
        self.list_in_pages(path, ACCEPT_OBJECTS, |_| true).await
    }

    /// Fetches only metadata, and keeps only the objects that `keep` picks, so that a large cluster takes little
    /// memory.
    pub async fn find(&self, path: &str, keep: fn(&Value) -> bool) -> Result<Vec<Value>, ApiError> {
        self.list_in_pages(path, ACCEPT_METADATA, keep).await
    }

    async fn list_in_pages(&self, path: &str, accept: &str, keep: fn(&Value) -> bool) -> Result<Vec<Value>, ApiError> {
        let mut objects = Vec::new();
        let mut continue_token = String::new();
        loop {
            let query = format!("?limit={PAGE_ITEMS}&continue={continue_token}");
            let mut page = self.fetch(path, &query, accept).await?;
            for object in page.take_field("items").items_mut() {
                if keep(object) {
                    objects.push(object.take());
                }
            }
            continue_token = form_urlencoded::byte_serialize(page["metadata"]["continue"].text().as_bytes()).collect();
            if continue_token.is_empty() {
                return Ok(objects);
            }
        }
    }

    async fn fetch(&self, path: &str, query: &str, accept: &str) -> Result<Value, ApiError> {
        let url = format!("{}{path}", self.url);
        let body = self.client.get(&format!("{url}{query}"), accept, self.timeout).await;
        let body = body.map_err(|cause| ApiError::Request { url: url.clone(), cause })?;
        serde_json::from_slice(&body).map_err(|cause| ApiError::NotJson { url, cause })
    }
}
