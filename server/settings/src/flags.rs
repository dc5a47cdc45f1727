//! Every flag that the store knows: those that it obeys, those that it can ignore, and those that it must refuse.
//!
//! Together they are all of etcd's flags, so that a command line written for etcd either works or says why not.

/// etcd moves flags in and out of this prefix between releases, so every flag is accepted with and without it.
pub(crate) const EXPERIMENTAL_PREFIX: &str = "experimental-";

pub(crate) struct Flag {
    /// Without the dashes before it.
    pub name: &'static str,
    pub syntax: Syntax,
    pub effect: Effect,
}

/// How a flag takes its value on the command line.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Syntax {
    /// The flag is true when it stands alone, and takes a value only after `=`.
    Switch,
    /// The flag needs a value, for which `--help` shows this placeholder.
    Value(&'static str),
}

/// What the store does about a flag.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Effect {
    /// `default` is parsed like a value that was given. If it is empty, `help` says what happens without the flag.
    Obeyed { default: &'static str, help: &'static str },
    /// The flag only tunes something that Keelson does in another way, or does not have.
    Ignored,
    /// etcd itself ignores the flag. It is written like a switch, but accepts any value after `=`.
    Obsolete,
    /// The flag is an error, unless it has the value that turns its feature `off`.
    Refused { off: &'static str, reason: &'static str },
}

pub(crate) fn all() -> impl Iterator<Item = &'static Flag> {
    [OBEYED, IGNORED, OBSOLETE, REFUSED].into_iter().flatten()
}

pub(crate) fn find(name: &str) -> Option<&'static Flag> {
    all().find(|flag| flag.name == name)
}

pub(crate) const DURATION: Syntax = Syntax::Value("DURATION");
const BYTES: Syntax = Syntax::Value("BYTES");
const FILE: Syntax = Syntax::Value("FILE");
const LIST: Syntax = Syntax::Value("LIST");
const MILLISECONDS: Syntax = Syntax::Value("MILLISECONDS");
const NUMBER: Syntax = Syntax::Value("NUMBER");
const SWITCH: Syntax = Syntax::Switch;
const URLS: Syntax = Syntax::Value("URLS");
const VALUE: Syntax = Syntax::Value("VALUE");

const fn obeyed(name: &'static str, syntax: Syntax, default: &'static str, help: &'static str) -> Flag {
    Flag { name, syntax, effect: Effect::Obeyed { default, help } }
}

const fn ignored(name: &'static str, syntax: Syntax) -> Flag {
    Flag { name, syntax, effect: Effect::Ignored }
}

const fn obsolete(name: &'static str) -> Flag {
    Flag { name, syntax: SWITCH, effect: Effect::Obsolete }
}

const fn refused(name: &'static str, off: &'static str, reason: &'static str) -> Flag {
    Flag { name, syntax: VALUE, effect: Effect::Refused { off, reason } }
}

