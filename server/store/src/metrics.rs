//! The member's metrics, and the text of `/metrics`.
//!
//! The names are those that etcd's usual alerts and dashboards use. Only what has to be counted as it happens is kept
//! in [`Metrics`]. The rest is read from the published state at each scrape.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use keelson_api::Code;
use keelson_engine::Revision;
use keelson_member::Published;
use keelson_raft::MemberId;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::service::{CallKind, ROUTES, Route};
use crate::shared::Shared;

pub(crate) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// gRPC's status codes are the numbers from 0 to 16.
const GRPC_CODE_COUNT: usize = 17;

/// The one label of a metric about peers: `To` or `From`, with a member's ID.
type PeerLabel = [(&'static str, String); 1];
type ByPeer<M> = Family<PeerLabel, M, fn() -> M>;

/// What is counted as it happens. [`Report::io`] has each one's name and help.
pub(crate) struct Metrics {
    /// When the member started, since the Unix epoch.
    started: Duration,
    pub log_sync: Histogram,
    pub checkpoint: Histogram,
    pub defragmentation: Histogram,
    /// Answers of `/health`.
    pub healthy: Counter,
    pub unhealthy: Counter,
    /// Bytes of gRPC messages, without their prefixes.
    pub client_received: Counter,
    pub client_sent: Counter,
    pub peer_received: ByPeer<Counter>,
    pub peer_sent: ByPeer<Counter>,
    pub peer_failures: ByPeer<Counter>,
    pub peer_round_trip: ByPeer<Histogram>,
    /// By [`Route::index`].
    pub calls: Vec<CallMetrics>,
}

impl Metrics {
    pub fn new() -> Self {
        Self {
            started: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            log_sync: duration_histogram(),
            checkpoint: duration_histogram(),
            defragmentation: duration_histogram(),
            healthy: Counter::default(),
            unhealthy: Counter::default(),
            client_received: Counter::default(),
            client_sent: Counter::default(),
            peer_received: Family::new_with_constructor(Counter::default),
            peer_sent: Family::new_with_constructor(Counter::default),
            peer_failures: Family::new_with_constructor(Counter::default),
            peer_round_trip: Family::new_with_constructor(duration_histogram),
            calls: ROUTES.all().iter().map(|_| CallMetrics::new()).collect(),
        }
    }
}

/// The gRPC calls of one method.
pub(crate) struct CallMetrics {
    pub started: Counter,
    handled_by_code: [Counter; GRPC_CODE_COUNT],
    /// The time that each call took. Only unary calls are timed.
    pub seconds: Histogram,
}

impl CallMetrics {
    fn new() -> Self {
        Self {
            started: Counter::default(),
            handled_by_code: Default::default(),
            seconds: duration_histogram(),
        }
    }

    pub fn count_handled(&self, code: Code) {
        self.handled_by_code[code as usize].inc();
    }
}

pub(crate) fn peer_label(direction: &'static str, id: MemberId) -> PeerLabel {
    [(direction, format!("{id:x}"))]
}

/// Buckets in seconds, from 125 µs to 16 s. etcd's own bounds, from 1 ms on, are among them.
fn duration_histogram() -> Histogram {
    Histogram::new(exponential_buckets(0.000_125, 2.0, 18))
}

/// The body of an answer to `/metrics`.
pub(crate) fn render(shared: &Arc<Shared>) -> String {
    let mut registry = Registry::default();
    registry.register_collector(Box::new(Report { shared: shared.clone() }));
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).expect("a string takes any text");
    text
}

/// Writes every metric, for one scrape.
struct Report {
    shared: Arc<Shared>,
}

impl fmt::Debug for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Report")
    }
}

/// Writes one metric with its name and its help.
fn add(out: &mut DescriptorEncoder<'_>, name: &str, help: &str, metric: &impl EncodeMetric) -> fmt::Result {
    metric.encode(out.encode_descriptor(name, help, None, metric.metric_type())?)
}

impl Collector for Report {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        let state = self.shared.state();
        self.gauges(&state, &mut out)?;
        Self::counters(&state, &mut out)?;
        self.identity(&mut out)?;
        self.io(&mut out)?;
        self.calls(&mut out)?;
        process(&mut out)
    }
}

