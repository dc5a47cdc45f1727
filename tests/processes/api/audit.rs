//! The audit log and the audit webhook.

use std::path::Path;

use keelson_model::ValueExt;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::cluster::Up;
use super::mock::{Mock, Reply};
use crate::harness::{is_private, wait_for};
use crate::objects::{CONFIG_MAPS, SECRETS, audit_events, named};

const POLICY: &str = "
apiVersion: audit.k8s.io/v1
kind: Policy
omitManagedFields: true
rules:
  - {level: None, users: ['system:keelson:controllers']}
  - {level: RequestResponse, resources: [{group: '', resources: [configmaps, secrets, serviceaccounts/token]}]}
  - {level: Metadata, nonResourceURLs: ['/api*'], omitStages: [RequestReceived]}
";

/// Starts `keelson up` with `POLICY`, which is written into `folder`.
async fn start_audited(folder: &Path, flags: &[&str]) -> Up {
    std::fs::write(folder.join("policy"), POLICY).unwrap();
    Up::start(&[&[&*format!("--audit-policy-file={}/policy", folder.display())], flags].concat()).await
}

#[tokio::test]
async fn the_log_has_each_stage_at_the_policys_level_and_no_secret() {
    let folder = tempfile::tempdir().unwrap();
    let log = &folder.path().join("logs/audit.log");
    let up = start_audited(folder.path(), &[&format!("--audit-log-path={}", log.display())]).await;

    let body = json!({"metadata": {"name": "a"}, "data": {"k": "v"}});
    let created = up.admin.send("POST", CONFIG_MAPS, &[], &body).await.unwrap();
    up.admin.send("GET", CONFIG_MAPS, &[("impersonate-user", "ann")], &Value::Null).await.unwrap();
    up.admin.get("/version").await;
    up.admin.get("/api").await;
    up.anonymous()
        .send("GET", CONFIG_MAPS, &[("authorization", "Bearer hunter2")], &Value::Null)
        .await
        .unwrap();
    drop(up.admin.open(&format!("{CONFIG_MAPS}?watch=1")).await);
    let events = wait_for("the watch's end", async || Some(audit_events(log)).filter(|events| events.len() == 9)).await;
    let summary = |event: &Value| {
        format!(
            "{} {} {} {}",
            event["verb"].text(),
            event["stage"].text(),
            event["level"].text(),
            event["responseStatus"]["code"]
        )
    };

    let expected = [
        "create RequestReceived RequestResponse null",
        "create ResponseComplete RequestResponse 201",
        "list RequestReceived RequestResponse null",
        "list ResponseComplete RequestResponse 403",
        "get ResponseComplete Metadata 200",
        "list ResponseStarted RequestResponse 401",
        "watch RequestReceived RequestResponse null",
        "watch ResponseStarted RequestResponse 200",
        "watch ResponseComplete RequestResponse 200",
    ];
    assert_eq!(events.iter().map(summary).collect::<Vec<_>>(), expected);

    let create = &events[1];
    let refused = &events[3];
    assert_eq!(create["auditID"], created.headers["audit-id"].to_str().unwrap());
    assert_eq!(
        create["objectRef"],
        json!({"resource": "configmaps", "namespace": "default", "name": "a", "apiVersion": "v1"})
    );
    assert_eq!([&create["requestObject"]["data"], &create["responseObject"]["data"]], [&body["data"]; 2]);
    assert!(
        create["responseObject"]["metadata"]["managedFields"].is_null() && create["sourceIPs"] == json!(["127.0.0.1"])
    );
    assert_eq!([&refused["user"]["username"], &refused["impersonatedUser"]["username"]], ["admin", "ann"]);
    assert_eq!(refused["annotations"]["authorization.k8s.io/decision"], "forbid");

    // No secret value or token reaches the log, even from a request that is refused.
    let secret = json!({"metadata": {"name": "s"}, "stringData": {"k": "hunter2"}});
    up.admin.create(SECRETS, secret).await;
    up.admin
        .merge_patch("/api/v1/namespaces/default/secrets/s", json!({"stringData": {"l": "hunter2"}}))
        .await;
    up.admin.get("/api/v1/secrets").await;
    up.admin.create("/api/v1/namespaces/default/serviceaccounts", named("r")).await;
    let token = up.admin.create("/api/v1/namespaces/default/serviceaccounts/r/token", json!({})).await;
    assert_eq!(audit_events(log).len(), 17);
    for patch in [json!({"immutable": "hunter2"}), json!({"data": {"k": "hunter2!"}}), json!({"data": "hunter2"})] {
        assert!(up.admin.merge_patch("/api/v1/namespaces/default/secrets/s", patch).await.status >= 400);
    }

    let text = std::fs::read_to_string(log).unwrap() + &up.process.output();
    assert!(
        ["hunter2", "aHVudGVyMg", token["status"]["token"].text()]
            .iter()
            .all(|secret| !text.contains(secret))
    );
    assert!(is_private(log.parent().unwrap()));
}

#[tokio::test]
async fn a_full_log_is_rotated() {
    let folder = tempfile::tempdir().unwrap();
    let path = format!("--audit-log-path={}/logs/audit.log", folder.path().display());
    let up = start_audited(
        folder.path(),
        &[&path, "--audit-log-maxsize=1", "--audit-log-maxbackup=2", "--audit-log-compress"],
    )
    .await;

    for name in ["a", "b", "c", "d", "e"] {
        up.admin
            .create(CONFIG_MAPS, json!({"metadata": {"name": name}, "data": {"k": "x".repeat(400_000)}}))
            .await;
    }
    let files = std::fs::read_dir(folder.path().join("logs")).unwrap();
    let mut extensions: Vec<_> = files.map(|file| file.unwrap().path().extension().unwrap().to_owned()).collect();
    extensions.sort();
    assert_eq!(extensions, ["gz", "gz", "log"]);
}

#[tokio::test]
async fn the_webhook_gets_the_last_events_at_a_stop_and_a_strict_one_can_refuse_a_write() {
    let folder = tempfile::tempdir().unwrap();
    let sink = Mock::start(|_| json!({})).await;
    let file = format!("--audit-webhook-config-file={}", sink.kubeconfig().display());
    let mut up = start_audited(folder.path(), &[&file, "--audit-webhook-batch-max-wait=1h"]).await;

    up.admin.create(CONFIG_MAPS, named("a")).await;
    up.process.signal(Signal::TERM);
    assert!(up.process.wait_for_exit().await.success());

    let batches: Vec<_> = sink
        .calls()
        .iter()
        .map(|call| (call.body["kind"].clone(), call.body["items"].items().len()))
        .collect();
    assert_eq!(batches, [("EventList".into(), 2)]);

    let broken = Mock::start(|_| Reply::Code(400)).await;
    let file = format!("--audit-webhook-config-file={}", broken.kubeconfig().display());
    let up = start_audited(folder.path(), &[&file, "--audit-webhook-mode=blocking-strict"]).await;
    assert_eq!(up.admin.post(CONFIG_MAPS, &named("a")).await.status, 500);

    let up = up.restart(&[]).await;
    assert_eq!(up.admin.get(&format!("{CONFIG_MAPS}/a")).await.status, 404);
}
