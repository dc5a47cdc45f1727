//! keelctl's verbs, against `keelson up` and against a cluster.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::api::cluster::start_up;
use crate::harness::{Member, Process, initial_cluster, start_cluster, wait_for, wait_until};

/// Runs keelctl in a folder, with the same flags before each line. A line's words are between spaces.
pub struct Keelctl<'a> {
    folder: &'a Path,
    flags: String,
}

/// How a run of keelctl has failed.
#[derive(Debug)]
pub struct Failure {
    code: i32,
    stderr: String,
}

impl<'a> Keelctl<'a> {
    pub fn new(folder: &'a Path, flags: &str) -> Self {
        Self { folder, flags: format!("--command-timeout 60s {flags}") }
    }

    /// With these members as its endpoints.
    pub fn on(folder: &'a Path, members: &[Member]) -> Self {
        let urls: Vec<_> = members.iter().map(|member| member.port.url()).collect();
        Self::new(folder, &format!("--endpoints {}", urls.join(",")))
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_keelctl"));
        command.env_clear().env("TMPDIR", self.folder).current_dir(self.folder);
        command.args(self.flags.split_whitespace()).args(line.split(' '));
        command
    }

    /// Runs one line with `input` on standard input, and returns its standard output.
    pub fn run(&self, line: &str, input: &str) -> Result<String, Failure> {
        let mut command = self.command(line);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        match output.status.code().unwrap() {
            0 => Ok(text(output.stdout)),
            code => Err(Failure { code, stderr: text(output.stderr) }),
        }
    }

    /// Runs a line that must succeed, and returns its standard output.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        self.run(line, "").expect(line)
    }

    /// Like `ok`, with the output in JSON.
    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("{line} -w json"))).unwrap()
    }

    /// Checks that a line exits with `code`, and names `cause` on standard error.
    #[track_caller]
    pub fn refuses(&self, line: &str, code: i32, cause: &str) {
        let failure = self.run(line, "").expect_err(line);
        assert!(failure.code == code && failure.stderr.contains(cause), "{line}: {failure:?}");
    }

    /// Repeats a line until it succeeds, and returns its standard output.
    pub async fn eventually(&self, line: &str) -> String {
        wait_for(line, async || self.run(line, "").ok()).await
    }
}

#[tokio::test]
async fn data_dir_finds_the_store_of_keelson_up() {
    let folder = tempfile::tempdir().unwrap();
    let ctl = Keelctl::new(folder.path(), "--data-dir up");
    let plain = Keelctl::new(folder.path(), "");

    ctl.refuses("get a", 1, "up/store-url");
    let (mut process, _) = start_up(&folder.path().join("up"), &["--controllers="]).await;
    assert!(
        ctl.ok("get /registry/namespaces/ --prefix --keys-only")
            .contains("/registry/namespaces/kube-system\n")
    );
    ctl.refuses("get a --endpoints 127.0.0.1:1", 128, "--data-dir cannot be used with --endpoints");

    let despite_variable = plain.command("put a one --data-dir up").env("ETCDCTL_ENDPOINTS", "no URL").output();
    assert_eq!(despite_variable.unwrap().stdout, b"OK\n");

    let first = ctl.json("get a")["kvs"][0]["mod_revision"].as_i64().unwrap();
    let watch = Process::start(&mut ctl.command(&format!("watch a --rev {first}")));
    assert_eq!(ctl.run("txn", "value(\"a\") = \"one\"\n\nput a two\n\n\n").unwrap(), "SUCCESS\n\nOK\n");
    assert_eq!(ctl.ok("del a"), "1\n");

    watch.wait_for_output("PUT\na\none\nPUT\na\ntwo\nDELETE\na\n").await;
    assert_eq!(ctl.ok("history a"), format!("{first} PUT\none\n{} PUT\ntwo\n{} DELETE\n\n", first + 1, first + 2));
    assert_eq!(ctl.json("du /registry/namespaces/")["total"]["keys"], 4);

    let lease = format!("{:x}", ctl.json("lease grant 600")["ID"].as_i64().unwrap());
    ctl.ok(&format!("put leased x --lease {lease}"));
    assert!(ctl.ok(&format!("lease timetolive {lease} --keys")).contains("attached keys([leased])"));

    ctl.ok(&format!("lease revoke {lease}"));
    assert_eq!(ctl.ok("get leased"), "");
    assert_eq!(ctl.ok("lock job -- /bin/echo ran"), "ran\n");

    ctl.ok(&format!("compact {}", first + 2));
    ctl.refuses(&format!("get a --rev {first}"), 1, "has been compacted");
    assert!(ctl.ok("defrag --cluster").starts_with("Finished defragmenting"));

    ctl.ok("put kept yes");
    ctl.ok("snapshot save up.db");

    plain.refuses("inspect up", 1, "in use by another process");
    process.signal(Signal::INT);
    assert!(process.wait_for_exit().await.success());
    assert_eq!(plain.json("inspect up"), plain.json("inspect up/store"));
    assert_eq!(plain.json("inspect up")["hash"], plain.json("snapshot verify up.db")["hash"]);

    // The verb's own --data-dir is the one to make.
    ctl.ok("snapshot restore up.db --data-dir again/store");
    let _process = start_up(&folder.path().join("again"), &[]).await;
    assert_eq!(plain.ok("--data-dir again get kept"), "kept\nyes\n");
}

