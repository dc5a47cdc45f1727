//! Every flag that the store knows: those it obeys, those it can ignore, and those it must refuse.

use std::ffi::OsString;

use clap::{Arg, Command};

pub(crate) struct Flag {
    pub name: &'static str,
    /// `true` and `false` mark a switch.
    pub default: &'static str,
    help: &'static str,
}

const fn flag(name: &'static str, default: &'static str, help: &'static str) -> Flag {
    Flag { name, default, help }
}

#[rustfmt::skip]
pub(crate) const OBEYED: &[Flag] = &[
    flag("config-file", "", "A YAML file of these settings. Other flags and variables are then ignored"),
    flag("name", "default", "This member's name"),
    flag("data-dir", "", "Where the data is kept [default: NAME.etcd]"),
    flag("listen-client-urls", "http://localhost:2379", "Where to serve clients"),
    flag("listen-client-http-urls", "", "Where to serve HTTP, which leaves the client URLs to gRPC"),
    flag("listen-metrics-urls", "", "Where else to serve /metrics and the health probes"),
    flag("listen-peer-urls", "http://localhost:2380", "Where to serve the other members"),
    flag("advertise-client-urls", "", "Where clients reach this member [default: the client URLs]"),
    flag("initial-advertise-peer-urls", "http://localhost:2380", "Where the other members reach this one"),
    flag("initial-cluster", "", "NAME=PEER_URL for each member, at the first start [default: this one alone]"),
    flag("initial-cluster-state", "new", "new, or existing to join a cluster that has added this member"),
    flag("initial-cluster-token", "", "Tells this cluster from another at the same URLs [default: etcd-cluster]"),
    flag("force-new-cluster", "false", "Commit the whole log and remove every other member"),
    flag("strict-reconfig-check", "true", "Refuse a change of members that would put the quorum at risk"),
    flag("heartbeat-interval", "100", "Milliseconds between the leader's heartbeats"),
    flag("election-timeout", "1000", "Milliseconds of silence before an election"),
    flag("quota-backend-bytes", "0", "The size at which NOSPACE is raised. 0 means 2 GiB, and below 0 there is none"),
    flag("auto-recover-space", "false", "On NOSPACE, compact, defragment and disarm if that frees enough"),
    flag("auto-compaction-mode", "periodic", "periodic or revision"),
    flag("auto-compaction-retention", "0", "History to keep: hours or a duration, or revisions. 0 keeps all"),
    flag("snapshot-count", "100000", "Entries between checkpoints, at most"),
    flag("snapshot-catchup-entries", "", "Entries kept for a member that is behind, at most [default: 500000]"),
    flag("io-uring", "true", "Write the log with io_uring where the kernel allows it"),
    flag("initial-corrupt-check", "false", "Compare hashes with the other members before serving"),
    flag("corrupt-check-time", "10m", "How often the leader compares the members' hashes"),
    flag("compact-hash-check-time", "", "The same, if it is shorter"),
    flag("feature-gates", "", "NAME=BOOL pairs. InitialCorruptCheck is --initial-corrupt-check"),
    flag("max-txn-ops", "128", "Operations in one transaction, at most"),
    flag("max-request-bytes", "1572864", "The size of one write, at most"),
    flag("max-concurrent-streams", "10000", "Calls in progress on one connection, at most. 0 means no limit"),
    flag("watch-progress-notify-interval", "10m", "How often a quiet watch that asked for it is told the revision"),
    flag("enable-grpc-gateway", "true", "Serve the API as JSON under /v3"),
    flag("cert-file", "", "The certificate shown to clients"),
    flag("key-file", "", "Its key"),
    flag("auto-tls", "false", "Make up a certificate for clients"),
    flag("trusted-ca-file", "", "Clients must have a certificate from one of these authorities"),
    flag("client-cert-auth", "false", "A client certificate's common name is its user"),
    flag("client-crl-file", "", "Revoked client certificates"),
    flag("client-cert-allowed-hostname", "", "A client's certificate must be for one of these names"),
    flag("peer-cert-file", "", "The certificate shown to other members"),
    flag("peer-key-file", "", "Its key"),
    flag("peer-client-cert-file", "", "The certificate shown when dialling another member, if not that one"),
    flag("peer-client-key-file", "", "Its key"),
    flag("peer-auto-tls", "false", "Make up a certificate for members, and check none of theirs"),
    flag("peer-trusted-ca-file", "", "Members must have a certificate from one of these authorities"),
    flag("peer-client-cert-auth", "false", "Insist on that"),
    flag("peer-crl-file", "", "Revoked members' certificates"),
    flag("peer-cert-allowed-cn", "", "A member's certificate must have one of these common names"),
    flag("peer-cert-allowed-hostname", "", "A member's certificate must be for one of these names"),
    flag("peer-skip-client-san-verification", "false", "Let a member call from an address that its certificate lacks"),
    flag("tls-min-version", "TLS1.2", "TLS1.2 or TLS1.3"),
    flag("tls-max-version", "TLS1.3", "TLS1.2 or TLS1.3"),
    flag("cipher-suites", "", "The TLS 1.2 suites to allow"),
    flag("bcrypt-cost", "10", "The cost of password hashes, from 4 to 31. Any other means 10"),
    flag("auth-token-ttl", "300", "Seconds for which an unused token lasts"),
    flag("log-level", "info", "debug, info, warn, error, panic or fatal"),
    flag("log-format", "json", "json or console"),
    flag("log-outputs", "default", "stderr, stdout or files"),
];

