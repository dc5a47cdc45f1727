//! Reading the Kubernetes API.

use std::path::Path;
use std::time::Duration;

use http::StatusCode;
use keelson_model::ValueExt;
use keelson_net::outbound::{Client, Error, Kubeconfig};
use serde_json::Value;

use super::certificates::Certificates;
use crate::failure::{FAILED, Failure, Result};

const PAGE_ITEMS: usize = 500;
const WHOLE: &str = "application/json";
/// The values of Secrets are never fetched. A server that cannot leave them out refuses.
const METADATA: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

pub struct Api {
    pub url: String,
    client: Client,
    timeout: Duration,
}

impl Api {
    pub async fn open(kubeconfig: &Path, timeout: Duration, certificates: &mut Certificates) -> Result<Self> {
        let failed = |error| Failure::new(FAILED, error);
        let (settings, url) = Kubeconfig::read(kubeconfig).and_then(|file| file.current()).map_err(failed)?;
        let file = kubeconfig.display();
        if let Some(pem) = &settings.authorities {
            certificates.add_authorities(format!("the authority in {file}"), pem);
        }
        if let Some((pem, _)) = &settings.identity {
            certificates.add_chain(format!("the client certificate in {file}"), pem);
        }
        certificates.add_served(&url, settings.server_name.as_deref()).await;
        Ok(Self {
            url: url.trim_end_matches('/').into(),
            client: Client::new(settings).map_err(failed)?,
            timeout,
        })
    }

    /// Fails unless the server can read its store. Otherwise every list would wait out its own timeout.
    pub async fn probe(&self) -> std::result::Result<(), String> {
        let url = format!("{}/api/v1/namespaces/default", self.url);
        match self.client.get(&url, WHOLE, self.timeout).await {
            Ok(_) | Err(Error::Status(StatusCode::FORBIDDEN | StatusCode::NOT_FOUND)) => Ok(()),
            Err(error) => Err(format!("{url}: {error}")),
        }
    }

    pub async fn get(&self, path: &str) -> std::result::Result<Value, String> {
        self.fetch(path, "", WHOLE).await
    }

    pub async fn list(&self, path: &str) -> std::result::Result<Vec<Value>, String> {
        self.pages(path, WHOLE, |_| true).await
    }

    /// Only the metadata of the objects that are `wanted`, so that a large cluster takes little memory.
    pub async fn find(&self, path: &str, wanted: fn(&Value) -> bool) -> std::result::Result<Vec<Value>, String> {
        self.pages(path, METADATA, wanted).await
    }

    async fn pages(
        &self,
        path: &str,
        accept: &str,
        wanted: fn(&Value) -> bool,
    ) -> std::result::Result<Vec<Value>, String> {
        let mut found = Vec::new();
        let mut token = String::new();
        loop {
            let query = format!("?limit={PAGE_ITEMS}&continue={token}");
            let mut page = self.fetch(path, &query, accept).await?;
            token = form_urlencoded::byte_serialize(page["metadata"]["continue"].text().as_bytes()).collect();
            found.extend(page.take_field("items").items_mut().iter_mut().filter(|item| wanted(item)).map(Value::take));
            if token.is_empty() {
                return Ok(found);
            }
        }
    }

    async fn fetch(&self, path: &str, query: &str, accept: &str) -> std::result::Result<Value, String> {
        let url = format!("{}{path}", self.url);
        let body = self.client.get(&format!("{url}{query}"), accept, self.timeout).await;
        let body = body.map_err(|error| format!("{url}: {error}"))?;
        serde_json::from_slice(&body).map_err(|error| format!("{url}: the answer is not JSON: {error}"))
    }
}
