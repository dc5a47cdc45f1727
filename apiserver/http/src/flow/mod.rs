//! Priority and fairness: each request takes seats at a priority level, waits for them in a fair queue, or gets a 429.

mod classify;
mod metrics;
mod pool;
mod upkeep;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, StatusCode};
use keelson_model::authorization::Attributes;
use keelson_model::status::{Result, Status};
use keelson_model::user::{MASTERS, User};
use keelson_storage::{CacheView, Catalog, Resource};
use keelson_text::flags::GoStyle;
use serde_json::json;
use tokio::time::Instant;

use classify::{Schema, Table};
use metrics::{Counted, Metrics};
use pool::{Pool, Refusal, Ticket};

const API_VERSION: &str = "flowcontrol.apiserver.k8s.io/v1";
/// A list takes one seat for each such part of what it has to look through.
const BYTES_PER_SEAT: usize = 100_000;

#[derive(clap::Args, Clone)]
#[group(id = "flow")]
#[command(next_help_heading = "Priority and fairness")]
pub struct Flags {
    /// With the next flag, how many seats the priority levels share
    #[arg(long, default_value_t = 400, value_name = "N")]
    max_requests_inflight: u32,
    /// Without priority and fairness, this limits writes and the flag above reads; 0 is then no limit
    #[arg(long, default_value_t = 200, value_name = "N")]
    max_mutating_requests_inflight: u32,
    /// Share the seats by FlowSchemas and PriorityLevelConfigurations [default: true]
    #[arg(long, switch())]
    enable_priority_and_fairness: Option<bool>,
}

pub struct Flow {
    flags: Flags,
    schemas: Arc<Resource>,
    levels: Arc<Resource>,
    table: CacheView<Table>,
    pool: Arc<Pool>,
    metrics: Metrics,
    /// Unknown to clients, so that none can choose to share another's queues.
    hasher: RandomState,
}

/// The flow schema that a request matches.
pub struct Class(Arc<Schema>);

/// Given back when dropped.
pub struct Seats {
    _ticket: Option<Ticket>,
    _counted: [Counted; 2],
}

impl Flow {
    pub fn new(
        flags: &Flags,
        catalog: &Catalog,
        metrics: &mut prometheus_client::registry::Registry,
    ) -> std::result::Result<Self, String> {
        if flags.is_fair() && flags.seats() == 0 {
            return Err(
                "--max-requests-inflight and --max-mutating-requests-inflight must add up to more than 0".into()
            );
        }
        let [schemas, levels] = ["flowschemas", "prioritylevelconfigurations"]
            .map(|plural| catalog.resource(API_VERSION, plural).expect("flow control's kinds are built in"));
        let (table, pool, hasher) = Default::default();
        Ok(Self { flags: flags.clone(), schemas, levels, table, pool, metrics: Metrics::new(metrics), hasher })
    }

    /// `lists` is true of a list, and of a watch that begins with one.
    pub fn classify(&self, user: &User, access: &Attributes, lists: bool) -> Class {
        let table = self.table.get(&[&self.schemas, &self.levels], |_| Table::new(self));
        let index = match access.verb {
            _ if self.flags.is_fair() => table.position(user, access),
            _ if user.is_in(MASTERS) => 0,
            "watch" if !lists => 0,
            "get" | "list" | "watch" | "head" => 1,
            _ => 2,
        };
        Class(Arc::clone(&table.schemas[index]))
    }

    /// Waits up to `patience` for seats. `bytes` is how much a list has to look through, and 0 for other verbs.
    pub async fn enter(
        &self,
        class: &Class,
        user: &User,
        access: &Attributes<'_>,
        bytes: usize,
        patience: Duration,
    ) -> Result<Seats> {
        let schema = &class.0;
        let began = Instant::now();
        let seats = u32::try_from(bytes.div_ceil(BYTES_PER_SEAT)).unwrap_or(u32::MAX).clamp(1, schema.max_seats);
        let ticket = match &schema.level {
            None => None,
            Some(level) => {
                let flow = || self.hasher.hash_one((&schema.name, schema.distinguisher(user, access)));
                let taken = self.pool.take(level, seats, flow, patience, || Counted::new(&schema.metrics.waiting, 1));
                Some(taken.await.map_err(|refusal| self.refuse(schema, refusal))?)
            }
        };
        schema.metrics.dispatched.inc();
        schema.metrics.waits.observe(began.elapsed().as_secs_f64());
        let counted = [Counted::new(&schema.metrics.executing, 1), Counted::new(&schema.metrics.seats, seats)];
        Ok(Seats { _ticket: ticket, _counted: counted })
    }

    fn refuse(&self, schema: &Schema, refusal: Refusal) -> Status {
        self.metrics.count_refusal(schema, refusal);
        let mut status = Status::new(StatusCode::TOO_MANY_REQUESTS, "Too many requests, please try again later.");
        status.details = json!({"retryAfterSeconds": 1});
        status
    }
}

impl Flags {
    fn is_fair(&self) -> bool {
        self.enable_priority_and_fairness != Some(false)
    }

    fn seats(&self) -> u64 {
        u64::from(self.max_requests_inflight) + u64::from(self.max_mutating_requests_inflight)
    }
}

impl Class {
    /// Names the schema and the level by their UIDs, which tell nothing to someone who may not read them.
    pub fn add_headers(&self, headers: &mut HeaderMap) {
        headers.extend(self.0.headers.iter().cloned());
    }
}
