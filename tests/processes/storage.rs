//! A member and its data directory: crashes, damage, foreign directories and the quota.

use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::process::Command;

use futures_util::future::join_all;
use keelson_api::{Error, methods, pb};

use crate::harness::{
    Member, Process, compact, get, is_private, put, put_request, start_cluster, wait_for, wait_until,
};

/// Flips a bit of the first `marker` in the member's files, and returns the path of that file.
fn damage(member: &Member, marker: &[u8]) -> PathBuf {
    let mut paths: Vec<_> = member.data_dir().read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| !path.ends_with("reserve"));
    let find = |path: PathBuf| {
        Some((std::fs::read(&path).ok()?.windows(marker.len()).position(|window| window == marker)?, path))
    };
    let (offset, path) = paths.into_iter().find_map(find).expect("the marker is on the disk");
    std::fs::File::options()
        .write(true)
        .open(&path)
        .unwrap()
        .write_all_at(&[marker[0] ^ 1], offset as u64)
        .unwrap();
    path
}

#[tokio::test]
async fn acknowledged_writes_survive_a_kill_with_and_without_io_uring() {
    let mut member = Member::alone(&[]).await;
    let mut acknowledged = Vec::new();

    for io_uring in [false, true] {
        member.flags.push(format!("--io-uring={io_uring}"));
        member.restart().await;
        assert!(io_uring || member.process().output().contains("pwrite"));
        let client = member.client();
        let write = async |number: usize| {
            let key = format!("{io_uring}-{number}");
            put(&client, &key, &key).await.ok().map(|_| key)
        };
        let killing = async {
            wait_for("some writes", async || get(&client, &format!("{io_uring}-100")).await.ok().flatten()).await;
            member.kill();
        };
        let writers = (0..10).map(async |first| {
            let mut keys = Vec::new();
            while let Some(key) = write(first + 10 * keys.len()).await {
                keys.push(key);
            }
            keys
        });
        let (written, ()) = tokio::join!(join_all(writers), killing);
        acknowledged.extend(written.concat());
    }

    member.restart().await;
    let client = member.client();
    assert!(acknowledged.len() >= 20 && is_private(&member.data_dir()));
    for key in acknowledged {
        assert_eq!(get(&client, &key).await, Ok(Some(key.into())));
    }
}

#[tokio::test]
async fn damage_is_never_served_and_stops_the_member_with_the_file_and_the_remedy() {
    let mut member = Member::alone(&[]).await;
    put(&member.client(), "first", "a-marked-value").await.unwrap();
    put(&member.client(), "second", "2").await.unwrap();
    member.stop().await;
    let path = damage(&member, b"a-marked-value");
    // The last checkpoint covers the record, so it is met by our read or by a defragmentation, whichever comes first.
    member.launch();
    wait_for("the damage to be met", async || {
        assert!(get(&member.client(), "first").await.is_err());
        member.process().output().contains("is damaged").then_some(())
    })
    .await;
    let output = member.process().wait_for_failure().await;
    assert!(
        output.contains(&format!("{} is damaged at offset", path.display())) && output.contains("restore a snapshot")
    );
}

#[tokio::test]
async fn a_flipped_bit_in_the_last_write_before_a_kill_refuses_the_start() {
    let mut member = Member::alone(&[]).await;
    put(&member.client(), "last", "a-marked-value").await.unwrap();
    member.kill();
    let path = damage(&member, b"a-marked-value");
    let output = member.launch().wait_for_failure().await;
    assert!(output.contains(&format!("{} is damaged at offset", path.display())));
}

#[tokio::test]
async fn a_page_that_cannot_be_read_stops_the_member_with_the_file() {
    let mut member = Member::alone(&[]).await;
    put(&member.client(), "large", vec![7; 100_000]).await.unwrap();
    let path = member.data_dir().join("log-0000000001");
    std::fs::File::options().write(true).open(&path).unwrap().set_len(4096).unwrap();
    // A later write of the log may grow the file again, with zeros. Then the checksum fails instead.
    assert!(get(&member.client(), "large").await.is_err());
    let output = member.process().wait_for_failure().await;
    assert!(output.contains(&format!("{} is damaged at offset", path.display())));
}

#[tokio::test]
async fn damage_that_the_scrub_finds_makes_only_that_member_unhealthy() {
    let members = start_cluster(3, &["--corrupt-check-time=100ms"]).await;
    let follower = &members[1];

    put(&follower.client(), "cold", "a-marked-value").await.unwrap();
    let revision = put(&follower.client(), "cold", "newer").await.unwrap();
    damage(follower, b"a-marked-value");
    let errors = async |member: &Member| member.status().await.unwrap().errors;
    let found = wait_for("the finding", async || errors(follower).await.pop()).await;
    assert_eq!(found, "the scrub has found damage in this member's files");

    for member in &members {
        put(&member.client(), "beat", "1").await.unwrap();
    }
    assert_eq!(errors(&members[0]).await, [""; 0]);

    compact(&follower.client(), revision).await;
    wait_until("a clean pass", async || errors(follower).await.is_empty()).await;
}