impl Report {
    fn gauges(&self, state: &Published, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let shared = &self.shared;
        let Published { stats, view, .. } = state;
        let id = shared.identity.member_id();
        let key_count = view.count(keelson_engine::Span::From(&[]), view.revision());
        let compacted = view.compacted().max(Revision::ZERO);
        let mut gauge = |name, help, value: u64| add(out, name, help, &ConstGauge::new(value as i64));

        gauge("etcd_server_has_leader", "Whether a leader is known", stats.leader.is_some().into())?;
        gauge("etcd_server_is_leader", "Whether this member leads", (stats.leader == Some(id)).into())?;
        gauge("etcd_server_is_learner", "Whether this member is a learner", state.cluster.is_learner(id).into())?;
        gauge("etcd_server_quota_backend_bytes", "The quota", shared.settings.quota_bytes)?;
        gauge("etcd_server_proposals_committed_total", "The commit index", stats.commit.0)?;
        gauge("etcd_server_proposals_applied_total", "The applied index", stats.applied.0)?;
        gauge("etcd_server_proposals_pending", "Writes proposed here and not yet applied", stats.pending_writes)?;

        gauge(
            "etcd_mvcc_db_total_size_in_bytes",
            "The size in use, and what is compacted but not yet reclaimed",
            stats.size,
        )?;
        gauge("etcd_mvcc_db_total_size_in_use_in_bytes", "The size of the retained revisions", stats.size_in_use)?;
        gauge("etcd_debugging_mvcc_keys_total", "Current keys", key_count)?;
        gauge("etcd_debugging_mvcc_current_revision", "The revision", view.revision().0 as u64)?;
        gauge("etcd_debugging_mvcc_compact_revision", "The compacted revision", compacted.0 as u64)?;
        gauge(
            "etcd_debugging_mvcc_watcher_total",
            "Watchers that are not behind",
            shared.hub.watcher_count() as u64,
        )?;

        gauge("keelson_raft_term", "The term", stats.term.0)?;
        gauge("etcd_server_health_success", "Good answers from /health", shared.metrics.healthy.get())?;
        gauge("etcd_server_health_failures", "Bad answers from /health", shared.metrics.unhealthy.get())?;
        gauge(
            "keelson_damage_found",
            "Whether the scrub's latest pass found damage",
            shared.damage().is_some().into(),
        )?;
        gauge(
            "keelson_disk_full",
            "Whether writes that add data wait for room on the disk",
            stats.disk_full.into(),
        )
    }

    fn counters(state: &Published, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let stats = &state.stats;
        let mut counter = |name, help, value: u64| add(out, name, help, &ConstCounter::new(value));
        counter("etcd_server_leader_changes_seen", "Leaders seen", stats.leader_changes)?;
        counter("etcd_server_proposals_failed", "Writes that timed out or were turned back", stats.failed_writes)?;
        counter("keelson_log_syncs", "Batches synced", stats.syncs)?;
        counter(
            "keelson_log_synced_entries",
            "Entries synced; divide by the syncs for entries per sync",
            stats.synced_entries,
        )?;
        counter("keelson_snapshots_installed", "Snapshots taken over from a leader", stats.snapshots_installed)
    }

    /// The facts that are not numbers. Each is the label of a gauge that is always 1.
    fn identity(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let mut fact = |name, label, value: &str| {
            let mut family = out.encode_descriptor(name, "Always 1; see the label", None, MetricType::Gauge)?;
            ConstGauge::new(1i64).encode(family.encode_family(&[(label, value)])?)
        };
        fact("etcd_server_id", "server_id", &format!("{:x}", self.shared.identity.member_id()))?;
        fact("etcd_server_version", "server_version", crate::ETCD_VERSION)?;
        fact("etcd_cluster_version", "cluster_version", crate::ETCD_CLUSTER_VERSION.trim_end_matches(".0"))
    }

