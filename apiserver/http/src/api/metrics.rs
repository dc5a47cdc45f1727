//! `/metrics`, under upstream's names.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use keelson_kinds::Kind;
use keelson_model::status::{Result, Status};
use keelson_model::table::ApiResource;
use keelson_storage::{Catalog, Revision};
use parking_lot::Mutex;
use prometheus_client::encoding::{EncodeLabel, EncodeLabelSet, LabelSetEncoder, text};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::path::{Path, ResourcePath, Verb};
use super::reply::{self, Reply};

const DURATION_BUCKETS: [f64; 14] = [0.001, 0.005, 0.025, 0.05, 0.1, 0.2, 0.4, 0.8, 1.0, 2.0, 5.0, 15.0, 30.0, 60.0];
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A gauge for each resource, whose one label is `resource`.
type GaugeByResource = Family<[(&'static str, String); 1], Gauge>;

pub struct Metrics {
    /// Every family that is served. Flow control adds its own.
    pub registry: Registry,
    /// Held during a scrape, which clears the gauges and fills them again.
    scraping: Mutex<()>,
    requests: Family<Labels, Counter>,
    /// Its labels have no `code`.
    durations: Family<Labels, Histogram, fn() -> Histogram>,
    /// The labels of each series in `requests`, so that those of deleted definitions can be found and removed.
    series: Mutex<Vec<Labels>>,
    objects: GaugeByResource,
    unreadable_objects: GaugeByResource,
}

/// The labels of a request. They name only what is served, so a client cannot add series by inventing paths.
#[derive(Clone)]
struct Labels {
    verb: &'static str,
    resource: Option<ResourceLabel>,
    scope: &'static str,
    code: Option<u16>,
}

/// Two forms of the same labels, which compare and hash alike.
#[derive(Clone)]
enum ResourceLabel {
    /// The form in which a request looks up its series, without copying a name.
    Served {
        kind: Arc<Kind>,
        /// An index into the kind's subresources.
        subresource: Option<usize>,
    },
    /// The form that a series keeps, since it must not keep the kind of a deleted definition alive.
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
        let new_histogram: fn() -> Histogram = || Histogram::new(DURATION_BUCKETS);
        let requests = Family::default();
        let durations = Family::new_with_constructor(new_histogram);
        let objects = GaugeByResource::default();
        let unreadable_objects = GaugeByResource::default();

        let mut registry = Registry::with_prefix("apiserver");
        registry.register("request", "Requests that were answered", requests.clone());
        registry.register("request_duration_seconds", "The time until an answer began", durations.clone());
        registry.register("storage_objects", "Objects of each resource whose cache is in use", objects.clone());
        registry.register(
            "storage_unreadable_objects",
            "Stored values that cannot be decoded or converted",
            unreadable_objects.clone(),
        );
        Self {
            registry,
            scraping: Mutex::default(),
            requests,
            durations,
            series: Mutex::default(),
            objects,
            unreadable_objects,
        }
    }

    /// Counts a request, and the time until its response began.
    pub fn observe(&self, catalog: &Catalog, path: &Path, code: StatusCode, duration: Duration) {
        let mut labels = match path {
            Path::Resource(path) => Labels::of_resource(catalog, path),
            Path::NonResource(_) => Labels { verb: "GET", resource: None, scope: "", code: None },
        };
        let seconds = duration.as_secs_f64();

        // Usually both series exist, and then nothing is allocated.
        let was_timed = self.durations.get(&labels).map(|histogram| histogram.observe(seconds)).is_some();
        labels.code = Some(code.as_u16());
        let was_counted = self.requests.get(&labels).map(|counter| counter.inc()).is_some();
        if was_timed && was_counted {
            return;
        }

        let labels = labels.copied();
        let mut series = self.series.lock();
        if !was_timed {
            self.durations.get_or_create(&labels.without_code()).observe(seconds);
        }
        if was_counted {
            return;
        }
        let earlier_count = self.requests.get_or_create(&labels).inc();
        if earlier_count == 0 {
            series.push(labels);
            // A scrape removes outdated series, but a server that nobody scrapes must not collect them either.
            if series.len().is_power_of_two() {
                self.remove_unserved(catalog, &mut series);
            }
        }
    }

    /// Removes the series of resources that are no longer served.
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

    /// Answers a request for `/metrics`.
    pub fn scrape(&self, catalog: &Catalog) -> Result<Reply> {
        let _scraping = self.scraping.lock();
        self.remove_unserved(catalog, &mut self.series.lock());
        self.count_objects(catalog);
        let mut body = String::new();
        text::encode(&mut body, &self.registry).map_err(Status::internal)?;
        Ok(reply::whole(StatusCode::OK, OPEN_METRICS, body))
    }

    fn count_objects(&self, catalog: &Catalog) {
        self.objects.clear();
        self.unreadable_objects.clear();
        for resource in catalog.served().resources() {
            let is_cached = resource.cache.revision() > Revision::ZERO;
            if !is_cached {
                continue;
            }
            let name = format!("{}.{}", resource.kind.names.plural, resource.kind.group());
            let label = [("resource", name.trim_end_matches('.').to_owned())];
            self.objects.get_or_create(&label).set(resource.cache.count() as i64);
            let unreadable = resource.cache.unreadable_count();
            if unreadable > 0 {
                self.unreadable_objects.get_or_create(&label).set(unreadable as i64);
            }
        }
    }
}

impl Labels {
    fn of_resource(catalog: &Catalog, path: &ResourcePath) -> Self {
        let verb = match path.verb {
            Verb::Get | Verb::Unknown => "GET",
            Verb::List => "LIST",
            Verb::Watch => "WATCH",
            Verb::Create => "POST",
            Verb::Update => "PUT",
            Verb::Patch => "PATCH",
            Verb::Delete | Verb::DeleteCollection => "DELETE",
        };
        let scope = if !path.name.is_empty() || path.verb == Verb::Create {
            "resource"
        } else if path.namespace.is_empty() {
            "cluster"
        } else {
            "namespace"
        };
        let resource = catalog.served().route(path.group, path.version, path.resource).map(|route| {
            let subresource = route.kind.subresources.iter().position(|names| last_segment(names) == path.subresource);
            ResourceLabel::Served { kind: Arc::clone(&route.kind), subresource }
        });
        Self { verb, resource, scope, code: None }
    }

    fn names(&self) -> ResourceNames<&str> {
        match &self.resource {
            None => ResourceNames::default(),
            Some(ResourceLabel::Served { kind, subresource }) => {
                let subresource = subresource.map_or("", |index| last_segment(&kind.subresources[index]));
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
            Some(ResourceLabel::Served { kind, .. }) => &kind.names.plural,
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

/// The name of a subresource, such as `status` for `pods/status`.
fn last_segment(subresource: &ApiResource) -> &str {
    subresource.plural.rsplit('/').next().unwrap_or_default()
}

impl PartialEq for Labels {
    fn eq(&self, other: &Self) -> bool {
        self.code == other.code && self.pairs() == other.pairs()
    }
}

impl Eq for Labels {}

/// Hashes only the labels that usually differ, since every request does it twice.
impl Hash for Labels {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.code, self.verb, self.plural()).hash(state);
    }
}

impl EncodeLabelSet for Labels {
    fn encode(&self, encoder: &mut LabelSetEncoder) -> fmt::Result {
        if let Some(code) = self.code {
            ("code", code).encode(encoder.encode_label())?;
        }
        for pair in self.pairs() {
            pair.encode(encoder.encode_label())?;
        }
        Ok(())
    }
}

impl fmt::Debug for Labels {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        (self.code, self.pairs()).fmt(formatter)
    }
}
