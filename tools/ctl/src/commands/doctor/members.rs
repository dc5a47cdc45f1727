//! Checks of the store: its membership, its alarms, and each member's status, space and disk.

use std::path::PathBuf;
use std::time::Duration;

use keelson_api::{methods, pb};
use keelson_net::outbound::{Client, ClientCertificate, Settings};

use super::certificates::Certificates;
use super::report::{Problem, Report};
use crate::cli::Globals;
use crate::commands::du;
use crate::failure::{FAILED, Failure, Result};
use crate::output::format_size;
use crate::store::Store;

/// The share of its quota from which a member is reported as nearly full.
const NEARLY_FULL: f64 = 0.8;
const PREFIXES_SHOWN: usize = 5;
/// etcd's guidance: 99 of 100 syncs should take less than this.
const SLOW_SYNC_SECONDS: f64 = 0.01;
/// Fewer slow syncs than this say nothing about a disk.
const MIN_SLOW_SYNCS: f64 = 10.0;

/// Checks the cluster as a whole, and then each endpoint. `globals` must have `--data-dir` resolved.
pub async fn check(
    globals: &Globals,
    whole_cluster: bool,
    timeout: Duration,
    certificates: &mut Certificates,
    report: &mut Report,
) -> Result {
    let store = Store::new(&Globals { data_dir: None, ..globals.clone() })?;
    let http = http_client(globals, certificates)?;
    if let Err(failure) = check_voters_and_alarms(&store, report).await {
        report.add_incomplete("members", failure.message);
    }

    // Members list their URLs only once they have had a leader, so fall back to the endpoints that were named.
    let endpoints = store.select_endpoints(whole_cluster).await.unwrap_or_else(|_| store.endpoints().to_vec());
    // Every member holds the same data, so only the fullest is reported.
    let mut fullest: Option<Space> = None;
    for endpoint in endpoints {
        let url = endpoint_url(&endpoint, &store);
        certificates.add_served(&url, None).await;
        let Some(status) = check_status(&store.for_endpoint(&endpoint)?, &url, report).await else {
            continue;
        };

        let metrics = match http.get(&format!("{}/metrics", url.trim_end_matches('/')), "text/plain", timeout).await {
            Ok(metrics) => String::from_utf8_lossy(&metrics).into_owned(),
            Err(error) => {
                report.add_incomplete("space and syncs", format!("{url}/metrics: {error}"));
                continue;
            }
        };
        if let Some(problem) = check_syncs(&url, &metrics) {
            report.add(problem);
        }
        let Some(space) = Space::of(&url, &status, &metrics) else {
            report.add_incomplete("space and syncs", format!("{url} reports no quota"));
            continue;
        };
        if space.quota > 0.0 && space.share() >= fullest.as_ref().map_or(NEARLY_FULL, Space::share) {
            fullest = Some(space);
        }
    }
    if let Some(space) = fullest {
        report_nearly_full(&store, &space, report).await;
    }
    Ok(())
}

fn endpoint_url(endpoint: &str, store: &Store) -> String {
    if endpoint.contains("://") {
        return endpoint.to_owned();
    }
    let scheme = if store.uses_tls() { "https" } else { "http" };
    format!("{scheme}://{endpoint}")
}

/// A client for the members' `/metrics`. The certificates that it is made from are added to `certificates`.
fn http_client(globals: &Globals, certificates: &mut Certificates) -> Result<Client> {
    let read = |path: &Option<PathBuf>| path.as_ref().map(std::fs::read).transpose();
    let authorities = read(&globals.cacert)?;
    let chain = read(&globals.cert)?;
    let key = read(&globals.key)?;
    if let (Some(path), Some(pem)) = (&globals.cacert, &authorities) {
        certificates.add_authorities(path.display().to_string(), pem);
    }
    if let (Some(path), Some(pem)) = (&globals.cert, &chain) {
        certificates.add_chain(path.display().to_string(), pem);
    }

    let insecure = globals.insecure_skip_tls_verify;
    let authorities = if insecure { None } else { authorities };
    let identity = chain.zip(key).map(|(chain, key)| ClientCertificate { chain, key });
    let settings = Settings { authorities, identity, insecure, ..Settings::default() };
    Client::new(settings).map_err(|error| Failure::new(FAILED, error))
}

