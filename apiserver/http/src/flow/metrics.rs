//! The metrics of priority and fairness, under upstream's names.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use crate::flow::classify::Schema;
use crate::flow::pool::Refusal;

const SECONDS: [f64; 12] = [0.005, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 15.0, 30.0];

type Labels = Vec<(&'static str, String)>;

pub struct Metrics {
    dispatched: Family<Labels, Counter>,
    rejected: Family<Labels, Counter>,
    waiting: Family<Labels, Gauge>,
    executing: Family<Labels, Gauge>,
    seats: Family<Labels, Gauge>,
    waits: Family<Labels, Histogram, fn() -> Histogram>,
    pub nominal: Family<Labels, Gauge>,
}

/// The series of one flow schema, found once.
pub struct Series {
    labels: Labels,
    pub dispatched: Counter,
    pub waiting: Gauge,
    pub executing: Gauge,
    pub seats: Gauge,
    pub waits: Histogram,
}

/// An amount that a gauge includes until this is dropped.
pub struct Counted(Gauge, i64);

impl Metrics {
    pub fn new(all: &mut Registry) -> Self {
        let (dispatched, rejected, waiting, executing, seats, nominal) = Default::default();
        let waits = Family::new_with_constructor((|| Histogram::new(SECONDS)) as fn() -> Histogram);
        let it = Self { dispatched, rejected, waiting, executing, seats, waits, nominal };
        let all = all.sub_registry_with_prefix("flowcontrol");
        all.register("dispatched_requests", "Requests that got their seats", it.dispatched.clone());
        all.register("rejected_requests", "Requests that got a 429", it.rejected.clone());
        all.register("current_inqueue_requests", "Requests that are waiting", it.waiting.clone());
        all.register("current_executing_requests", "Requests that hold seats", it.executing.clone());
        all.register("current_executing_seats", "Seats that are held", it.seats.clone());
        all.register("request_wait_duration_seconds", "How long requests waited for seats", it.waits.clone());
        all.register("nominal_limit_seats", "Each priority level's own seats", it.nominal.clone());
        it
    }

    pub fn series(&self, schema: &str, level: &str) -> Series {
        let labels = vec![("flow_schema", schema.to_owned()), ("priority_level", level.to_owned())];
        let executed = [vec![("execute", "true".to_owned())], labels.clone()].concat();
        Series {
            dispatched: self.dispatched.get_or_create_owned(&labels),
            waiting: self.waiting.get_or_create_owned(&labels),
            executing: self.executing.get_or_create_owned(&labels),
            seats: self.seats.get_or_create_owned(&labels),
            waits: self.waits.get_or_create_owned(&executed),
            labels,
        }
    }

    pub fn count_refusal(&self, schema: &Schema, refusal: Refusal) {
        let reason = match refusal {
            Refusal::NoSeats => "concurrency-limit",
            Refusal::QueueFull => "queue-full",
            Refusal::Late => "time-out",
        };
        self.rejected
            .get_or_create(&[schema.metrics.labels.clone(), vec![("reason", reason.to_owned())]].concat())
            .inc();
    }
}

impl Counted {
    pub fn new(gauge: &Gauge, amount: u32) -> Self {
        gauge.inc_by(amount.into());
        Self(gauge.clone(), amount.into())
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.dec_by(self.1);
    }
}