/// In the order of `--help`.
#[rustfmt::skip]
const OBEYED: &[Flag] = &[
    // The member and its cluster.
    obeyed("config-file", FILE, "",
        "A YAML file of these settings, in etcd's format. With it, all other flags and variables are ignored"),
    obeyed("name", Syntax::Value("NAME"), "default",
        "This member's name, as --initial-cluster and the member list give it"),
    obeyed("data-dir", Syntax::Value("DIRECTORY"), "",
        "The directory that holds all of this member's data [default: NAME.etcd]"),
    obeyed("listen-client-urls", URLS, "http://localhost:2379",
        "The URLs on which to serve clients, separated by commas"),
    obeyed("listen-client-http-urls", URLS, "",
        "The URLs on which to serve HTTP requests. With it, --listen-client-urls serves only gRPC"),
    obeyed("listen-metrics-urls", URLS, "",
        "Further URLs on which to serve only /metrics and the health probes"),
    obeyed("listen-peer-urls", URLS, "http://localhost:2380",
        "The URLs on which to serve the other members"),
    obeyed("advertise-client-urls", URLS, "",
        "The URLs at which clients can reach this member [default: those of --listen-client-urls]"),
    obeyed("initial-advertise-peer-urls", URLS, "http://localhost:2380",
        "The URLs at which the other members can reach this member"),
    obeyed("initial-cluster", LIST, "",
        "The cluster's members at this member's first start, each as NAME=PEER_URL [default: this member alone]"),
    obeyed("initial-cluster-state", VALUE, "new",
        "What a first start does: new founds a cluster, and existing joins one that has added this member"),
    obeyed("initial-cluster-token", VALUE, "",
        "A word that sets a new cluster apart from others at the same URLs [default: etcd-cluster]"),
    obeyed("force-new-cluster", SWITCH, "false",
        "Start as a cluster of one, by committing this member's whole log and removing every other member"),
    obeyed("strict-reconfig-check", SWITCH, "true",
        "Refuse to add or remove a member when that would put the quorum at risk"),
    obeyed("heartbeat-interval", MILLISECONDS, "100",
        "The time between the leader's heartbeats"),
    obeyed("election-timeout", MILLISECONDS, "1000",
        "How long a follower waits to hear from a leader before it starts an election. At least five heartbeats"),

    // Storage.
    obeyed("quota-backend-bytes", BYTES, "0",
        "The size of the data at which the NOSPACE alarm is raised. 0 means 2 GiB, and a negative size means no quota"),
    obeyed("auto-recover-space", SWITCH, "false",
        "When NOSPACE is raised, compact and defragment the store, and disarm the alarm if that frees enough"),
    obeyed("auto-compaction-mode", VALUE, "periodic",
        "Whether --auto-compaction-retention is a time (periodic) or a number of revisions (revision)"),
    obeyed("auto-compaction-retention", VALUE, "0",
        "How much history to keep: hours or a duration such as 30m, or a number of revisions. 0 keeps all history"),
    obeyed("snapshot-count", NUMBER, "100000",
        "The most log entries between two checkpoints. A restart applies the entries since the last checkpoint"),
    obeyed("snapshot-catchup-entries", NUMBER, "",
        "The most log entries to keep for a member that is behind, before it needs a snapshot [default: 500000]"),
    obeyed("io-uring", SWITCH, "true",
        "Write the log with io_uring where the kernel allows it"),
    obeyed("initial-corrupt-check", SWITCH, "false",
        "Compare the hash of this member's data with the other members' before serving clients"),
    obeyed("corrupt-check-time", DURATION, "10m",
        "How often the leader compares the hashes of the members' data"),
    obeyed("compact-hash-check-time", DURATION, "",
        "A second interval for the comparison of hashes. The shorter of this and --corrupt-check-time applies"),
    obeyed("feature-gates", LIST, "",
        "etcd's feature gates, as NAME=BOOL. InitialCorruptCheck sets --initial-corrupt-check, and others are ignored"),

    // Requests.
    obeyed("max-txn-ops", NUMBER, "128",
        "The most operations in one transaction"),
    obeyed("max-request-bytes", BYTES, "1572864",
        "The size of the largest write that is accepted, up to 128 MiB"),
    obeyed("max-concurrent-streams", NUMBER, "10000",
        "The most calls in progress on one connection. 0 means no limit"),
    obeyed("watch-progress-notify-interval", DURATION, "10m",
        "How often an idle watcher that asked for progress notifications is told the current revision"),
    obeyed("enable-grpc-gateway", SWITCH, "true",
        "Serve the API as JSON over HTTP, under /v3"),

    // TLS for clients.
    obeyed("cert-file", FILE, "",
        "The certificate that this member presents to clients"),
    obeyed("key-file", FILE, "",
        "The private key of --cert-file"),
    obeyed("auto-tls", SWITCH, "false",
        "Serve clients with a self-signed certificate if --cert-file is not given"),
    obeyed("trusted-ca-file", FILE, "",
        "The authorities for clients' certificates. With it, every TLS client must present a certificate from one"),
    obeyed("client-cert-auth", SWITCH, "false",
        "Take the common name in a client's certificate as that client's user. Needs --trusted-ca-file"),
    obeyed("client-crl-file", FILE, "",
        "A revocation list of the client certificates to refuse"),
    obeyed("client-cert-allowed-hostname", LIST, "",
        "Accept only clients whose certificate is valid for one of these host names"),

    // TLS between members.
    obeyed("peer-cert-file", FILE, "",
        "The certificate that this member presents to other members"),
    obeyed("peer-key-file", FILE, "",
        "The private key of --peer-cert-file"),
    obeyed("peer-client-cert-file", FILE, "",
        "The certificate that this member presents when it connects to another member [default: --peer-cert-file]"),
    obeyed("peer-client-key-file", FILE, "",
        "The private key of --peer-client-cert-file"),
    obeyed("peer-auto-tls", SWITCH, "false",
        "Present a self-signed certificate to members, and accept any of theirs. This encrypts without authenticating"),
    obeyed("peer-trusted-ca-file", FILE, "",
        "The authorities for members' certificates. With it, every member must present a certificate from one"),
    obeyed("peer-client-cert-auth", SWITCH, "false",
        "Refuse to serve members over TLS unless --peer-trusted-ca-file is given to check their certificates"),
    obeyed("peer-crl-file", FILE, "",
        "A revocation list of the members' certificates to refuse"),
    obeyed("peer-cert-allowed-cn", LIST, "",
        "Accept only members whose certificate has one of these common names"),
    obeyed("peer-cert-allowed-hostname", LIST, "",
        "Accept only members whose certificate is valid for one of these host names"),
    obeyed("peer-skip-client-san-verification", SWITCH, "false",
        "Accept a member that connects from an address that its certificate does not list"),

    // TLS for both.
    obeyed("tls-min-version", VALUE, "TLS1.2",
        "The oldest version of TLS to allow: TLS1.2 or TLS1.3"),
    obeyed("tls-max-version", VALUE, "TLS1.3",
        "The newest version of TLS to allow: TLS1.2 or TLS1.3"),
    obeyed("cipher-suites", LIST, "",
        "The cipher suites to allow with TLS 1.2, by Go's names. TLS 1.3 is not affected [default: all]"),

    // Users.
    obeyed("bcrypt-cost", NUMBER, "10",
        "The bcrypt cost of new password hashes, from 4 to 31. Any other number means 10"),
    obeyed("auth-token-ttl", Syntax::Value("SECONDS"), "300",
        "How long an authentication token lasts after its last use"),

    // Logging.
    obeyed("log-level", VALUE, "info",
        "The least severe level to log: debug, info, warn, error, panic or fatal"),
    obeyed("log-format", VALUE, "json",
        "The format of log lines: json, or console for plain text"),
    obeyed("log-outputs", LIST, "default",
        "Where to write the log: stderr, stdout or paths of files. The word default means stderr"),
];

