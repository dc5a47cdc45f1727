//! The other ways to run `keelson up`: for a moment, as several processes, and over a snapshot.

use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process, test_kill_process};
use serde_json::{Value, json};

use super::cluster::Up;
use super::up::create_list_watch_update_delete;
use crate::harness::{KEELSON, Process, is_private, wait_for, wait_until};
use crate::http::{Http, JsonResponse};
use crate::keelctl::Keelctl;
use crate::objects::{CONFIG_MAPS, item_names, named, resource_version};

/// Runs `keelson up` in `folder`, which takes its temporary files too. `flags` are separated by spaces.
pub fn launch(folder: &Path, flags: &str) -> Process {
    let mut command = Command::new(KEELSON);
    Process::start(
        command
            .current_dir(folder)
            .env("TMPDIR", folder)
            .args(["up", "--port=0"])
            .args(flags.split(' ')),
    )
}

/// Waits until `keelson up` is ready. Returns the process, an administrator's client and the announced data directory.
pub async fn start(folder: &Path, flags: &str) -> (Process, Http, PathBuf) {
    let process = launch(folder, flags);
    process.wait_for_output("kubectl get namespaces").await;
    let output = process.output();
    let between = |start: &str, end: &str| output.split_once(start).unwrap().1.split_once(end).unwrap().0;
    let directory = PathBuf::from(between("KUBECONFIG=", "/kubeconfig"));
    let port = between("ready at https://127.0.0.1:", ".").parse().unwrap();
    (process, Http::secure(port, &directory.join("pki"), Some("admin")), directory)
}

async fn stop(mut process: Process) {
    process.signal(Signal::INT);
    assert!(process.wait_for_exit().await.success());
}

/// The IDs of the child processes that `keelson up` has announced on lines that contain `text`.
fn announced_pids(process: &Process, text: &str) -> Vec<Pid> {
    let id = |line: &str| Pid::from_raw(line.split_once(" process ")?.1.split(' ').next()?.parse().ok()?);
    process.output().lines().filter(|line| line.contains(text)).filter_map(id).collect()
}

#[tokio::test]
async fn an_ephemeral_cluster_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let (process, api, directory) = start(folder.path(), "--ephemeral").await;
    create_list_watch_update_delete(&api).await;
    assert!(is_private(&directory));

    stop(process).await;
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn a_cluster_of_processes_outlives_its_leader_and_an_api_server_but_not_its_parent() {
    let folder = tempfile::tempdir().unwrap();
    let (process, api, directory) = start(folder.path(), "--members=3 --apiservers=2").await;
    assert_eq!((announced_pids(&process, "member-").len(), announced_pids(&process, "apiserver-").len()), (3, 2));

    create_list_watch_update_delete(&api).await;

    // A killed leader and a killed API server are started again.
    for victim in [announced_pids(&process, "(leader)")[0], announced_pids(&process, "apiserver-1")[0]] {
        kill_process(victim, Signal::KILL).unwrap();
    }

    let later = json!({"metadata": {"name": "later", "labels": {"colour": "red"}}});
    let create = async || {
        api.send("POST", CONFIG_MAPS, &[], &later)
            .await
            .filter(|answer| [201, 409].contains(&answer.status))
    };
    wait_for("a write without the leader", create).await;
    wait_until("both to run again", async || announced_pids(&process, "runs again").len() == 2).await;
    let keelctl = Keelctl::new(folder.path(), "--data-dir keelson-data");
    wait_for("every member to be healthy", async || keelctl.run("endpoint health", "").ok()).await;
    assert!(is_private(&directory));

    // The children stop when their parent is killed.
    let children = announced_pids(&process, "");
    drop(process);
    // With no init process to reap them, they may stay as zombies.
    let is_zombie = |id: &Pid| {
        std::fs::read_to_string(format!("/proc/{}/stat", id.as_raw_pid())).is_ok_and(|stat| stat.contains(") Z "))
    };
    let is_gone = |id: &Pid| test_kill_process(*id).is_err() || is_zombie(id);
    wait_until("the children to stop", async || children.iter().all(is_gone)).await;

    assert!(launch(folder.path(), "--members=5").wait_for_failure().await.contains("holds 3 members"));
    let (process, api, _) = start(folder.path(), "--apiservers=1").await;
    assert_eq!(item_names(&api.get(&format!("{CONFIG_MAPS}?labelSelector=colour")).await.body), ["a", "c", "later"]);
    stop(process).await;
}

#[tokio::test]
async fn a_snapshot_is_served_read_only_as_it_was_at_any_revision() {
    let up = Up::start(&[]).await;
    let folder = tempfile::tempdir().unwrap();

    let lost = up
        .admin
        .create(CONFIG_MAPS, json!({"metadata": {"name": "lost"}, "data": {"key": "value"}}))
        .await;
    assert_eq!(up.admin.delete(&format!("{CONFIG_MAPS}/lost")).await.status, 200);

    up.admin.create(CONFIG_MAPS, named("kept")).await;
    let keelctl = Keelctl::new(folder.path(), "");
    keelctl.ok(&format!("--data-dir {} snapshot save ours.db", up.folder.path().display()));
    keelctl.ok("snapshot export ours.db --to-etcd etcd.db");
    drop(up);

    for file in ["ours.db", "etcd.db"] {
        let before = std::fs::read(folder.path().join(file)).unwrap();
        let (process, api, directory) = start(folder.path(), &format!("--from-snapshot={file}")).await;
        assert_eq!(api.get(&format!("{CONFIG_MAPS}/kept")).await.status, 200);
        assert_eq!(api.get(&format!("{CONFIG_MAPS}/lost")).await.status, 404);
        let new = named("new");
        for (method, path, body) in
            [("POST", CONFIG_MAPS.into(), new), ("DELETE", format!("{CONFIG_MAPS}/kept"), Value::Null)]
        {
            let JsonResponse { status: code, body: refusal } = api.request(method, &path, &body).await;
            assert!(code == 403 && refusal["message"].as_str().unwrap().contains("read-only"), "{refusal}");
        }
        stop(process).await;
        assert!(!directory.exists());

        let (process, api, _) =
            start(folder.path(), &format!("--from-snapshot={file} --revision={}", resource_version(&lost))).await;
        assert_eq!(api.get(&format!("{CONFIG_MAPS}/lost")).await.body, lost);
        let list = api.get(CONFIG_MAPS).await.body;
        assert!(item_names(&list).contains(&"lost") && !item_names(&list).contains(&"kept"), "{list}");
        stop(process).await;

        let too_late = format!("--from-snapshot={file} --revision=1000000");
        let output = launch(folder.path(), &too_late).wait_for_failure().await;
        assert!(output.contains("does not hold revision 1000000"));
        assert!(std::fs::read(folder.path().join(file)).unwrap() == before);
    }
}