/// Reports what is wrong in a member's status, and returns that status if the member answers.
async fn check_status(member: &Store, url: &str, report: &mut Report) -> Option<pb::StatusResponse> {
    let member_problem = |problem: &str, fix: &str| Problem {
        check: "members",
        subject: format!("member at {url}"),
        problem: problem.into(),
        fix: fix.into(),
    };
    let status = match member.call(&methods::STATUS, pb::StatusRequest {}).await {
        Ok(status) => status,
        Err(failure) => {
            report.add(member_problem(
                &format!("It does not answer: {}.", failure.message),
                "Check the address and the certificates. Start the member, or replace it if its data is lost.",
            ));
            return None;
        }
    };
    report.read.push(format!("the store at {url}"));

    if status.leader == 0 {
        report.add(member_problem(
            "It has no leader, so it takes no writes.",
            "Bring a majority of the members back, or restore a snapshot into a new cluster.",
        ));
    }
    if status.errors.iter().any(|error| error.contains("found damage")) {
        report.add(member_problem(
            "Its scrub has found a damaged value. It will stop if that value is read.",
            "Remove it, and add it again with an empty data directory on a sound disk.",
        ));
    }
    Some(status)
}

async fn check_voters_and_alarms(store: &Store, report: &mut Report) -> Result {
    let members = store.call(&methods::MEMBER_LIST, pb::MemberListRequest { linearizable: false }).await?.members;
    let voters = members.iter().filter(|member| !member.is_learner).count();
    if voters > 0 && voters.is_multiple_of(2) {
        let problem = format!(
            "It has an even number of voting members, {voters}. It survives no more failures than {} would, and an \
             even split stops both halves.",
            voters - 1
        );
        let fix =
            "Add one (`keelctl member add NAME --learner --peer-urls URL`, then `member promote`), or remove one.";
        report.add(Problem { check: "members", subject: "the store".into(), problem, fix: fix.into() });
    }

    for alarm in store.call(&methods::ALARM, pb::AlarmRequest::default()).await?.alarms {
        let (problem, fix) = match alarm.alarm() {
            pb::AlarmType::Corrupt => (
                "It has raised CORRUPT: its data differs from the others'.",
                "Remove it, add it again with an empty data directory, and run `keelctl alarm disarm`.",
            ),
            _ => (
                "It has raised NOSPACE, so writes that add data are refused.",
                "Free space (`keelctl du` shows where it is), then run `keelctl defrag --cluster` and \
                 `keelctl alarm disarm`.",
            ),
        };
        let subject = format!("member {:x}", alarm.member_id);
        report.add(Problem { check: "alarms", subject, problem: problem.into(), fix: fix.into() });
    }
    Ok(())
}

/// How much of its quota a member takes, in bytes.
struct Space {
    url: String,
    /// What counts against the quota.
    counted: u64,
    /// What would be left after a defragmentation.
    in_use: u64,
    /// A float, as metrics are.
    quota: f64,
}

impl Space {
    /// Returns `None` if the metrics do not give the quota.
    fn of(url: &str, status: &pb::StatusResponse, metrics: &str) -> Option<Self> {
        let quota = metric_value(metrics, "etcd_server_quota_backend_bytes")?;
        // etcd's quota counts its whole file. Keelson reclaims by itself what is not in use.
        let is_keelson = metric_value(metrics, "keelson_raft_term").is_some();
        let counted = if is_keelson { status.db_size_in_use } else { status.db_size };
        Some(Self {
            url: url.into(),
            counted: counted.unsigned_abs(),
            in_use: status.db_size_in_use.unsigned_abs(),
            quota,
        })
    }

    fn share(&self) -> f64 {
        self.counted as f64 / self.quota
    }
}

