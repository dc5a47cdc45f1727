//! `/metrics`, under upstream's names.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use keelson_kinds::Kind;
use keelson_model::status::{Result, Status};
use keelson_storage::{Catalog, Revision};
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
    /// The labels of each series in `requests`, so that those of deleted definitions can be found and removed.
    series: Mutex<Vec<Labels>>,
    objects: Family<[(&'static str, String); 1], Gauge>,
    unreadable: Family<[(&'static str, String); 1], Gauge>,
}

/// Only what is served is named, so that a client cannot add series.
#[derive(Clone)]
struct Labels {
    verb: &'static str,
    resource: Option<ResourceLabel>,
    scope: &'static str,
    code: Option<u16>,
}

#[derive(Clone)]
enum ResourceLabel {
    /// Finds a series without copying a name. With the position of the subresource.
    Served(Arc<Kind>, Option<usize>),
    /// What a series keeps, since it must not keep the kind of a deleted definition alive.
    Copied(Arc<ResourceNames<String>>),
}

#[derive(Default)]
struct ResourceNames<T> {
    group: T,
    version: T,
    resource: T,
    subresource: T,
}

impl Metrics {
    pub fn new() -> Self {
        let mut all = prometheus_client::registry::Registry::with_prefix("apiserver");
        let requests = Family::default();
        let objects = Family::default();
        let durations = Family::new_with_constructor((|| Histogram::new(SECONDS)) as fn() -> Histogram);
        all.register("request", "Requests that were answered", requests.clone());
        all.register("request_duration_seconds", "The time until an answer began", durations.clone());
        all.register("storage_objects", "Objects of each resource whose cache is in use", objects.clone());
        let unreadable = Family::default();
        all.register(
            "storage_unreadable_objects",
            "Stored values that cannot be decoded or converted",
            unreadable.clone(),
        );
        Self {
            all,
            scraping: Mutex::new(()),
            requests,
            durations,
            series: Mutex::default(),
            objects,
            unreadable,
        }
    }

    pub fn count(&self, catalog: &Catalog, path: &Path, code: StatusCode, took: Duration) {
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
            labels.resource = catalog.served().route(path.group, path.version, path.resource).map(|route| {
                let mut subresources = route.kind.subresources.iter();
                let position = subresources.position(|names| names.plural.rsplit('/').next() == Some(path.subresource));
                ResourceLabel::Served(Arc::clone(&route.kind), position)
            });
        }
        let observed = self.durations.get(&labels).map(|series| series.observe(took.as_secs_f64())).is_some();
        labels.code = Some(code.as_u16());
        let counted = self.requests.get(&labels).map(|series| series.inc()).is_some();
        if observed && counted {
            return;
        }
        let labels = labels.copied();
        let mut series = self.series.lock();
        if !observed {
            self.durations.get_or_create(&labels.without_code()).observe(took.as_secs_f64());
        }
        if !counted && self.requests.get_or_create(&labels).inc() == 0 {
            series.push(labels);
            // A server that nobody scrapes must not collect them either.
            if series.len().is_power_of_two() {
                self.remove_unserved(catalog, &mut series);
            }
        }
    }

    fn remove_unserved(&self, catalog: &Catalog, series: &mut Vec<Labels>) {
        let served = catalog.served();
        let is_unserved = |labels: &mut Labels| {
            let ResourceNames { group, version, resource, .. } = labels.names();
            !resource.is_empty() && served.route(group, version, resource).is_none()
        };
        for labels in series.extract_if(.., is_unserved) {
            self.requests.remove(&labels);
            self.durations.remove(&labels.without_code());
        }
    }

    pub fn reply(&self, catalog: &Catalog) -> Result<Reply> {
        let _alone = self.scraping.lock();
        self.remove_unserved(catalog, &mut self.series.lock());
        self.objects.clear();
        self.unreadable.clear();
        for resource in catalog.served().resources().filter(|resource| resource.cache.revision() > Revision::ZERO) {
            let name = [&resource.kind.names.plural, ".", resource.kind.group()].concat();
            let label = [("resource", name.trim_end_matches('.').to_owned())];
            self.objects.get_or_create(&label).set(resource.cache.count() as i64);
            if let count @ 1.. = resource.cache.unreadable_count() {
                self.unreadable.get_or_create(&label).set(count as i64);
            }
        }
        let mut out = String::new();
        text::encode(&mut out, &self.all).map_err(Status::internal)?;
        Ok(reply::whole(StatusCode::OK, "application/openmetrics-text; version=1.0.0; charset=utf-8", out))
    }
}

impl Labels {
    fn names(&self) -> ResourceNames<&str> {
        match &self.resource {
            None => ResourceNames::default(),
            Some(ResourceLabel::Served(kind, position)) => {
                let subresource = position.and_then(|position| kind.subresources[position].plural.rsplit('/').next());
                let subresource = subresource.unwrap_or_default();
                ResourceNames { group: kind.group(), version: kind.version(), resource: self.plural(), subresource }
            }
            Some(ResourceLabel::Copied(names)) => {
                let ResourceNames { group, version, resource, subresource } = &**names;
                ResourceNames { group, version, resource, subresource }
            }
        }
    }

    fn plural(&self) -> &str {
        match &self.resource {
            None => "",
            Some(ResourceLabel::Served(kind, _)) => &kind.names.plural,
            Some(ResourceLabel::Copied(names)) => &names.resource,
        }
    }

    fn copied(&self) -> Self {
        let names = self.names();
        let names = ResourceNames {
            group: names.group.to_owned(),
            version: names.version.to_owned(),
            resource: names.resource.to_owned(),
            subresource: names.subresource.to_owned(),
        };
        Self { resource: Some(ResourceLabel::Copied(Arc::new(names))), ..*self }
    }

    fn without_code(&self) -> Self {
        Self { code: None, ..self.clone() }
    }

    fn pairs(&self) -> [(&'static str, &str); 6] {
        let ResourceNames { group, version, resource, subresource } = self.names();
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
        (self.code, self.verb, self.plural()).hash(state);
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