/// Flags that only tune what Keelson does another way, or does not have. A `?` marks a switch.
const IGNORED: &str = "initial-election-tick-advance? pre-vote? max-snapshots max-wals backend-bbolt-freelist-type \
    backend-batch-interval backend-batch-limit grpc-keepalive-min-time grpc-keepalive-interval grpc-keepalive-timeout \
    socket-reuse-port? socket-reuse-address? raft-read-timeout raft-write-timeout discovery-fallback discovery-proxy \
    discovery-srv-name v2-deprecation client-cert-file client-key-file self-signed-cert-validity auth-token \
    enable-pprof? metrics logger debug? log-package-levels enable-log-rotation? log-rotation-config-json \
    enable-distributed-tracing? distributed-tracing-address distributed-tracing-service-name \
    distributed-tracing-instance-id distributed-tracing-sampling-rate proxy-failure-wait proxy-refresh-interval \
    proxy-dial-timeout proxy-write-timeout proxy-read-timeout compact-hash-check-enabled? enable-lease-checkpoint? \
    enable-lease-checkpoint-persist? compaction-batch-limit compaction-sleep-interval downgrade-check-time \
    memory-mlock? warning-apply-duration warning-unary-request-duration txn-mode-write-with-shared-buffer? \
    bootstrap-defrag-threshold-megabytes stop-grpc-service-on-defrag? max-learners unsafe-no-fsync? enable-v2? \
    discovery-dial-timeout discovery-request-timeout discovery-keepalive-time discovery-keepalive-timeout \
    discovery-insecure-transport? discovery-insecure-skip-tls-verify? discovery-cert discovery-key discovery-cacert \
    discovery-user discovery-password";

/// Flags that etcd itself ignores. They are read like switches, but take any value after `=`.
pub(crate) const OBSOLETE: &str = "cluster-active-size cluster-remove-delay cluster-sync-interval config force \
    max-result-buffer max-retry-attempts peer-heartbeat-interval peer-election-timeout retry-interval snapshot v vv \
    test.coverprofile test.outputdir";

/// Flags that are refused unless they have the value that turns them off, and why.
pub(crate) const REFUSED: &[(&str, &str, &str)] = &[
    (
        "wal-dir",
        "",
        "the log holds the data itself, so it cannot be kept apart; put --data-dir on the fast disk",
    ),
    ("discovery", "", "there is no discovery; list the members in --initial-cluster"),
    ("discovery-srv", "", "there is no discovery; list the members in --initial-cluster"),
    ("discovery-token", "", "there is no discovery; list the members in --initial-cluster"),
    ("discovery-endpoints", "", "there is no discovery; list the members in --initial-cluster"),
    ("proxy", "off", "there is no v2 proxy"),
    ("enable-v2v3", "", "there is no v2 API"),
    ("cors", "*", "origins cannot be listed; no answer allows any other origin to read it"),
    ("host-whitelist", "*", "the Host header is not checked; use TLS, or --enable-grpc-gateway=false"),
];

/// Each flag's name, whether it is a switch, and its entry if it is obeyed.
pub(crate) fn all() -> impl Iterator<Item = (&'static str, bool, Option<&'static Flag>)> {
    let obeyed = OBEYED.iter().map(|flag| (flag.name, matches!(flag.default, "true" | "false"), Some(flag)));
    let ignored = IGNORED.split_whitespace().map(|name| (name.trim_end_matches('?'), name.ends_with('?'), None));
    let obsolete = OBSOLETE.split_whitespace().map(|name| (name, true, None));
    obeyed
        .chain(ignored)
        .chain(obsolete)
        .chain(REFUSED.iter().map(|refused| (refused.0, false, None)))
}

/// etcd moves flags in and out of this prefix between releases, so either form is taken.
pub(crate) const EXPERIMENTAL: &str = "experimental-";

/// Go programs take `-name` for `--name`. Any other argument is given back as it is.
pub fn with_two_dashes(argument: OsString) -> OsString {
    let name = argument.to_str().and_then(|text| text.strip_prefix('-')?.split('=').next());
    let name = name.map(|name| name.strip_prefix(EXPERIMENTAL).unwrap_or(name));
    let is_flag = all().map(|flag| flag.0).chain(["help", "version"]).any(|flag| Some(flag) == name);
    if is_flag {
        OsString::from_iter(["-".into(), argument])
    } else {
        argument
    }
}

/// The command line of `keelson store`. `Settings::from_matches` reads the result.
pub fn command() -> Command {
    let command = Command::new("store")
        .about("Runs one member of a store that speaks etcd v3")
        .after_help("Each flag may also be set by a variable: --data-dir by ETCD_DATA_DIR.")
        // Installers and test scripts read the first line of `etcd --version`.
        .display_name("etcd")
        .version(format!("Version: {}\nKeelson Version: {}", crate::ETCD_VERSION, env!("CARGO_PKG_VERSION")))
        .args_override_self(true);
    command.args(all().map(|(name, is_switch, obeyed)| {
        let arg = Arg::new(name).long(name).alias(format!("{EXPERIMENTAL}{name}")).hide(obeyed.is_none());
        let arg = match obeyed {
            Some(Flag { default: "" | "false", help, .. }) => arg.help(help),
            Some(Flag { default, help, .. }) => arg.help(format!("{help} [default: {default}]")),
            None => arg,
        };
        if is_switch {
            arg.num_args(0..=1).require_equals(true).default_missing_value("true").value_name("BOOL")
        } else {
            arg.allow_negative_numbers(true).value_name("VALUE")
        }
    }))
}