const IGNORED: &[Flag] = &[
    ignored("initial-election-tick-advance", SWITCH),
    ignored("pre-vote", SWITCH),
    ignored("max-snapshots", VALUE),
    ignored("max-wals", VALUE),
    ignored("backend-bbolt-freelist-type", VALUE),
    ignored("backend-batch-interval", VALUE),
    ignored("backend-batch-limit", VALUE),
    ignored("grpc-keepalive-min-time", VALUE),
    ignored("grpc-keepalive-interval", VALUE),
    ignored("grpc-keepalive-timeout", VALUE),
    ignored("socket-reuse-port", SWITCH),
    ignored("socket-reuse-address", SWITCH),
    ignored("raft-read-timeout", VALUE),
    ignored("raft-write-timeout", VALUE),
    ignored("discovery-fallback", VALUE),
    ignored("discovery-proxy", VALUE),
    ignored("discovery-srv-name", VALUE),
    ignored("v2-deprecation", VALUE),
    ignored("client-cert-file", VALUE),
    ignored("client-key-file", VALUE),
    ignored("self-signed-cert-validity", VALUE),
    ignored("auth-token", VALUE),
    ignored("enable-pprof", SWITCH),
    ignored("metrics", VALUE),
    ignored("logger", VALUE),
    ignored("debug", SWITCH),
    ignored("log-package-levels", VALUE),
    ignored("enable-log-rotation", SWITCH),
    ignored("log-rotation-config-json", VALUE),
    ignored("enable-distributed-tracing", SWITCH),
    ignored("distributed-tracing-address", VALUE),
    ignored("distributed-tracing-service-name", VALUE),
    ignored("distributed-tracing-instance-id", VALUE),
    ignored("distributed-tracing-sampling-rate", VALUE),
    ignored("proxy-failure-wait", VALUE),
    ignored("proxy-refresh-interval", VALUE),
    ignored("proxy-dial-timeout", VALUE),
    ignored("proxy-write-timeout", VALUE),
    ignored("proxy-read-timeout", VALUE),
    ignored("compact-hash-check-enabled", SWITCH),
    ignored("enable-lease-checkpoint", SWITCH),
    ignored("enable-lease-checkpoint-persist", SWITCH),
    ignored("compaction-batch-limit", VALUE),
    ignored("compaction-sleep-interval", VALUE),
    ignored("downgrade-check-time", VALUE),
    ignored("memory-mlock", SWITCH),
    ignored("warning-apply-duration", VALUE),
    ignored("warning-unary-request-duration", VALUE),
    ignored("txn-mode-write-with-shared-buffer", SWITCH),
    ignored("bootstrap-defrag-threshold-megabytes", VALUE),
    ignored("stop-grpc-service-on-defrag", SWITCH),
    ignored("max-learners", VALUE),
    ignored("unsafe-no-fsync", SWITCH),
    ignored("enable-v2", SWITCH),
    ignored("discovery-dial-timeout", VALUE),
    ignored("discovery-request-timeout", VALUE),
    ignored("discovery-keepalive-time", VALUE),
    ignored("discovery-keepalive-timeout", VALUE),
    ignored("discovery-insecure-transport", SWITCH),
    ignored("discovery-insecure-skip-tls-verify", SWITCH),
    ignored("discovery-cert", VALUE),
    ignored("discovery-key", VALUE),
    ignored("discovery-cacert", VALUE),
    ignored("discovery-user", VALUE),
    ignored("discovery-password", VALUE),
];

