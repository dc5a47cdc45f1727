//! Gathers the values from their sources, and turns them into checked [`Settings`].

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use clap::ArgMatches;

use crate::file::ConfigFile;
use crate::flags::{self, EXPERIMENTAL_PREFIX, Effect, Syntax};
use crate::values::{Values, parse_switch, split_list};
use crate::{Error, Retention, Settings, Tls, Url, command, with_two_dashes};

// As in etcd, several flags take 0 to mean their default.
const DEFAULT_QUOTA_BYTES: u64 = 2 << 30;
const DEFAULT_CHECKPOINT_ENTRIES: u64 = 100_000;
const DEFAULT_HASH_CHECK_INTERVAL: Duration = Duration::from_secs(600);
const DEFAULT_PROGRESS_INTERVAL: Duration = Duration::from_secs(600);
const DEFAULT_TOKEN_TTL: Duration = Duration::from_secs(300);
const DEFAULT_BCRYPT_COST: u32 = 10;

/// The quota that stands for none. It is the largest that the API's signed fields can report.
const NO_QUOTA: u64 = i64::MAX as u64;
/// The largest value of `--max-request-bytes`: half of what one entry of the log can hold.
const MAX_REQUEST_BYTES: usize = 128 << 20;
const MAX_ELECTION_MS: u64 = 50_000;
const MIN_HEARTBEATS_PER_ELECTION: u64 = 5;
const MIN_PROGRESS_INTERVAL: Duration = Duration::from_millis(100);
const BCRYPT_COSTS: RangeInclusive<u32> = 4..=31;

/// etcd's levels, each with the nearest of ours.
const LOG_LEVELS: &[(&str, &str)] = &[
    ("debug", "debug"),
    ("info", "info"),
    ("warn", "warn"),
    ("error", "error"),
    ("panic", "error"),
    ("fatal", "error"),
];

impl Settings {
    /// Reads a command line that [`command`] has parsed. `variable` looks up an environment variable.
    ///
    /// A flag wins over its variable. With a configuration file both are ignored, as in etcd.
    pub fn from_matches(matches: &ArgMatches, variable: impl Fn(&str) -> Option<String>) -> Result<Self, Error> {
        let mut values = Values::default();
        for flag in flags::all() {
            let text = matches.get_one::<String>(flag.name).cloned().or_else(|| read_variable(flag.name, &variable));
            if let Some(text) = text
                && !text.is_empty()
            {
                values.set(flag, text);
            }
        }
        let Some(path) = values.given("config-file") else {
            return Self::from_values(&values);
        };
        let file = ConfigFile::read(path)?;
        Ok(Self { unknown: file.unknown_keys, ..Self::from_values(&file.values)? })
    }

    /// Reads these arguments, which do not include a program's name. Environment variables play no part.
    pub fn from_flags(arguments: impl IntoIterator<Item = String>) -> Result<Self, Error> {
        let arguments = arguments.into_iter().map(|argument| with_two_dashes(argument.into()));
        let matches = command().no_binary_name(true).try_get_matches_from(arguments).map_err(Error::CommandLine)?;
        Self::from_matches(&matches, |_| None)
    }