#[tokio::test]
async fn etcd_does_not_start_on_our_directory() {
    let Some(upstream) = crate::upstream::programs() else {
        return;
    };
    let mut member = Member::alone(&[]).await;

    put(&member.client(), "key", "value").await.unwrap();
    member.stop().await;
    let mut etcd = Command::new(upstream.join("etcd"));
    etcd.args(member.command().get_args().skip(1))
        .args(["--advertise-client-urls", &member.port.url()]);
    let mut etcd = Process::start(&mut etcd);
    assert!(!etcd.wait_for_exit().await.success() && etcd.output().contains("member"), "{}", etcd.output());

    member.restart().await;
    assert_eq!(get(&member.client(), "key").await, Ok(Some("value".into())));
}

#[tokio::test]
async fn a_directory_that_is_not_ours_to_open_is_refused_by_name() {
    let mut member = start_cluster(1, &["--initial-cluster-token=one"]).await.remove(0);
    let directory = member.data_dir().display().to_string();

    let refusal = async |member: &Member, flags: &[&str]| {
        let output = Process::start(member.command().args(flags)).wait_for_failure().await;
        assert!(output.contains(&directory), "{output}");
        output
    };
    assert!(refusal(&member, &[]).await.contains("in use by another process"));

    member.stop().await;
    assert!(refusal(&member, &["--initial-cluster-token=two"]).await.contains("belongs to another cluster"));
    let others = "--initial-cluster=m1=http://127.0.0.1:1,m2=http://127.0.0.1:2";
    assert!(refusal(&member, &[others]).await.contains("belongs to another cluster"));

    std::fs::remove_file(member.data_dir().join("member")).unwrap();
    std::fs::create_dir(member.data_dir().join("member")).unwrap();
    assert!(refusal(&member, &[]).await.contains("etcd has been started on it"));
    std::fs::remove_dir(member.data_dir().join("member")).unwrap();

    let manifest = member.data_dir().join("manifest");
    let mut bytes = std::fs::read(&manifest).unwrap();
    // Raises the format version, and mends the checksum that covers it.
    bytes[8] += 1;
    let crc = crc32fast::hash(&bytes[..20]);
    bytes[20..24].copy_from_slice(&crc.to_le_bytes());
    std::fs::write(&manifest, bytes).unwrap();
    assert!(refusal(&member, &[]).await.contains("only a newer Keelson can read"));
}

#[tokio::test]
async fn the_quota_warns_counts_nested_puts_and_recovers_by_itself_when_it_can() {
    let mut member = Member::alone(&["--quota-backend-bytes=2000000", "--auto-recover-space"]).await;
    let client = member.client();

    let value = vec![7; 100_000];
    for _ in 0..17 {
        put(&client, "/registry/events/default/noisy", &value).await.unwrap();
    }
    member.process().wait_for_output("past 80% of its quota").await;
    // The sixteenth put passes the mark.
    let output = member.process().output();
    assert!(["16", "17"].iter().any(|size| output.contains(&format!("/registry/events/ {size}"))), "{output}");

    let op = |request| vec![pb::RequestOp { request: Some(request) }];
    let inner =
        op(pb::request_op::Request::RequestPut(put_request("/registry/events/default/noisy", vec![7; 400_000])));
    let nested = op(pb::request_op::Request::RequestTxn(pb::TxnRequest { success: inner, ..Default::default() }));
    assert_eq!(
        client.call(&methods::TXN, pb::TxnRequest { success: nested, ..Default::default() }).await,
        Err(Error::NoSpace)
    );

    member.process().wait_for_output("recovered from NOSPACE").await;
    assert!(member.status().await.unwrap().db_size < 200_000);
    assert_eq!(get(&client, "/registry/events/default/noisy").await, Ok(Some(value.clone().into())));

    let mut number = 0;
    while put(&client, &format!("live-{number}"), &value).await.is_ok() {
        number += 1;
    }
    member.process().wait_for_output("would not free enough").await;
    assert_eq!(put(&client, "small", "1").await, Err(Error::NoSpace));

    let delete = pb::DeleteRangeRequest { key: "live-".into(), range_end: "live.".into(), prev_kv: false };
    assert_eq!(client.call(&methods::DELETE_RANGE, delete).await.unwrap().deleted, number);
    wait_for("writes to come back", async || put(&client, "small", "1").await.ok()).await;
}

#[tokio::test]
async fn compacted_history_does_not_count_against_the_quota_and_recovery_keeps_history_when_it_can() {
    let mut member = Member::alone(&["--quota-backend-bytes=4000000", "--auto-recover-space"]).await;
    let client = member.client();

    let mut compacted = 0;
    for _ in 0..60 {
        compacted = put(&client, "noisy", vec![7; 100_000]).await.unwrap();
        compact(&client, compacted).await;
    }
    put(&client, "noisy", "newer").await.unwrap();

    let alarm = pb::AlarmRequest {
        action: pb::alarm_request::AlarmAction::Activate.into(),
        alarm: pb::AlarmType::Nospace.into(),
        member_id: member.id().await,
    };
    client.call(&methods::ALARM, alarm).await.unwrap();
    member.process().wait_for_output("recovered from NOSPACE").await;
    let old = pb::RangeRequest { key: "noisy".into(), revision: compacted, ..Default::default() };
    assert_eq!(client.call(&methods::RANGE, old).await.unwrap().kvs[0].value.len(), 100_000);
    assert!(member.status().await.unwrap().db_size < 200_000);
}
