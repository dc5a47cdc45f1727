//! A sample of the chaos campaign, and proof that it can fail.
#![cfg(target_os = "linux")]

use keelson_chaos::{Failure, Fault, Settings, run};

use crate::harness::KEELSON;

fn settings(store: &[&str], faults: usize, kinds: &[Fault]) -> Settings {
    let store_flags = ["--snapshot-count=10", "--snapshot-catchup-entries=5"].map(String::from).into();
    let store = store.iter().map(|word| word.to_string()).collect();
    Settings { store, store_flags, members: 3, faults, kinds: kinds.into(), seed: 1 }
}

/// Runs a campaign that must fail, checks that it has kept its evidence, and removes that.
async fn run_to_failure(settings: Settings) -> Failure {
    let failure = run(&settings).await.expect_err("the campaign passed");
    let kept = failure.kept.as_ref().unwrap();
    assert!(["history.txt", "faults.txt", "m0.log"].iter().all(|name| kept.join(name).exists()));
    std::fs::remove_dir_all(kept).unwrap();
    failure
}

#[tokio::test]
async fn the_store_survives_one_fault_of_each_kind() {
    let counts = run(&settings(&[KEELSON, "store"], 10, &[])).await.unwrap();
    println!("{counts}");
    assert_eq!((counts.faults(Fault::KillAll), counts.faults(Fault::BlackHoleOneWay)), (1, 1));
}

#[tokio::test]
async fn a_store_that_forgets_its_data_is_caught() {
    let forgetful =
        r#"for flag; do case $flag in --data-dir=*) rm -rf "${flag#*=}";; esac; done; exec "$0" store "$@""#;
    let Failure { why, rule, .. } =
        run_to_failure(settings(&["sh", "-c", forgetful, KEELSON], 1, &[Fault::KillAll])).await;
    // Which rule trips first depends on what the old revisions are used for the second time.
    assert!(rule.is_some(), "{why}");
}

#[tokio::test]
async fn a_member_that_exits_is_caught() {
    let why = run_to_failure(settings(&["sh", "-c", "exit 7"], 1, &[])).await.why;
    assert!(why.contains("exited by itself, with status 7"), "{why}");
}