    /// The first bad value, in the order in which they are read here, is the error.
    fn from_values(values: &Values) -> Result<Self, Error> {
        reject_refused_flags(values)?;
        validate_switches(values)?;
        let gates = FeatureGates::read(values)?;

        let listen_client = values.urls("listen-client-urls")?;
        let listen_peer = values.urls("listen-peer-urls")?;
        let listen_client_http = values.urls("listen-client-http-urls")?;
        let listen_metrics = values.urls("listen-metrics-urls")?;
        let all_client_urls = [&listen_client[..], &listen_client_http, &listen_metrics].concat();
        let mut advertise_client = values.urls("advertise-client-urls")?;
        if advertise_client.is_empty() {
            advertise_client.clone_from(&listen_client);
        }

        let heartbeat_ms = values.number("heartbeat-interval", 1..=MAX_ELECTION_MS / MIN_HEARTBEATS_PER_ELECTION)?;
        let allowed_election_ms = MIN_HEARTBEATS_PER_ELECTION * heartbeat_ms..=MAX_ELECTION_MS;
        let hash_check_interval = read_hash_check_interval(values)?;
        let name = values.text("name");
        Ok(Self {
            name: name.to_owned(),
            data_dir: values.path("data-dir").unwrap_or_else(|| format!("{name}.etcd").into()),
            advertise_client: to_strings(&advertise_client),
            advertise_peer: to_strings(&values.urls("initial-advertise-peer-urls")?),
            initial_cluster: values.parse_with("initial-cluster", initial_cluster)?,
            initial_cluster_token: values.given("initial-cluster-token").map(String::from),
            joins_existing: values.choice("initial-cluster-state", &[("new", false), ("existing", true)])?,
            force_new_cluster: values.switch("force-new-cluster")?,
            strict_reconfig: values.switch("strict-reconfig-check")?,
            heartbeat: Duration::from_millis(heartbeat_ms),
            election: Duration::from_millis(values.number("election-timeout", allowed_election_ms)?),

            quota_bytes: match values.number("quota-backend-bytes", i64::MIN..)? {
                ..0 => NO_QUOTA,
                0 => DEFAULT_QUOTA_BYTES,
                bytes => bytes.unsigned_abs(),
            },
            auto_recover_space: values.switch("auto-recover-space")?,
            auto_compaction: read_retention(values)?,
            checkpoint_entries: match values.number("snapshot-count", 0..)? {
                0 => DEFAULT_CHECKPOINT_ENTRIES,
                entries => entries,
            },
            catchup_entries: match values.given("snapshot-catchup-entries") {
                Some(_) => Some(values.number("snapshot-catchup-entries", 0..)?),
                None => None,
            },
            io_uring: values.switch("io-uring")?,
            initial_hash_check: gates.initial_corrupt_check.unwrap_or(values.switch("initial-corrupt-check")?),
            hash_check_interval,

            max_txn_ops: values.number("max-txn-ops", 1..)?,
            max_request_bytes: values.number("max-request-bytes", 1..=MAX_REQUEST_BYTES)?,
            max_concurrent_streams: match values.number("max-concurrent-streams", 0..)? {
                0 => u32::MAX,
                streams => streams,
            },
            watch_progress_interval: match values.duration("watch-progress-notify-interval")? {
                Some(interval) => interval.max(MIN_PROGRESS_INTERVAL),
                None => DEFAULT_PROGRESS_INTERVAL,
            },
            gateway: values.switch("enable-grpc-gateway")?,

            client_tls: Tls::for_clients(values, &all_client_urls)?,
            peer_tls: Tls::for_peers(values, &listen_peer)?,
            bcrypt_cost: match values.number("bcrypt-cost", 0..)? {
                cost if BCRYPT_COSTS.contains(&cost) => cost,
                _ => DEFAULT_BCRYPT_COST,
            },
            token_ttl: match values.number::<u32>("auth-token-ttl", 0..)? {
                0 => DEFAULT_TOKEN_TTL,
                seconds => Duration::from_secs(seconds.into()),
            },

            log_level: values.choice("log-level", LOG_LEVELS)?.into(),
            log_json: values.choice("log-format", &[("json", true), ("console", false)])?,
            log_outputs: values.list("log-outputs"),
            listen_client,
            listen_client_http,
            listen_metrics,
            listen_peer,
            ignored: [flags_without_effect(values), gates.ignored].concat(),
            unknown: Vec::new(),
        })
    }
}

