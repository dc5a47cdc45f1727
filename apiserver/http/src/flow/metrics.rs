//! The metrics of priority and fairness, under upstream's names.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::pool::{LimitsByLevel, Rejection};

const WAIT_BUCKETS_SECONDS: [f64; 12] = [0.005, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 15.0, 30.0];

type Labels = Vec<(&'static str, String)>;

/// The metric families, which are labelled by FlowSchema and priority level.
pub struct Metrics {
    dispatched: Family<Labels, Counter>,
    rejected: Family<Labels, Counter>,
    waiting: Family<Labels, Gauge>,
    executing: Family<Labels, Gauge>,
    seats: Family<Labels, Gauge>,
    wait_seconds: Family<Labels, Histogram, fn() -> Histogram>,
    nominal_seats: Family<Labels, Gauge>,
}

/// The series of one FlowSchema. They are looked up once, and not for each request.
pub struct Series {
    labels: Labels,
    pub dispatched: Counter,
    pub waiting: Gauge,
    pub executing: Gauge,
    pub seats: Gauge,
    pub wait_seconds: Histogram,
}

/// Adds an amount to a gauge until it is dropped.
pub struct GaugeGuard {
    gauge: Gauge,
    amount: i64,
}

impl Metrics {
    pub fn new(registry: &mut Registry) -> Self {
        let metrics = Self {
            dispatched: Family::default(),
            rejected: Family::default(),
            waiting: Family::default(),
            executing: Family::default(),
            seats: Family::default(),
            wait_seconds: Family::new_with_constructor(|| Histogram::new(WAIT_BUCKETS_SECONDS)),
            nominal_seats: Family::default(),
        };
        let registry = registry.sub_registry_with_prefix("flowcontrol");
        registry.register("dispatched_requests", "Requests that got their seats", metrics.dispatched.clone());
        registry.register("rejected_requests", "Requests that got a 429", metrics.rejected.clone());
        registry.register("current_inqueue_requests", "Requests that are waiting", metrics.waiting.clone());
        registry.register("current_executing_requests", "Requests that hold seats", metrics.executing.clone());
        registry.register("current_executing_seats", "Seats that are held", metrics.seats.clone());
        registry.register(
            "request_wait_duration_seconds",
            "How long requests waited for seats",
            metrics.wait_seconds.clone(),
        );
        registry.register("nominal_limit_seats", "Each priority level's own seats", metrics.nominal_seats.clone());
        metrics
    }

    pub fn series(&self, schema: &str, level: &str) -> Series {
        let labels = vec![("flow_schema", schema.to_owned()), ("priority_level", level.to_owned())];
        let executed = [vec![("execute", "true".to_owned())], labels.clone()].concat();
        Series {
            dispatched: self.dispatched.get_or_create_owned(&labels),
            waiting: self.waiting.get_or_create_owned(&labels),
            executing: self.executing.get_or_create_owned(&labels),
            seats: self.seats.get_or_create_owned(&labels),
            wait_seconds: self.wait_seconds.get_or_create_owned(&executed),
            labels,
        }
    }

    pub fn count_rejection(&self, series: &Series, rejection: Rejection) {
        let reason = match rejection {
            Rejection::ConcurrencyLimit => "concurrency-limit",
            Rejection::QueueFull => "queue-full",
            Rejection::TimedOut => "time-out",
        };
        let mut labels = series.labels.clone();
        labels.push(("reason", reason.to_owned()));
        self.rejected.get_or_create(&labels).inc();
    }

    /// Replaces the nominal seats of all priority levels, so that a deleted level's series goes away.
    pub fn set_nominal_seats(&self, levels: &LimitsByLevel) {
        self.nominal_seats.clear();
        for (name, limits) in levels {
            let labels = vec![("priority_level", name.to_string())];
            self.nominal_seats.get_or_create(&labels).set(limits.nominal.into());
        }
    }
}

impl GaugeGuard {
    pub fn new(gauge: &Gauge, amount: u32) -> Self {
        gauge.inc_by(amount.into());
        Self { gauge: gauge.clone(), amount: amount.into() }
    }
}

impl Drop for GaugeGuard {
    fn drop(&mut self) {
        self.gauge.dec_by(self.amount);
    }
}
