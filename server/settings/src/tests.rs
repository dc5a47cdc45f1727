//! The settings as an operator gives them: on a command line, in variables and in a file.

use super::*;

fn parse(line: &str) -> Result<Settings, String> {
    Settings::from_flags(line.split_whitespace().map(String::from)).map_err(|error| error.to_string())
}

fn from_file(text: &str) -> Result<Settings, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    parse(&format!("--name=overruled --config-file={}", file.path().display()))
}

#[test]
fn the_defaults_are_etcds_and_stay_on_loopback() {
    let settings = parse("").unwrap();
    assert_eq!(settings.data_dir, PathBuf::from("default.etcd"));
    assert_eq!(settings.advertise_client, ["http://localhost:2379"]);
    assert_eq!(settings.listen_peer[0].to_string(), "http://localhost:2380");
    assert_eq!((settings.quota_bytes, settings.max_request_bytes), (2 << 30, 1536 << 10));
    assert!(settings.ignored.is_empty() && settings.auto_compaction.is_none());
}

#[test]
fn both_spellings_of_kubeadms_flags_are_obeyed() {
    for line in [
        "--experimental-initial-corrupt-check=true --experimental-watch-progress-notify-interval=5s",
        "--feature-gates=InitialCorruptCheck=true --watch-progress-notify-interval=5s",
    ] {
        let settings = parse(line).unwrap();
        assert!(settings.initial_hash_check);
        assert_eq!(settings.watch_progress_interval, Duration::from_secs(5));
    }
}

#[test]
fn flags_may_be_written_as_go_accepts_them() {
    let line = "-name x --log-level=WARN --auth-token-ttl=0 -heartbeat-interval=50 \
                -quota-backend-bytes -1 -experimental-initial-corrupt-check";
    let settings = parse(line).unwrap();
    assert_eq!((settings.name.as_str(), settings.heartbeat.as_millis()), ("x", 50));
    assert_eq!((settings.quota_bytes, settings.initial_hash_check), (i64::MAX as u64, true));
    assert_eq!((settings.log_level.as_str(), settings.token_ttl.as_secs()), ("warn", 300));
}

#[test]
fn a_flag_wins_over_its_variable() {
    let matches = command().get_matches_from(["store", "--name=flag"]);
    let variables = [("ETCD_NAME", "variable"), ("ETCD_MAX_TXN_OPS", "3"), ("ETCD_WAL_DIR", "")];
    let variable = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string());
    let settings = Settings::from_matches(&matches, variable).unwrap();
    assert_eq!((settings.name.as_str(), settings.max_txn_ops), ("flag", 3));
}

#[test]
fn tuning_flags_are_ignored_and_bad_settings_are_refused_by_name() {
    assert_eq!(parse("--max-wals=3 --unsafe-no-fsync").unwrap().ignored, ["max-wals", "unsafe-no-fsync"]);
    for (line, cause) in [
        ("--wal-dir=/fast", "the log holds the data"),
        ("--quota-backend-byte=1", "quota-backend-byte"),
        ("--max-txn-ops=many", "--max-txn-ops cannot be \"many\""),
        ("--pre-vote=maybe", "true or false"),
        ("--cipher-suites=ECDHE-RSA-AES128-GCM-SHA256", "a name is like"),
        ("--election-timeout=300", "500..=50000"),
        ("--listen-client-urls=http://localhost", "needs host:port"),
        ("--listen-peer-urls=https://localhost:1", "needs --peer-cert-file"),
        (
            "--listen-client-urls=https://localhost:1 --auto-tls --client-cert-auth",
            "without --trusted-ca-file",
        ),
        ("--initial-cluster=a=http://h:1,b=http://h:1", "listed twice"),
    ] {
        let error = parse(line).unwrap_err();
        assert!(error.contains(cause), "{line}: {error}");
    }
}

#[test]
fn retention_is_hours_a_duration_or_revisions() {
    let retention = |line| parse(line).unwrap().auto_compaction;
    assert_eq!(retention("--auto-compaction-retention=2"), Some(Retention::Period(Duration::from_secs(7200))));
    assert_eq!(retention("--auto-compaction-retention=1h30m"), Some(Retention::Period(Duration::from_secs(5400))));
    assert_eq!(
        retention("--auto-compaction-mode=revision --auto-compaction-retention=9"),
        Some(Retention::Revisions(9))
    );
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = "name: no\nwal-dir:\nlog-outputs: [stderr, a.log]\n\
                 experimental-watch-progress-notify-interval: 5000000000\n\
                 peer-transport-security:\n  cert-file: c\n  key-file: k\n  allowed-cn: [etcd]\n\
                 strict-reconfig-check: no\nodd: 1\n";
    for text in [clean.into(), clean.replace('\n', "  \r\n"), format!("\u{feff}# A comment\n\n{clean}")] {
        let settings = from_file(&text).unwrap();
        assert_eq!((settings.name.as_str(), settings.strict_reconfig), ("no", false));
        assert_eq!(settings.log_outputs, ["stderr", "a.log"]);
        assert_eq!(settings.watch_progress_interval, Duration::from_secs(5));
        assert_eq!(settings.peer_tls.identity, Some(IdentityFiles { cert: "c".into(), key: "k".into() }));
        assert_eq!(settings.peer_tls.allowed_common_names, ["etcd"]);
        assert_eq!(settings.unknown, ["odd"]);
    }
    assert!(from_file("name: {a: b}").unwrap_err().contains("name must be a plain value"));
}

#[test]
fn urls_print_as_they_were_written() {
    for text in ["https://[::1]:2379", "http://etcd-0.etcd:2380", "unix:///run/store.sock", "unixs://localhost:2379"] {
        assert_eq!(text.parse::<Url>().unwrap().to_string(), text);
    }
}

#[test]
fn hidden_flags_and_those_of_later_releases_are_accepted() {
    let line = "-v --peer-heartbeat-interval=50 --snapshot=false --discovery-dial-timeout=2s --discovery-user= \
                --discovery-insecure-transport --max-concurrent-streams=0 --bcrypt-cost=1";
    let settings = parse(line).unwrap();
    assert!(settings.ignored.contains(&"peer-heartbeat-interval".to_owned()));
    assert_eq!((settings.max_concurrent_streams, settings.bcrypt_cost), (u32::MAX, 10));
}
