//! From texts by flag name to checked settings.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeBounds;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::ArgMatches;

use crate::flags::{self, EXPERIMENTAL, OBEYED, OBSOLETE, REFUSED};
use crate::{Error, Place, Retention, Settings, Tls, Url, file};

const DEFAULT_QUOTA_BYTES: u64 = 2 << 30;
/// Half of what one entry of the log can hold.
const MAX_REQUEST_BYTES: usize = 128 << 20;
const DEFAULT_TOKEN_TTL: Duration = Duration::from_secs(300);
const DEFAULT_BCRYPT_COST: u32 = 10;
const MAX_ELECTION_MS: u64 = 50_000;
const MIN_PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

struct Given(BTreeMap<&'static str, String>);

impl Settings {
    /// A flag wins over its variable. With a configuration file both are ignored, as in etcd.
    pub fn from_matches(matches: &ArgMatches, variable: impl Fn(&str) -> Option<String>) -> Result<Self, Error> {
        let value = |name: &str| {
            let variable = |prefix| variable(&format!("ETCD_{prefix}{name}").to_uppercase().replace('-', "_"));
            let from_variable = || ["", EXPERIMENTAL].into_iter().filter_map(variable).find(|text| !text.is_empty());
            matches.get_one::<String>(name).cloned().or_else(from_variable).filter(|text| !text.is_empty())
        };
        let (given, unknown) = match value("config-file") {
            Some(path) => file::read(&path)?,
            None => (flags::all().filter_map(|(name, ..)| Some((name, value(name)?))).collect(), Vec::new()),
        };
        Ok(Self { unknown, ..Given(given).settings()? })
    }

    /// The defaults, but for these flags.
    pub fn from_flags(flags: impl IntoIterator<Item = String>) -> Result<Self, Error> {
        let flags = flags.into_iter().map(|flag| flags::with_two_dashes(flag.into()));
        let matches = flags::command().no_binary_name(true).try_get_matches_from(flags);
        Self::from_matches(&matches.map_err(|error| Error(error.to_string()))?, |_| None)
    }
}

/// Parses `NAME=URL,...`, where a name may come more than once.
pub fn initial_cluster(text: &str) -> Result<Vec<(String, Vec<String>)>, Error> {
    let mut members: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for pair in items(text) {
        let (name, url) = pair.split_once('=').ok_or_else(|| Error(format!("{pair:?} is not NAME=URL")))?;
        let url = url.parse::<Url>()?.to_string();
        if members.values().any(|urls| urls.contains(&url)) {
            return Err(Error(format!("{url} is listed twice")));
        }
        members.entry(name.trim().into()).or_default().push(url);
    }
    Ok(members.into_iter().collect())
}

fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn switch(text: &str) -> Result<bool, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "t" | "1" | "yes" | "on" => Ok(true),
        "false" | "f" | "0" | "no" | "off" => Ok(false),
        _ => Err("it must be true or false"),
    }
}

impl Given {
    fn text(&self, name: &str) -> &str {
        let default = || OBEYED.iter().find(|flag| flag.name == name).map(|flag| flag.default);
        self.0.get(name).map(|text| text.trim()).or_else(default).expect("the flag is in the table")
    }

    fn with<T, E: Display>(&self, name: &str, parse: impl FnOnce(&str) -> Result<T, E>) -> Result<T, Error> {
        let text = self.text(name);
        parse(text).map_err(|cause| Error(format!("--{name} cannot be {text:?}: {cause}")))
    }

    fn on(&self, name: &str) -> Result<bool, Error> {
        self.with(name, switch)
    }

    fn number<N>(&self, name: &str, range: impl RangeBounds<N> + std::fmt::Debug) -> Result<N, Error>
    where
        N: FromStr + PartialOrd,
    {
        let in_range = |text: &str| text.parse().ok().filter(|number| range.contains(number));
        self.with(name, |text| in_range(text).ok_or_else(|| format!("it must be a whole number in {range:?}")))
    }

    /// `None` for zero or nothing.
    fn duration(&self, name: &str) -> Result<Option<Duration>, Error> {
        let parse = |text: &str| {
            if text.is_empty() {
                Ok(Duration::ZERO)
            } else {
                keelson_text::go::parse_duration(text)
            }
        };
        // Capped so that adding it to an instant cannot overflow.
        Ok(Some(self.with(name, parse)?.min(Duration::from_secs(u32::MAX.into()))).filter(|time| !time.is_zero()))
    }

    fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T, Error> {
        let names = || choices.iter().map(|choice| choice.0).collect::<Vec<_>>().join(" or ");
        let find =
            |text: &str| choices.iter().find(|choice| choice.0.eq_ignore_ascii_case(text)).map(|choice| choice.1);
        self.with(name, |text| find(text).ok_or_else(|| format!("it must be {}", names())))
    }

