//! `/metrics`, under the names that etcd's usual alerts and dashboards use.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use keelson_api::Code;
use keelson_engine::Revision;
use keelson_raft::MemberId;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::service::ROUTES;
use crate::shared::Shared;

/// By member id, under the label `To` or `From`.
type ByPeer<M> = Family<[(&'static str, String); 1], M, fn() -> M>;

pub(crate) struct Metrics {
    /// Since the Unix epoch.
    started: Duration,
    pub log_sync: Histogram,
    pub checkpoint: Histogram,
    pub defragmentation: Histogram,
    pub healthy: Counter,
    pub unhealthy: Counter,
    pub client_received: Counter,
    pub client_sent: Counter,
    pub peer_received: ByPeer<Counter>,
    pub peer_sent: ByPeer<Counter>,
    pub peer_failures: ByPeer<Counter>,
    pub peer_round_trip: ByPeer<Histogram>,
    /// By the route's number.
    pub calls: Vec<CallMetrics>,
}

pub(crate) struct CallMetrics {
    pub started: Counter,
    by_code: [Counter; 17],
    pub seconds: Histogram,
}

impl CallMetrics {
    pub fn handled(&self, code: Code) {
        self.by_code[code as usize].inc();
    }
}

pub(crate) fn peer_label(name: &'static str, id: MemberId) -> [(&'static str, String); 1] {
    [(name, format!("{id:x}"))]
}

/// From 125 µs to 16 s. etcd's own bounds, from 1 ms on, are among them.
fn seconds() -> Histogram {
    Histogram::new(exponential_buckets(0.000_125, 2.0, 18))
}

impl Metrics {
    pub fn new() -> Self {
        let call = |_| CallMetrics { started: Counter::default(), by_code: Default::default(), seconds: seconds() };
        Self {
            log_sync: seconds(),
            checkpoint: seconds(),
            defragmentation: seconds(),
            started: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            healthy: Counter::default(),
            unhealthy: Counter::default(),
            client_received: Counter::default(),
            client_sent: Counter::default(),
            peer_received: Family::new_with_constructor(Counter::default),
            peer_sent: Family::new_with_constructor(Counter::default),
            peer_failures: Family::new_with_constructor(Counter::default),
            peer_round_trip: Family::new_with_constructor(seconds),
            calls: ROUTES.all.iter().map(call).collect(),
        }
    }

    pub fn time<T>(&self, histogram: &Histogram, work: impl FnOnce() -> T) -> T {
        let started = Instant::now();
        let result = work();
        histogram.observe(started.elapsed().as_secs_f64());
        result
    }
}

pub(crate) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub(crate) fn render(shared: &Arc<Shared>) -> String {
    let mut registry = Registry::default();
    let mut text = String::new();
    registry.register_collector(Box::new(Report(shared.clone())));
    prometheus_client::encoding::text::encode(&mut text, &registry).expect("a string takes any text");
    text
}

struct Report(Arc<Shared>);

impl fmt::Debug for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("Report")
    }
}

fn add(out: &mut DescriptorEncoder<'_>, name: &str, help: &str, metric: &impl EncodeMetric) -> fmt::Result {
    metric.encode(out.encode_descriptor(name, help, None, metric.metric_type())?)
}

impl Collector for Report {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        self.member(&mut out)?;
        self.io(&mut out)?;
        self.calls(&mut out)?;
        process(&mut out)
    }
}

impl Report {
    #[rustfmt::skip]
    fn member(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let shared = &self.0;
        let state = self.0.state();
        let stats = state.stats;
        let view = &state.view;
        let id = shared.identity.member_id();
        let learner = state.cluster.is_learner(id);
        let keys = view.count(keelson_engine::Span::From(&[]), view.revision());
        let gauges: [(&str, &str, u64); _] = [
            ("etcd_server_has_leader", "Whether a leader is known", stats.leader.is_some().into()),
            ("etcd_server_is_leader", "Whether this member leads", (stats.leader == Some(id)).into()),
            ("etcd_server_is_learner", "Whether this member is a learner", learner.into()),
            ("etcd_server_quota_backend_bytes", "The quota", shared.settings.quota_bytes),
            ("etcd_server_proposals_committed_total", "The commit index", stats.commit.0),
            ("etcd_server_proposals_applied_total", "The applied index", stats.applied.0),
            ("etcd_server_proposals_pending", "Writes proposed here and not yet applied", stats.pending_writes),
            ("etcd_mvcc_db_total_size_in_bytes", "The size in use, and what is compacted but not yet reclaimed", stats.size),
            ("etcd_mvcc_db_total_size_in_use_in_bytes", "The size of the retained revisions", stats.size_in_use),
            ("etcd_debugging_mvcc_keys_total", "Current keys", keys),
            ("etcd_debugging_mvcc_current_revision", "The revision", view.revision().0 as u64),
            ("etcd_debugging_mvcc_compact_revision", "The compacted revision", view.compacted().max(Revision::ZERO).0 as u64),
            ("etcd_debugging_mvcc_watcher_total", "Watchers that are not behind", shared.hub.watcher_count() as u64),
            ("keelson_raft_term", "The term", stats.term.0),
            ("etcd_server_health_success", "Good answers from /health", shared.metrics.healthy.get()),
            ("etcd_server_health_failures", "Bad answers from /health", shared.metrics.unhealthy.get()),
            ("keelson_damage_found", "Whether the scrub's latest pass found damage", shared.damage().is_some().into()),
            ("keelson_disk_full", "Whether writes that add data wait for room on the disk", stats.disk_full.into()),
        ];
        let counters = [
            ("etcd_server_leader_changes_seen", "Leaders seen", stats.leader_changes),
            ("etcd_server_proposals_failed", "Writes that timed out or were turned back", stats.failed_writes),
            ("keelson_log_syncs", "Batches synced", stats.syncs),
            ("keelson_log_synced_entries", "Entries synced; divide by the syncs for entries per sync", stats.synced_entries),
            ("keelson_snapshots_installed", "Snapshots taken over from a leader", stats.snapshots_installed),
        ];
        gauges.into_iter().try_for_each(|(name, help, value)| add(out, name, help, &ConstGauge::new(value as i64)))?;
        counters.into_iter().try_for_each(|(name, help, value)| add(out, name, help, &ConstCounter::new(value)))?;
        let facts = [
            ("etcd_server_id", "server_id", format!("{id:x}")),
            ("etcd_server_version", "server_version", crate::ETCD_VERSION.into()),
            ("etcd_cluster_version", "cluster_version", crate::ETCD_CLUSTER_VERSION.trim_end_matches(".0").into()),
        ];
        facts.into_iter().try_for_each(|(name, label, value)| {
            let mut family = out.encode_descriptor(name, "Always 1; see the label", None, MetricType::Gauge)?;
            ConstGauge::new(1i64).encode(family.encode_family(&[(label, value)])?)
        })
    }