/// Reports a member that is nearly full, with the largest prefixes and the fix that would free the most.
async fn report_nearly_full(store: &Store, space: &Space, report: &mut Report) {
    let quota = space.quota as u64;
    let percent = space.counted * 100 / quota.max(1);
    let mut problem =
        format!("It takes {} of its quota of {} ({percent}%).", format_size(space.counted), format_size(quota));
    let mut fix = "Delete what is not needed, or raise --quota-backend-bytes.".to_owned();

    match du::summarize_store(store, PREFIXES_SHOWN).await {
        Ok(du::Summary { revision, rows, total, .. }) => {
            problem += &format!(" Most is under {}.", Vec::from_iter(rows.iter().map(describe_row)).join(", "));
            let unused = space.counted.saturating_sub(space.in_use);
            if total.history_bytes > total.live_bytes.max(unused) {
                fix = format!("Most is history: run `keelctl compact {revision}`, then `keelctl defrag --cluster`.");
            } else if unused > total.live_bytes {
                fix = format!("{} is no longer in use: run `keelctl defrag --cluster`.", format_size(unused));
            }
        }
        Err(failure) => report.add_incomplete("space", failure.message),
    }
    report.add(Problem { check: "space", subject: format!("member at {}", space.url), problem, fix });
}

fn describe_row(row: &du::Row) -> String {
    let live = format_size(row.usage.live_bytes);
    let history = format_size(row.usage.history_bytes);
    format!("{} ({live} in {} keys, {history} of history)", row.printable_label(), row.usage.keys)
}

/// The value of a metric without labels, in Prometheus' text format.
fn metric_value(metrics: &str, name: &str) -> Option<f64> {
    metrics.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

/// A bucket of the histogram of syncs: how many took at most `seconds`.
struct SyncBucket {
    seconds: f64,
    count: f64,
}

fn parse_sync_bucket(line: &str) -> Option<SyncBucket> {
    let rest = line.strip_prefix("etcd_disk_wal_fsync_duration_seconds_bucket{le=\"")?;
    let (seconds, count) = rest.split_once("\"} ")?;
    Some(SyncBucket { seconds: seconds.parse().ok()?, count: count.parse().ok()? })
}

/// Finds a problem if more than one in a hundred of a member's syncs was slow.
fn check_syncs(url: &str, metrics: &str) -> Option<Problem> {
    let quick = metrics
        .lines()
        .filter_map(parse_sync_bucket)
        .find(|bucket| bucket.seconds >= SLOW_SYNC_SECONDS)?;
    let all = metric_value(metrics, "etcd_disk_wal_fsync_duration_seconds_count")?;
    let slow = all - quick.count;
    let is_slow_disk = slow >= MIN_SLOW_SYNCS && slow > all / 100.0;
    if !is_slow_disk {
        return None;
    }
    Some(Problem {
        check: "syncs",
        subject: format!("member at {url}"),
        problem: format!(
            "Since it started, {slow} of its {all} syncs took over {} ms. Every write waits for one.",
            quick.seconds * 1000.0
        ),
        fix: "Put its data directory on a local SSD that nothing else writes to.".into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn syncs_are_slow_if_over_one_in_a_hundred_is() {
        let problem = |quick: u32, all: &str| {
            let buckets = [("0.008", 1), ("0.016", quick), ("+Inf", u32::MAX)];
            let lines = buckets.map(|(bound, count)| format!("_bucket{{le=\"{bound}\"}} {count}"));
            let lines = lines.into_iter().chain([format!("_count {all}")]);
            let metrics = String::from_iter(lines.map(|line| format!("etcd_disk_wal_fsync_duration_seconds{line}\n")));
            check_syncs("url", &metrics).map(|problem| problem.problem)
        };
        assert!(problem(900, "1e+03").unwrap().contains("100 of its 1000 syncs took over 16 ms"));
        assert_eq!(problem(9900, "10000"), None);
        assert_eq!(problem(5, "10"), None);
    }
}