    fn list(&self, name: &str) -> Vec<String> {
        items(self.text(name)).map(String::from).collect()
    }

    fn urls(&self, name: &str) -> Result<Vec<Url>, Error> {
        self.with(name, |text| items(text).map(Url::from_str).collect())
    }

    fn path(&self, name: &str) -> Option<PathBuf> {
        Some(self.text(name)).filter(|text| !text.is_empty()).map(PathBuf::from)
    }

    fn identity(&self, prefix: &str) -> Result<Option<(PathBuf, PathBuf)>, Error> {
        match (self.path(&format!("{prefix}cert-file")), self.path(&format!("{prefix}key-file"))) {
            (Some(_), None) | (None, Some(_)) => {
                Err(Error(format!("--{prefix}cert-file and --{prefix}key-file must be given together")))
            }
            (cert, key) => Ok(cert.zip(key)),
        }
    }

    fn cipher_suites(&self) -> Result<Vec<String>, Error> {
        let is_suite =
            |name: &&String| name.starts_with("TLS_") && (name.contains("_SHA") || name.ends_with("_POLY1305"));
        let names = self.list("cipher-suites");
        match names.iter().find(|name| !is_suite(name)) {
            Some(name) => Err(Error(format!(
                "--cipher-suites cannot hold {name:?}: a name is like TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"
            ))),
            None => Ok(names),
        }
    }

    /// `prefix` is that of the flags: none for clients.
    fn tls(&self, prefix: &str, listeners: &[&Vec<Url>]) -> Result<Tls, Error> {
        let version = |name| self.choice(name, &[("TLS1.2", 2), ("TLS1.3", 3)]);
        let host = |url: &Url| {
            if let Place::Tcp { host, .. } = &url.place {
                Some(host.clone())
            } else {
                None
            }
        };
        let mut tls = Tls {
            identity: self.identity(prefix)?,
            self_signed: self.on(&format!("{prefix}auto-tls"))?,
            trusted_ca: self.path(&format!("{prefix}trusted-ca-file")),
            client_cert_auth: self.on(&format!("{prefix}client-cert-auth"))?,
            min_version: version("tls-min-version")?,
            max_version: version("tls-max-version")?,
            cipher_suites: self.cipher_suites()?,
            hosts: listeners.iter().copied().flatten().filter_map(host).collect(),
            ..Tls::default()
        };
        tls.self_signed &= tls.identity.is_none();
        if prefix.is_empty() {
            (tls.crl, tls.allowed_hostnames) =
                (self.path("client-crl-file"), self.list("client-cert-allowed-hostname"));
        } else {
            (tls.crl, tls.allowed_hostnames) = (self.path("peer-crl-file"), self.list("peer-cert-allowed-hostname"));
            tls.allowed_common_names = self.list("peer-cert-allowed-cn");
            tls.dial_identity = self.identity("peer-client-")?;
            tls.checks_address = !self.on("peer-skip-client-san-verification")?;
        }
        let restricts = tls.client_cert_auth
            || tls.crl.is_some()
            || !tls.allowed_hostnames.is_empty()
            || !tls.allowed_common_names.is_empty();
        let secure = listeners.iter().copied().flatten().find(|url| url.secure);
        match secure {
            _ if tls.min_version > tls.max_version => Err(Error("--tls-min-version is above --tls-max-version".into())),
            Some(url) if tls.identity.is_none() && !tls.self_signed => {
                Err(Error(format!("{url} needs --{prefix}cert-file and --{prefix}key-file")))
            }
            Some(_) if restricts && tls.trusted_ca.is_none() => {
                Err(Error(format!("certificates cannot be checked without --{prefix}trusted-ca-file")))
            }
            _ => Ok(tls),
        }
    }

    fn retention(&self) -> Result<Option<Retention>, Error> {
        const NAME: &str = "auto-compaction-retention";
        if self.choice("auto-compaction-mode", &[("periodic", false), ("revision", true)])? {
            return Ok(Some(self.number(NAME, 0..)?).filter(|count| *count > 0).map(Retention::Revisions));
        }
        let hours = self.text(NAME).parse::<u32>().map(|hours| Duration::from_secs(u64::from(hours) * 3600));
        let period = hours.map_or_else(|_| self.duration(NAME), |hours| Ok(Some(hours)))?;
        Ok(period.filter(|period| !period.is_zero()).map(Retention::Period))
    }

