//! Flow control, which Kubernetes calls API Priority and Fairness.
//!
//! A request matches a FlowSchema, which names a priority level. The request then takes seats at that level, waits for
//! them in a fair queue, or is rejected with a 429. Requests with the same FlowSchema and distinguisher form a flow.
//!
//! `classify` finds the FlowSchema, `pool` has the seats and the queues, and `maintenance` writes the default objects.

mod classify;
mod maintenance;
mod metrics;
mod pool;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, StatusCode};
use keelson_model::authorization::Attributes;
use keelson_model::status::Status;
use keelson_model::user::User;
use keelson_storage::{CacheView, Catalog, Resource};
use keelson_text::flags::GoStyle;
use prometheus_client::registry::Registry as MetricsRegistry;
use serde_json::json;
use tokio::time::Instant;

use classify::{FlowSchema, SchemaTable};
use metrics::{GaugeGuard, Metrics};
use pool::{Pool, Rejection, Ticket};

const API_VERSION: &str = "flowcontrol.apiserver.k8s.io/v1";
/// A list takes one seat for each this many bytes that it has to look through.
const BYTES_PER_SEAT: usize = 100_000;

#[derive(clap::Args, Clone)]
#[group(id = "flow")]
#[command(next_help_heading = "Priority and fairness")]
pub struct Flags {
    /// This plus --max-mutating-requests-inflight is the number of seats that the priority levels share. Without
    /// priority and fairness, the most concurrent reads, where 0 is no limit
    #[arg(long, default_value_t = 400, value_name = "N")]
    max_requests_inflight: u32,
    /// This plus --max-requests-inflight is the number of seats that the priority levels share. Without priority and
    /// fairness, the most concurrent writes, where 0 is no limit
    #[arg(long, default_value_t = 200, value_name = "N")]
    max_mutating_requests_inflight: u32,
    /// Limit concurrent requests by FlowSchemas and PriorityLevelConfigurations [default: true]
    #[arg(long, switch())]
    enable_priority_and_fairness: Option<bool>,
}

/// The flow control of one server.
pub struct FlowControl {
    flags: Flags,
    flow_schemas: Arc<Resource>,
    priority_levels: Arc<Resource>,
    /// Rebuilt whenever either of the two resources changes.
    table: CacheView<SchemaTable>,
    pool: Arc<Pool>,
    metrics: Metrics,
    /// Hashes flows for shuffle sharding. Its key is random, so that no client can choose to share another's queues.
    flow_hasher: RandomState,
}

/// The FlowSchema that a request matches.
pub struct Classification(Arc<FlowSchema>);

/// The seats of one request. They are released when this is dropped.
pub struct Seats {
    /// `None` at an exempt level.
    _ticket: Option<Ticket>,
    _executing_requests: GaugeGuard,
    _executing_seats: GaugeGuard,
}

/// The flags turn priority and fairness on, but leave it no seats.
#[derive(Debug, thiserror::Error)]
#[error("--max-requests-inflight and --max-mutating-requests-inflight must add up to more than 0")]
pub struct NoSeats;

impl FlowControl {
    /// Also registers the metrics of flow control.
    pub fn new(flags: &Flags, catalog: &Catalog, metrics: &mut MetricsRegistry) -> Result<Self, NoSeats> {
        if flags.has_priority_and_fairness() && flags.total_seats() == 0 {
            return Err(NoSeats);
        }
        let resource = |plural| catalog.resource(API_VERSION, plural).expect("flow control's kinds are built in");
        Ok(Self {
            flags: flags.clone(),
            flow_schemas: resource("flowschemas"),
            priority_levels: resource("prioritylevelconfigurations"),
            table: CacheView::default(),
            pool: Arc::default(),
            metrics: Metrics::new(metrics),
            flow_hasher: RandomState::new(),
        })
    }

    /// `is_list` is true for a list, and for a watch that begins with one.
    pub fn classify(&self, user: &User, attributes: &Attributes, is_list: bool) -> Classification {
        let table = self.table.get(&[&self.flow_schemas, &self.priority_levels], |_| SchemaTable::build(self));
        Classification(Arc::clone(table.find(user, attributes, is_list)))
    }

    /// Waits up to `longest_wait` for seats. `list_bytes` is how much a list has to look through, and otherwise 0.
    pub async fn acquire_seats(
        &self,
        Classification(schema): &Classification,
        user: &User,
        attributes: &Attributes<'_>,
        list_bytes: usize,
        longest_wait: Duration,
    ) -> Result<Seats, Status> {
        let started = Instant::now();
        let estimate = u32::try_from(list_bytes.div_ceil(BYTES_PER_SEAT)).unwrap_or(u32::MAX);
        let seats = estimate.clamp(1, schema.max_seats);

        let mut ticket = None;
        if let Some(level) = &schema.limited_level {
            let flow_hash = || self.flow_hasher.hash_one((&schema.name, schema.distinguisher(user, attributes)));
            let count_as_waiting = || GaugeGuard::new(&schema.metrics.waiting, 1);
            let outcome = self.pool.acquire(level, seats, flow_hash, longest_wait, count_as_waiting).await;
            ticket = Some(outcome.map_err(|rejection| self.reject(schema, rejection))?);
        }

        schema.metrics.dispatched.inc();
        schema.metrics.wait_seconds.observe(started.elapsed().as_secs_f64());
        Ok(Seats {
            _ticket: ticket,
            _executing_requests: GaugeGuard::new(&schema.metrics.executing, 1),
            _executing_seats: GaugeGuard::new(&schema.metrics.seats, seats),
        })
    }

    fn reject(&self, schema: &FlowSchema, rejection: Rejection) -> Status {
        self.metrics.count_rejection(&schema.metrics, rejection);
        let mut status = Status::new(StatusCode::TOO_MANY_REQUESTS, "Too many requests, please try again later.");
        status.details = json!({"retryAfterSeconds": 1});
        status
    }
}

impl Flags {
    fn has_priority_and_fairness(&self) -> bool {
        self.enable_priority_and_fairness != Some(false)
    }

    fn total_seats(&self) -> u64 {
        u64::from(self.max_requests_inflight) + u64::from(self.max_mutating_requests_inflight)
    }
}

impl Classification {
    /// Names the FlowSchema and the priority level by their UIDs, which reveal nothing to a user who cannot read them.
    pub fn add_headers(&self, headers: &mut HeaderMap) {
        headers.extend(self.0.headers.iter().cloned());
    }
}