    #[rustfmt::skip]
    fn io(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let metrics = &self.0.metrics;
        add(out, "process_start_time_seconds", "When this member started", &ConstGauge::new(metrics.started.as_secs_f64()))?;
        add(out, "etcd_disk_wal_fsync_duration_seconds", "Writing and syncing a batch", &metrics.log_sync)?;
        add(out, "etcd_disk_backend_commit_duration_seconds", "Checkpoints", &metrics.checkpoint)?;
        add(out, "etcd_disk_backend_defrag_duration_seconds", "Rounds of defragmentation", &metrics.defragmentation)?;
        add(out, "etcd_network_client_grpc_received_bytes", "Requests", &metrics.client_received)?;
        add(out, "etcd_network_client_grpc_sent_bytes", "Responses", &metrics.client_sent)?;
        add(out, "etcd_network_peer_received_bytes", "Messages from each member", &metrics.peer_received)?;
        add(out, "etcd_network_peer_sent_bytes", "Messages to each member", &metrics.peer_sent)?;
        add(out, "etcd_network_peer_sent_failures", "Batches of messages dropped", &metrics.peer_failures)?;
        add(out, "etcd_network_peer_round_trip_time_seconds", "Pings to each member", &metrics.peer_round_trip)
    }

    fn calls(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let calls = || {
            ROUTES.all.iter().zip(&self.0.metrics.calls).map(|(route, call)| {
                let (service, method) = route.path[1..].split_once('/').unwrap_or_default();
                let labels = [("grpc_type", route.grpc_type), ("grpc_service", service), ("grpc_method", method)];
                (labels.map(|(name, value)| (name, value.to_owned())).to_vec(), call)
            })
        };
        let mut started = out.encode_descriptor("grpc_server_started", "Calls begun", None, MetricType::Counter)?;
        calls().try_for_each(|(labels, call)| call.started.encode(started.encode_family(&labels)?))?;

        let mut handled = out.encode_descriptor("grpc_server_handled", "Calls ended", None, MetricType::Counter)?;
        for (labels, call) in calls() {
            for (code, count) in (0..).map(Code::from).zip(&call.by_code) {
                // Spelled as Go spells them, since alerts match on that.
                let name = match code {
                    Code::Ok => "OK".into(),
                    _ if count.get() == 0 => continue,
                    Code::Cancelled => "Canceled".into(),
                    other => format!("{other:?}"),
                };
                count.encode(handled.encode_family(&[&labels[..], &[("grpc_code", name)]].concat())?)?;
            }
        }

        let mut seconds =
            out.encode_descriptor("grpc_server_handling_seconds", "Unary calls", None, MetricType::Histogram)?;
        let mut timed = calls().filter(|(labels, call)| labels[0].1 == "unary" && call.started.get() > 0);
        timed.try_for_each(|(labels, call)| call.seconds.encode(seconds.encode_family(&labels)?))
    }
}

/// What Linux tells of this process. Elsewhere these are left out.
fn process(out: &mut DescriptorEncoder<'_>) -> fmt::Result {
    let stat = std::fs::read_to_string("/proc/self/stat").unwrap_or_default();
    let field = |at: usize| stat.rsplit_once(") ")?.1.split(' ').nth(at)?.parse::<u64>().ok();
    if let Some(ticks) = field(11).zip(field(12)).map(|(user, system)| user + system) {
        let seconds = ticks as f64 / rustix::param::clock_ticks_per_second() as f64;
        add(out, "process_cpu_seconds", "User and system time", &ConstCounter::new(seconds))?;
    }
    let resident = field(21).map(|pages| pages * rustix::param::page_size() as u64);
    let open = std::fs::read_dir("/proc/self/fd").ok().map(|entries| entries.count() as u64);
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    let gauges = [
        ("process_resident_memory_bytes", "Resident memory, mapped files included", resident),
        ("process_open_fds", "Open files", open),
        ("process_max_fds", "The limit on open files", limit),
    ];
    let mut known = gauges.into_iter().filter_map(|(name, help, value)| Some((name, help, value?)));
    known.try_for_each(|(name, help, value)| add(out, name, help, &ConstGauge::new(value as i64)))
}