const OBSOLETE: &[Flag] = &[
    obsolete("cluster-active-size"),
    obsolete("cluster-remove-delay"),
    obsolete("cluster-sync-interval"),
    obsolete("config"),
    obsolete("force"),
    obsolete("max-result-buffer"),
    obsolete("max-retry-attempts"),
    obsolete("peer-heartbeat-interval"),
    obsolete("peer-election-timeout"),
    obsolete("retry-interval"),
    obsolete("snapshot"),
    obsolete("v"),
    obsolete("vv"),
    obsolete("test.coverprofile"),
    obsolete("test.outputdir"),
];

const NO_DISCOVERY: &str = "there is no discovery; list the members in --initial-cluster";

const REFUSED: &[Flag] = &[
    refused(
        "wal-dir",
        "",
        "the log holds the data itself, so it cannot be kept apart; put --data-dir on the fast disk",
    ),
    refused("discovery", "", NO_DISCOVERY),
    refused("discovery-srv", "", NO_DISCOVERY),
    refused("discovery-token", "", NO_DISCOVERY),
    refused("discovery-endpoints", "", NO_DISCOVERY),
    refused("proxy", "off", "there is no v2 proxy"),
    refused("enable-v2v3", "", "there is no v2 API"),
    refused("cors", "*", "origins cannot be listed; no answer allows any other origin to read it"),
    refused("host-whitelist", "*", "the Host header is not checked; use TLS, or --enable-grpc-gateway=false"),
];