#[tokio::test]
async fn a_learner_is_added_promoted_made_leader_and_outlives_a_removed_member() {
    let mut members = start_cluster(2, &[]).await;
    let folder = tempfile::tempdir().unwrap();
    let ctl = Keelctl::on(folder.path(), &members);
    let mut new = Member::new("m3", &[]);

    ctl.ok("put a one");
    let added = ctl.eventually(&format!("member add m3 --learner --peer-urls {}", new.peer_port.url())).await;
    let id = added.split_whitespace().nth(1).unwrap();
    ctl.refuses(&format!("member promote {id}"), 1, "in sync with leader");

    new.flags.push("--initial-cluster-state=existing".into());
    new.flags.push(format!("--initial-cluster={}", initial_cluster(members.iter().chain([&new]))));
    new.restart().await;
    assert!(ctl.eventually(&format!("member promote {id}")).await.contains("promoted in cluster"));

    let listed = format!("{id}, started, m3, {}, {}, false\n", new.peer_port.url(), new.port.url());
    wait_until("the voter to be listed", async || ctl.ok("member list").contains(&listed)).await;
    ctl.eventually("endpoint health --cluster").await;
    let hashes = ctl.json("endpoint hashkv --cluster");
    assert_eq!([&hashes[1]["HashKV"]["hash"], &hashes[2]["HashKV"]["hash"]], [&hashes[0]["HashKV"]["hash"]; 2]);

    assert!(ctl.ok(&format!("move-leader {id}")).contains("Leadership transferred"));
    assert_eq!(format!("{:x}", new.wait_for_leader().await), id);
    let gone = members[0].id().await;
    members[0].kill();
    let ctl = Keelctl::on(folder.path(), std::slice::from_ref(&new));
    ctl.eventually(&format!("member remove {gone:x}")).await;
    assert_eq!(ctl.json("member list")["members"].as_array().unwrap().len(), 2);
    assert_eq!(ctl.ok("put a two --prev-kv"), "OK\na\none\n");
}

#[tokio::test]
async fn inspect_counts_what_follows_the_checkpoint_and_finds_a_damaged_value() {
    let mut members = start_cluster(1, &[]).await;
    let folder = tempfile::tempdir().unwrap();
    let ctl = Keelctl::on(folder.path(), &members);

    let data = members[0].data_dir();
    let inspect = format!("inspect {}", data.display());
    ctl.refuses("inspect missing", 1, "No such file");
    ctl.refuses("inspect .", 1, "holds no store");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);

    ctl.ok("put a first");
    ctl.ok("put a unmistakable");
    let id = members[0].id().await;
    let hash = ctl.json("endpoint hashkv")[0]["HashKV"]["hash"].clone();
    members[0].kill();
    let killed = ctl.json(&inspect);
    let number = |name: &str| killed[name].as_u64().unwrap();
    let later = number("last_index") - number("checkpoint_index");
    assert!(number("revision") + later >= 3 && ctl.ok(&inspect).contains(&format!("; {later} entries follow it")));

    members[0].restart().await;
    ctl.ok("get a");
    members[0].stop().await;
    let stopped = ctl.json(&inspect);
    let facts = ["member_id", "revision", "keys", "versions", "hash"].map(|name| &stopped[name]);
    assert_eq!(json!(facts), json!([id, 3, 1, 2, hash]));

    for file in data
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|file| !file.ends_with("reserve"))
    {
        let mut bytes = std::fs::read(&file).unwrap();
        if let Some(offset) = bytes.windows(12).position(|window| window == b"unmistakable") {
            bytes[offset] ^= 1;
            std::fs::write(&file, bytes).unwrap();
        }
    }
    ctl.refuses(&inspect, 1, "is damaged at offset");
}

#[tokio::test]
async fn a_cluster_that_has_had_no_leader_is_not_called_healthy() {
    let folder = tempfile::tempdir().unwrap();
    let mut members = ["a", "b"].map(|name| Member::new(name, &[]));
    let initial_cluster = format!("--initial-cluster={}", initial_cluster(&members));
    members[0].flags.push(initial_cluster);
    members[0].launch().wait_for_output("serving clients").await;
    Keelctl::on(folder.path(), &members[..1]).refuses("endpoint health --cluster", 1, "has not had a leader");
}