    fn settings(&self) -> Result<Settings, Error> {
        let mut ignored = Vec::new();
        for (name, off, reason) in REFUSED {
            if self.0.get(name).is_some_and(|text| text != off) {
                return Err(Error(format!("--{name} is refused: {reason}")));
            }
        }
        for (name, ..) in flags::all().filter(|(name, is_switch, _)| *is_switch && self.0.contains_key(name)) {
            if !OBSOLETE.split_whitespace().any(|obsolete| obsolete == name) {
                self.on(name)?;
            }
        }
        let has_no_effect = |name: &&str| flags::all().any(|flag| flag.0 == *name && flag.2.is_none());
        ignored.extend(self.0.keys().copied().filter(has_no_effect).map(String::from));
        let mut initial_hash_check = self.on("initial-corrupt-check")?;
        for gate in self.list("feature-gates") {
            let bad = || Error(format!("--feature-gates cannot hold {gate:?}: it must be NAME=true or NAME=false"));
            match gate.split_once('=').and_then(|(name, on)| Some((name, switch(on).ok()?))).ok_or_else(bad)? {
                ("InitialCorruptCheck", on) => initial_hash_check = on,
                _ => ignored.push(format!("feature-gates={gate}")),
            }
        }

        let name = self.text("name").to_owned();
        let texts = |urls: &[Url]| urls.iter().map(Url::to_string).collect::<Vec<_>>();
        let listen_client = self.urls("listen-client-urls")?;
        let listen_peer = self.urls("listen-peer-urls")?;
        let listen_client_http = self.urls("listen-client-http-urls")?;
        let listen_metrics = self.urls("listen-metrics-urls")?;
        let advertised = self.urls("advertise-client-urls")?;
        let heartbeat_ms = self.number("heartbeat-interval", 1..=MAX_ELECTION_MS / 5)?;
        let hash_checks = [self.duration("corrupt-check-time")?, self.duration("compact-hash-check-time")?];
        let levels = ["debug", "info", "warn", "error"].map(|level| (level, level));
        let ten_minutes = Duration::from_secs(600);
        Ok(Settings {
            data_dir: self.path("data-dir").unwrap_or_else(|| format!("{name}.etcd").into()),
            name,
            advertise_client: texts(if advertised.is_empty() { &listen_client } else { &advertised }),
            advertise_peer: texts(&self.urls("initial-advertise-peer-urls")?),
            initial_cluster: self.with("initial-cluster", initial_cluster)?,
            initial_cluster_token: self.0.get("initial-cluster-token").cloned(),
            joins_existing: self.choice("initial-cluster-state", &[("new", false), ("existing", true)])?,
            force_new_cluster: self.on("force-new-cluster")?,
            strict_reconfig: self.on("strict-reconfig-check")?,
            heartbeat: Duration::from_millis(heartbeat_ms),
            election: Duration::from_millis(self.number("election-timeout", 5 * heartbeat_ms..=MAX_ELECTION_MS)?),
            quota_bytes: match self.number::<i64>("quota-backend-bytes", i64::MIN..)? {
                0 => DEFAULT_QUOTA_BYTES,
                bytes => u64::try_from(bytes).unwrap_or(i64::MAX as u64),
            },
            auto_recover_space: self.on("auto-recover-space")?,
            auto_compaction: self.retention()?,
            checkpoint_entries: Some(self.number("snapshot-count", 0..)?).filter(|count| *count > 0).unwrap_or(100_000),
            catchup_entries: (self.0.get("snapshot-catchup-entries"))
                .map(|_| self.number("snapshot-catchup-entries", 0..))
                .transpose()?,
            io_uring: self.on("io-uring")?,
            initial_hash_check,
            hash_check_interval: hash_checks.into_iter().flatten().min().unwrap_or(ten_minutes),
            max_txn_ops: self.number("max-txn-ops", 1..)?,
            max_request_bytes: self.number("max-request-bytes", 1..=MAX_REQUEST_BYTES)?,
            max_concurrent_streams: match self.number("max-concurrent-streams", 0..)? {
                0 => u32::MAX,
                streams => streams,
            },
            watch_progress_interval: (self.duration("watch-progress-notify-interval")?)
                .map_or(ten_minutes, |interval| interval.max(MIN_PROGRESS_INTERVAL)),
            gateway: self.on("enable-grpc-gateway")?,
            client_tls: self.tls("", &[&listen_client, &listen_client_http, &listen_metrics])?,
            peer_tls: self.tls("peer-", &[&listen_peer])?,
            bcrypt_cost: match self.number("bcrypt-cost", 0..)? {
                cost @ 4..=31 => cost,
                _ => DEFAULT_BCRYPT_COST,
            },
            token_ttl: match self.number::<u32>("auth-token-ttl", 0..)? {
                0 => DEFAULT_TOKEN_TTL,
                seconds => Duration::from_secs(seconds.into()),
            },
            log_level: self
                .choice("log-level", &[&levels[..], &[("panic", "error"), ("fatal", "error")]].concat())?
                .into(),
            log_json: self.choice("log-format", &[("json", true), ("console", false)])?,
            log_outputs: self.list("log-outputs"),
            listen_client,
            listen_client_http,
            listen_metrics,
            listen_peer,
            ignored,
            unknown: Vec::new(),
        })
    }
}
