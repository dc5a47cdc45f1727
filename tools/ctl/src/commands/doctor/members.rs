//! The store: its membership, alarms, space and disks.

use std::path::PathBuf;
use std::time::Duration;

use keelson_api::{methods, pb};
use keelson_net::outbound::{Client, Settings};

use super::certificates::Certificates;
use super::report::{Problem, Report};
use crate::cli::Globals;
use crate::commands::du;
use crate::failure::{FAILED, Failure, Result};
use crate::output::size;
use crate::store::Store;

const NEARLY_FULL: f64 = 0.8;
const PREFIXES_SHOWN: usize = 5;
/// etcd's guidance: 99 of 100 syncs should take less than this.
const SLOW_SYNC_SECONDS: f64 = 0.01;
/// Fewer slow syncs than this say nothing about a disk.
const MIN_SLOW_SYNCS: f64 = 10.0;

pub async fn check(
    globals: &Globals,
    whole_cluster: bool,
    timeout: Duration,
    certificates: &mut Certificates,
    report: &mut Report,
) -> Result {
    let store = Store::new(&Globals { data_dir: None, ..globals.clone() })?;
    let http = http_client(globals, certificates)?;
    let membership = membership(&store, report).await;
    report.attempt("members", membership.map_err(|failure| failure.message));
    // Members list their URLs only once they have had a leader.
    let endpoints = store.endpoints(whole_cluster).await.ok();
    let mut fullest: Option<(f64, String, pb::StatusResponse, u64)> = None;
    for endpoint in endpoints.unwrap_or(store.endpoints(false).await?) {
        let scheme = if store.uses_tls() { "https" } else { "http" };
        let url = if endpoint.contains("://") {
            endpoint.clone()
        } else {
            format!("{scheme}://{endpoint}")
        };
        certificates.add_served(&url, None).await;
        let status = match store.at(&endpoint)?.call(&methods::STATUS, pb::StatusRequest {}).await {
            Ok(status) => status,
            Err(failure) => {
                let problem = format!("It does not answer: {}.", failure.message);
                let fix =
                    "Check the address and the certificates. Start the member, or replace it if its data is lost.";
                report.add(Problem { check: "members", subject: format!("member at {url}"), problem, fix: fix.into() });
                continue;
            }
        };
        report.read.push(format!("the store at {url}"));
        if status.leader == 0 {
            let problem = "It has no leader, so it takes no writes.".into();
            let fix = "Bring a majority of the members back, or restore a snapshot into a new cluster.".into();
            report.add(Problem { check: "members", subject: format!("member at {url}"), problem, fix });
        }
        if status.errors.iter().any(|error| error.contains("found damage")) {
            let problem = "Its scrub has found a damaged value. It will stop if that value is read.".into();
            let fix = "Remove it, and add it again with an empty data directory on a sound disk.".into();
            report.add(Problem { check: "members", subject: format!("member at {url}"), problem, fix });
        }
        let metrics = http.get(&format!("{}/metrics", url.trim_end_matches('/')), "text/plain", timeout).await;
        let outcome = metrics.map_err(|error| format!("{url}/metrics: {error}")).and_then(|metrics| {
            let metrics = String::from_utf8_lossy(&metrics);
            slow_syncs(&url, &metrics).into_iter().for_each(|problem| report.add(problem));
            let quota = sample(&metrics, "etcd_server_quota_backend_bytes").ok_or(format!("{url} reports no quota"))?;
            // etcd's quota counts its whole file. Keelson reclaims what is not in use by itself.
            let is_keelson = sample(&metrics, "keelson_raft_term").is_some();
            let status = pb::StatusResponse {
                db_size: if is_keelson { status.db_size_in_use } else { status.db_size },
                ..status
            };
            let share = status.db_size as f64 / quota;
            if quota > 0.0 && share >= fullest.as_ref().map_or(NEARLY_FULL, |(most, ..)| *most) {
                fullest = Some((share, url.clone(), status, quota as u64));
            }
            Ok(())
        });
        report.attempt("space and syncs", outcome);
    }
    if let Some((_, url, status, quota)) = fullest {
        let problem = nearly_full(&store, &url, &status, quota, report).await;
        report.add(problem);
    }
    Ok(())
}

