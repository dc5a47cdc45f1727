//! What a panic does to a running store. It may end the process, so each test runs again in a child process.

use std::process::{Command, Output};
use std::task::Poll;

use futures_util::{StreamExt, stream};
use keelson_api::pb;
use keelson_member::{Published, Stats};
use keelson_raft::Index;

use super::*;

/// Set only in the child, to its data directory.
const CHILD_DATA_DIR: &str = "KEELSON_TEST_CHILD_DATA_DIR";

/// In the parent, runs the calling test in a child and returns the child's output. In the child, runs `scenario` on a
/// lone member and exits with the code 0.
fn run_in_child(scenario: impl AsyncFnOnce(&Store)) -> Output {
    let Some(data_dir) = std::env::var_os(CHILD_DATA_DIR) else {
        let test_name = std::thread::current().name().expect("a test's thread has its name").to_owned();
        let directory = tempfile::tempdir().unwrap();
        return Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "--nocapture", &test_name])
            .env(CHILD_DATA_DIR, directory.path().join("data"))
            .output()
            .unwrap();
    };

    tracing_subscriber::fmt().json().flatten_event(true).init();
    let mut settings = Settings::from_flags([]).unwrap();
    settings.data_dir = data_dir.into();
    settings.listen_client.clear();
    settings.listen_peer.clear();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let store = Store::start(settings).await.unwrap();
        scenario(&store).await;
        store.stop().await.unwrap();
    });
    std::process::exit(0)
}

/// Checks that the child logged this cause with its location, and then exited as a failure.
fn assert_stopped_for(child: &Output, cause: &str) {
    let log = String::from_utf8_lossy(&child.stdout);
    assert_eq!(child.status.code(), Some(1), "{log}");
    let last_line = log.lines().last().unwrap();
    for fact in ["ERROR", "thread met a bug", cause, ".rs:"] {
        assert!(last_line.contains(fact), "{fact} is not in {last_line}");
    }
}

#[test]
fn a_failed_assertion_in_a_step_ends_the_process() {
    let child = run_in_child(async |store| {
        // Whatever the member publishes next will be behind this forged state.
        let state = store.shared.state();
        let ahead = Arc::new(Published {
            view: state.view.clone(),
            cluster: state.cluster.clone(),
            alarms: state.alarms.clone(),
            auth: state.auth.clone(),
            stats: Stats { applied: Index::MAX, ..state.stats },
        });
        for _ in 0..10 {
            store.shared.published.store(ahead.clone());
            let put = pb::PutRequest { key: "k".into(), ..Default::default() };
            let _ = store.session().put(put).await;
        }
    });
    assert_stopped_for(&child, "the published state goes back from index");
}

#[test]
fn a_panic_in_a_lanes_task_ends_the_process() {
    let child = run_in_child(async |store| {
        let _ = store.lanes[0].runtime.handle.spawn(async { panic!("a bug on a lane") }).await;
    });
    assert_stopped_for(&child, "a bug on a lane");
}

#[test]
fn a_panic_in_the_stores_work_on_a_callers_runtime_ends_the_process() {
    let child = run_in_child(async |_| {
        let _ = run_blocking(|| panic!("a bug in a large read")).await;
    });
    assert_stopped_for(&child, "a bug in a large read");
}

#[test]
fn a_panic_inside_a_watch_on_a_callers_thread_ends_the_process() {
    let child = run_in_child(async |store| {
        let requests = stream::poll_fn(|_| -> Poll<Option<pb::WatchRequest>> { panic!("a bug in a watch") });
        let mut responses = store.session().watch(requests.boxed());
        let _ = tokio::spawn(async move { responses.next().await }).await;
    });
    assert_stopped_for(&child, "a bug in a watch");
}

#[test]
fn a_panic_in_a_callers_own_task_fails_only_that_task() {
    let child = run_in_child(async |store| {
        let session = store.session();
        let request = tokio::spawn(async move {
            session.range(pb::RangeRequest { key: "k".into(), ..Default::default() }).await.unwrap();
            panic!("a bug in one request");
        });
        assert!(request.await.unwrap_err().is_panic());
        store.session().put(pb::PutRequest { key: "k".into(), ..Default::default() }).await.unwrap();
    });
    assert!(child.status.success(), "{child:?}");
}
