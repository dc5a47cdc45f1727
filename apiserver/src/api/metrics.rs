//! `/metrics`, under upstream's names.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use keelson_model::status::{Result, Status};
use keelson_registry::Registry;
use parking_lot::Mutex;
use prometheus_client::encoding::{EncodeLabel, EncodeLabelSet, LabelSetEncoder, text};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;

use super::path::Path;
use super::reply::{self, Reply};

const SECONDS: [f64; 14] = [0.001, 0.005, 0.025, 0.05, 0.1, 0.2, 0.4, 0.8, 1.0, 2.0, 5.0, 15.0, 30.0, 60.0];

pub struct Metrics {
    pub all: prometheus_client::registry::Registry,
    scraping: Mutex<()>,
    requests: Family<Labels, Counter>,
    durations: Family<Labels, Histogram, fn() -> Histogram>,
    objects: Family<[(&'static str, String); 1], Gauge>,
}

/// Only what is served is named, so that a client cannot add series.
#[derive(Clone)]
struct Labels {
    verb: &'static str,
    /// With the position of the subresource.
    resource: Option<(Arc<keelson_kinds::Kind>, Option<usize>)>,
    scope: &'static str,
    code: Option<u16>,
}

impl Metrics {
    pub fn new() -> Self {
        let mut all = prometheus_client::registry::Registry::with_prefix("apiserver");
        let (requests, objects) = (Family::default(), Family::default());
        let durations = Family::new_with_constructor((|| Histogram::new(SECONDS)) as fn() -> Histogram);
        all.register("request", "Requests that were answered", requests.clone());
        all.register("request_duration_seconds", "The time until an answer began", durations.clone());
        all.register("storage_objects", "Objects of each resource whose cache is in use", objects.clone());
        Self { all, scraping: Mutex::new(()), requests, durations, objects }
    }

    pub fn count(&self, registry: &Registry, path: &Path, code: StatusCode, took: Duration) {
        let mut labels = Labels { verb: "GET", resource: None, scope: "", code: None };
        if let Path::Resource(path) = path {
            labels.verb = match path.verb {
                "create" => "POST",
                "update" => "PUT",
                "patch" => "PATCH",
                "delete" | "deletecollection" => "DELETE",
                "list" => "LIST",
                "watch" => "WATCH",
                _ => "GET",
            };
            labels.scope = match (path.name, path.namespace) {
                ("", "") if path.verb != "create" => "cluster",
                ("", _) if path.verb != "create" => "namespace",
                _ => "resource",
            };
            labels.resource = registry.served().route(path.group, path.version, path.resource).map(|route| {
                let mut subresources = route.kind.subresources.iter();
                let position = subresources.position(|names| names.plural.rsplit('/').next() == Some(path.subresource));
                (Arc::clone(&route.kind), position)
            });
        }
        self.durations.get_or_create(&labels).observe(took.as_secs_f64());
        self.requests.get_or_create(&Labels { code: Some(code.as_u16()), ..labels }).inc();
    }

    pub fn reply(&self, registry: &Registry) -> Result<Reply> {
        let _alone = self.scraping.lock();
        self.objects.clear();
        for resource in registry.served().resources().filter(|resource| resource.cache.revision() > 0) {
            let name = [&resource.kind.names.plural, ".", resource.kind.group()].concat();
            let label = [("resource", name.trim_end_matches('.').to_owned())];
            self.objects.get_or_create(&label).set(resource.cache.count() as i64);
        }
        let mut out = String::new();
        text::encode(&mut out, &self.all).map_err(Status::internal)?;
        Ok(reply::whole(StatusCode::OK, "application/openmetrics-text; version=1.0.0; charset=utf-8", out))
    }
}

impl Labels {
    fn pairs(&self) -> [(&'static str, &str); 6] {
        let (group, version, resource, subresource) = self.resource.as_ref().map_or(("", "", "", ""), |(kind, sub)| {
            let subresource = sub.and_then(|position| kind.subresources[position].plural.rsplit('/').next());
            (kind.group(), kind.version(), &kind.names.plural, subresource.unwrap_or_default())
        });
        [
            ("group", group),
            ("resource", resource),
            ("scope", self.scope),
            ("subresource", subresource),
            ("verb", self.verb),
            ("version", version),
        ]
    }
}

impl PartialEq for Labels {
    fn eq(&self, other: &Self) -> bool {
        self.code == other.code && self.pairs() == other.pairs()
    }
}

impl Eq for Labels {}

impl Hash for Labels {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.code, self.verb, self.resource.as_ref().map(|(kind, _)| &kind.names.plural)).hash(state);
    }
}

impl EncodeLabelSet for Labels {
    fn encode(&self, encoder: &mut LabelSetEncoder) -> fmt::Result {
        self.code.map_or(Ok(()), |code| ("code", code).encode(encoder.encode_label()))?;
        self.pairs().iter().try_for_each(|pair| pair.encode(encoder.encode_label()))
    }
}

impl fmt::Debug for Labels {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        (self.code, self.pairs()).fmt(formatter)
    }
}