fn http_client(globals: &Globals, certificates: &mut Certificates) -> Result<Client> {
    let read = |path: &Option<PathBuf>| path.as_ref().map(std::fs::read).transpose();
    let authorities = read(&globals.cacert)?;
    let chain = read(&globals.cert)?;
    let key = read(&globals.key)?;
    if let Some((path, pem)) = globals.cacert.as_ref().zip(authorities.as_ref()) {
        certificates.add_authorities(path.display().to_string(), pem);
    }
    if let Some((path, pem)) = globals.cert.as_ref().zip(chain.as_ref()) {
        certificates.add_chain(path.display().to_string(), pem);
    }
    let insecure = globals.insecure_skip_tls_verify;
    let identity = chain.zip(key);
    let settings =
        Settings { authorities: authorities.filter(|_| !insecure), identity, insecure, ..Settings::default() };
    Client::new(settings).map_err(|error| Failure::new(FAILED, error))
}

async fn membership(store: &Store, report: &mut Report) -> Result {
    let members = store.call(&methods::MEMBER_LIST, pb::MemberListRequest { linearizable: false }).await?.members;
    let voters = members.iter().filter(|member| !member.is_learner).count();
    if voters > 0 && voters.is_multiple_of(2) {
        let problem = format!(
            "It has an even number of voting members, {voters}. It survives no more failures than {} would, and an even \
             split stops both halves.",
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
                "Free space (`keelctl du` shows where it is), then run `keelctl defrag --cluster` and `keelctl alarm disarm`.",
            ),
        };
        let subject = format!("member {:x}", alarm.member_id);
        report.add(Problem { check: "alarms", subject, problem: problem.into(), fix: fix.into() });
    }
    Ok(())
}

async fn nearly_full(
    store: &Store,
    url: &str,
    status: &pb::StatusResponse,
    quota: u64,
    report: &mut Report,
) -> Problem {
    let used = status.db_size.unsigned_abs();
    let needed = status.db_size_in_use.unsigned_abs();
    let mut problem =
        format!("It takes {} of its quota of {} ({}%).", size(used), size(quota), used * 100 / quota.max(1));
    let mut fix = "Delete what is not needed, or raise --quota-backend-bytes.".to_owned();
    let outcome = du::largest(store, PREFIXES_SHOWN).await.map(|du::Largest { revision, prefixes, total }| {
        let row = |(prefix, usage): &(String, du::Usage)| {
            format!(
                "{prefix} ({} in {} keys, {} of history)",
                size(usage.live_bytes),
                usage.keys,
                size(usage.history_bytes)
            )
        };
        problem += &format!(" Most is under {}.", Vec::from_iter(prefixes.iter().map(row)).join(", "));
        let free = used.saturating_sub(needed);
        if total.history_bytes > total.live_bytes.max(free) {
            fix = format!("Most is history: run `keelctl compact {revision}`, then `keelctl defrag --cluster`.");
        } else if free > total.live_bytes {
            fix = format!("{} is no longer in use: run `keelctl defrag --cluster`.", size(free));
        }
    });
    report.attempt("space", outcome.map_err(|failure| failure.message));
    Problem { check: "space", subject: format!("member at {url}"), problem, fix }
}

fn sample(metrics: &str, name: &str) -> Option<f64> {
    metrics.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
}

fn slow_syncs(url: &str, metrics: &str) -> Option<Problem> {
    let bucket = |line: &str| {
        let (bound, count) =
            line.strip_prefix("etcd_disk_wal_fsync_duration_seconds_bucket{le=\"")?.split_once("\"} ")?;
        Some((bound.parse::<f64>().ok()?, count.parse::<f64>().ok()?))
    };
    let (bound, quick) = metrics.lines().filter_map(bucket).find(|(bound, _)| *bound >= SLOW_SYNC_SECONDS)?;
    let all = sample(metrics, "etcd_disk_wal_fsync_duration_seconds_count")?;
    let slow = all - quick;
    (slow >= MIN_SLOW_SYNCS && slow > all / 100.0).then(|| Problem {
        check: "syncs",
        subject: format!("member at {url}"),
        problem: format!(
            "Since it started, {slow} of its {all} syncs took over {} ms. Every write waits for one.",
            bound * 1000.0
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
            slow_syncs("url", &metrics).map(|problem| problem.problem)
        };
        assert!(problem(900, "1e+03").unwrap().contains("100 of its 1000 syncs took over 16 ms"));
        assert_eq!((problem(9900, "10000"), problem(5, "10")), (None, None));
    }
}