    fn io(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let metrics = &self.shared.metrics;
        add(
            out,
            "process_start_time_seconds",
            "When this member started",
            &ConstGauge::new(metrics.started.as_secs_f64()),
        )?;
        add(out, "etcd_disk_wal_fsync_duration_seconds", "Writing and syncing a batch", &metrics.log_sync)?;
        add(out, "etcd_disk_backend_commit_duration_seconds", "Checkpoints", &metrics.checkpoint)?;
        add(
            out,
            "etcd_disk_backend_defrag_duration_seconds",
            "Rounds of defragmentation",
            &metrics.defragmentation,
        )?;
        add(out, "etcd_network_client_grpc_received_bytes", "Requests", &metrics.client_received)?;
        add(out, "etcd_network_client_grpc_sent_bytes", "Responses", &metrics.client_sent)?;
        add(out, "etcd_network_peer_received_bytes", "Messages from each member", &metrics.peer_received)?;
        add(out, "etcd_network_peer_sent_bytes", "Messages to each member", &metrics.peer_sent)?;
        add(out, "etcd_network_peer_sent_failures", "Batches of messages dropped", &metrics.peer_failures)?;
        add(out, "etcd_network_peer_round_trip_time_seconds", "Pings to each member", &metrics.peer_round_trip)
    }

    fn calls(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let calls = || ROUTES.all().iter().zip(&self.shared.metrics.calls);

        let mut started = out.encode_descriptor("grpc_server_started", "Calls begun", None, MetricType::Counter)?;
        for (route, call) in calls() {
            call.started.encode(started.encode_family(&call_labels(route))?)?;
        }

        let mut handled = out.encode_descriptor("grpc_server_handled", "Calls ended", None, MetricType::Counter)?;
        for (route, call) in calls() {
            for (code, count) in (0..).map(Code::from).zip(&call.handled_by_code) {
                if code != Code::Ok && count.get() == 0 {
                    continue;
                }
                let code_name = go_name(code);
                let mut labels = call_labels(route);
                labels.push(("grpc_code", &code_name));
                count.encode(handled.encode_family(&labels)?)?;
            }
        }

        let mut seconds =
            out.encode_descriptor("grpc_server_handling_seconds", "Unary calls", None, MetricType::Histogram)?;
        for (route, call) in calls() {
            if route.kind == CallKind::Unary && call.started.get() > 0 {
                call.seconds.encode(seconds.encode_family(&call_labels(route))?)?;
            }
        }
        Ok(())
    }
}

fn call_labels(route: &Route) -> Vec<(&'static str, &str)> {
    let (service, method) = route.path.trim_start_matches('/').split_once('/').unwrap_or_default();
    vec![("grpc_type", route.kind.label()), ("grpc_service", service), ("grpc_method", method)]
}

/// A status code as Go prints it, since alerts match on that text.
fn go_name(code: Code) -> String {
    match code {
        Code::Ok => "OK".into(),
        Code::Cancelled => "Canceled".into(),
        other => format!("{other:?}"),
    }
}

/// What the system reports about this process. A metric that needs Linux's `/proc` is left out elsewhere.
fn process(out: &mut DescriptorEncoder<'_>) -> fmt::Result {
    // Positions in `/proc/self/stat`, counted from the field after the command's name, which may itself hold spaces.
    const USER_TICKS: usize = 11;
    const SYSTEM_TICKS: usize = 12;
    const RESIDENT_PAGES: usize = 21;
    let stat = std::fs::read_to_string("/proc/self/stat").unwrap_or_default();
    let (_, fields) = stat.rsplit_once(") ").unwrap_or_default();
    let field = |position: usize| fields.split(' ').nth(position)?.parse::<u64>().ok();

    if let (Some(user), Some(system)) = (field(USER_TICKS), field(SYSTEM_TICKS)) {
        let seconds = (user + system) as f64 / rustix::param::clock_ticks_per_second() as f64;
        add(out, "process_cpu_seconds", "User and system time", &ConstCounter::new(seconds))?;
    }
    let mut gauge = |name, help, value: u64| add(out, name, help, &ConstGauge::new(value as i64));
    if let Some(pages) = field(RESIDENT_PAGES) {
        let bytes = pages * rustix::param::page_size() as u64;
        gauge("process_resident_memory_bytes", "Resident memory, mapped files included", bytes)?;
    }
    if let Ok(open_files) = std::fs::read_dir("/proc/self/fd") {
        gauge("process_open_fds", "Open files", open_files.count() as u64)?;
    }
    if let Some(limit) = rustix::process::getrlimit(rustix::process::Resource::Nofile).current {
        gauge("process_max_fds", "The limit on open files", limit)?;
    }
    Ok(())
}