/// Parses `NAME=URL,...` into each name with its URLs, sorted by name. A name may come more than once, but no URL may.
pub fn initial_cluster(text: &str) -> Result<Vec<(String, Vec<String>)>, Error> {
    let mut members: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for item in split_list(text) {
        let (name, url) = item.split_once('=').ok_or_else(|| Error::InvalidMember(item.into()))?;
        let url = url.parse::<Url>()?.to_string();
        if members.values().any(|urls| urls.contains(&url)) {
            return Err(Error::RepeatedPeerUrl(url));
        }
        members.entry(name.trim().into()).or_default().push(url);
    }
    Ok(members.into_iter().collect())
}

/// The value of `ETCD_FLAG_NAME`, or else of `ETCD_EXPERIMENTAL_FLAG_NAME`. An empty variable counts as unset.
fn read_variable(flag_name: &str, variable: impl Fn(&str) -> Option<String>) -> Option<String> {
    ["", EXPERIMENTAL_PREFIX]
        .into_iter()
        .filter_map(|prefix| variable(&format!("ETCD_{prefix}{flag_name}").to_uppercase().replace('-', "_")))
        .find(|text| !text.is_empty())
}

fn reject_refused_flags(values: &Values) -> Result<(), Error> {
    for flag in flags::all() {
        if let Effect::Refused { off, reason } = flag.effect
            && values.given(flag.name).is_some_and(|text| text != off)
        {
            return Err(Error::RefusedFlag { flag: flag.name, reason });
        }
    }
    Ok(())
}

/// Checks the value of every switch that was given, even of one that is ignored, as etcd would.
fn validate_switches(values: &Values) -> Result<(), Error> {
    for flag in flags::all() {
        if flag.syntax == Syntax::Switch && flag.effect != Effect::Obsolete && values.given(flag.name).is_some() {
            values.switch(flag.name)?;
        }
    }
    Ok(())
}

fn flags_without_effect(values: &Values) -> Vec<String> {
    let without_effect = values.given_flags().filter(|flag| !matches!(flag.effect, Effect::Obeyed { .. }));
    without_effect.map(|flag| flag.name.to_owned()).collect()
}

/// What `--feature-gates` says.
#[derive(Default)]
struct FeatureGates {
    /// If given, it wins over `--initial-corrupt-check`.
    initial_corrupt_check: Option<bool>,
    /// The other gates, as the log names them.
    ignored: Vec<String>,
}

impl FeatureGates {
    fn read(values: &Values) -> Result<Self, Error> {
        let mut gates = Self::default();
        for gate in values.list("feature-gates") {
            let invalid = || Error::InvalidFeatureGate(gate.clone());
            let (name, value) = gate.split_once('=').ok_or_else(invalid)?;
            let is_on = parse_switch(value).ok_or_else(invalid)?;
            if name == "InitialCorruptCheck" {
                gates.initial_corrupt_check = Some(is_on);
            } else {
                gates.ignored.push(format!("feature-gates={gate}"));
            }
        }
        Ok(gates)
    }
}

/// etcd has two checks, each with an interval. Keelson has one, which runs at the shorter interval.
fn read_hash_check_interval(values: &Values) -> Result<Duration, Error> {
    let intervals = [values.duration("corrupt-check-time")?, values.duration("compact-hash-check-time")?];
    Ok(intervals.into_iter().flatten().min().unwrap_or(DEFAULT_HASH_CHECK_INTERVAL))
}

fn read_retention(values: &Values) -> Result<Option<Retention>, Error> {
    const FLAG: &str = "auto-compaction-retention";
    let counts_revisions = values.choice("auto-compaction-mode", &[("periodic", false), ("revision", true)])?;
    if counts_revisions {
        return Ok(match values.number(FLAG, 0..)? {
            0 => None,
            revisions => Some(Retention::Revisions(revisions)),
        });
    }
    // A bare number counts hours.
    let period = match values.text(FLAG).parse::<u32>() {
        Ok(0) => None,
        Ok(hours) => Some(Duration::from_hours(hours.into())),
        Err(_) => values.duration(FLAG)?,
    };
    Ok(period.map(Retention::Period))
}

fn to_strings(urls: &[Url]) -> Vec<String> {
    urls.iter().map(Url::to_string).collect()
}
