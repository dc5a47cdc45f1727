//! The controllers against a scripted API server, for answers that a real one cannot be made to give at will.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{Client, Settings, connect};

/// Each request as `METHOD URI`, with its body.
type Log = Arc<Mutex<Vec<(String, Value)>>>;
type Answer = Option<Response<Value>>;

fn answer(code: u16, body: Value) -> Answer {
    Response::builder().status(code).body(body).ok()
}

fn list(items: Value) -> Answer {
    answer(200, json!({"metadata": {"resourceVersion": "1"}, "items": items}))
}

/// Starts a server that answers with `script`, which gets a request's line and how many equal ones came before. Where
/// the script has no answer, lists are empty and watches stay silent.
fn server(script: impl Fn(&str, usize) -> Answer + Send + Sync + 'static) -> (Client, Log) {
    let log = Log::default();
    let written = log.clone();
    let client = connect(move |request: Request<Bytes>| {
        let watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
        let line = format!("{} {}", if watch { "WATCH" } else { request.method().as_str() }, request.uri().path());
        let earlier = count(&written, &line);
        written.lock().push((line.clone(), serde_json::from_slice(request.body()).unwrap_or_default()));
        let response = script(&line, earlier).or_else(|| match line.as_str() {
            "GET /api" => answer(200, discovery()),
            "GET /apis" => answer(200, json!({"kind": "APIGroupDiscoveryList"})),
            _ if watch => answer(200, Value::Null),
            _ => list(json!([])),
        });
        std::future::ready(response.unwrap().map(|body| {
            // A null body stands for a watch, which sends nothing and never ends.
            let frames = stream::iter((!body.is_null()).then(|| Frame::data(Bytes::from(format!("{body}\n")))));
            let rest = stream::pending().take(body.is_null().into());
            StreamBody::new(frames.chain(rest).map(Ok::<_, Infallible>))
        }))
    });
    (client, log)
}

fn discovery() -> Value {
    let resources = ["namespaces", "configmaps", "serviceaccounts", "pods", "resourcequotas"].map(|plural| {
        let scope = if plural == "namespaces" { "Cluster" } else { "Namespaced" };
        json!({"resource": plural, "scope": scope, "verbs": ["list", "watch", "delete", "deletecollection"]})
    });
    json!({"kind": "APIGroupDiscoveryList", "items": [{"versions": [{"version": "v1", "resources": resources}]}]})
}

fn count(log: &Log, line: &str) -> usize {
    log.lock().iter().filter(|(logged, _)| logged == line).count()
}

async fn run_until(client: Client, done: impl Fn() -> bool) {
    let stop = async {
        while !done() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let settings = Settings { root_ca: "PEM".into(), ..Settings::default() };
    tokio::time::timeout(Duration::from_secs(90), crate::run(client, settings, stop)).await.unwrap();
}

#[tokio::test]
async fn lists_again_after_410_in_a_watch_or_at_its_start() {
    let (client, log) = server(|line, earlier| {
        let gone = json!({"kind": "Status", "status": "Failure", "reason": "Expired", "message": "old", "code": 410});
        match (line, earlier) {
            ("WATCH /api/v1/pods", 0) => answer(200, json!({"type": "ERROR", "object": gone})),
            ("WATCH /api/v1/pods", 1) => answer(410, gone),
            _ => None,
        }
    });
    run_until(client, || count(&log, "WATCH /api/v1/pods") == 3).await;
    assert_eq!(count(&log, "GET /api/v1/pods"), 3);
    assert_eq!(count(&log, "WATCH /api/v1/namespaces"), 1, "four controllers share it");
}

#[tokio::test]
async fn waits_as_retry_after_asks_and_tries_again_after_a_conflict() {
    const CREATE: &str = "POST /api/v1/namespaces/n/serviceaccounts";
    let (client, log) = server(|line, earlier| match (line, earlier) {
        ("GET /api/v1/namespaces", _) => list(json!([{"metadata": {"name": "n"}}])),
        ("GET /api/v1/namespaces/n/serviceaccounts/default", _) => answer(404, json!({"details": {"name": "default"}})),
        (CREATE, 0) => Response::builder().status(429).header("retry-after", "1").body(json!({})).ok(),
        (CREATE, 1..=3) => answer(409, json!({})),
        _ => None,
    });
    let began = Instant::now();
    run_until(client, || count(&log, CREATE) >= 5).await;
    assert!(began.elapsed() >= Duration::from_secs(1));
}

#[tokio::test]
async fn a_namespace_stays_while_an_object_in_it_cannot_be_decoded() {
    const NAMESPACE: &str = "/api/v1/namespaces/n";
    let metadata = json!({"name": "n", "deletionTimestamp": "2025-01-01T00:00:00Z"});
    let namespace = json!({"metadata": metadata, "spec": {"finalizers": ["kubernetes", "example.com/other"]}});
    let (client, log) = server(move |line, earlier| match (line, earlier) {
        ("GET /api/v1/namespaces", _) => list(json!([namespace])),
        ("GET /api/v1/namespaces/n" | "PUT /api/v1/namespaces/n/status", _) => answer(200, namespace.clone()),
        ("GET /api/v1/namespaces/n/pods", 0) => answer(500, json!({"message": "a value cannot be decoded"})),
        _ => None,
    });
    run_until(client, || count(&log, &format!("PUT {NAMESPACE}/finalize")) > 0).await;
    let writes: Vec<_> = log
        .lock()
        .iter()
        .filter(|(line, _)| line.starts_with("PUT"))
        .map(|(_, body)| body.clone())
        .collect();
    let failure = |write: usize| &writes[write]["status"]["conditions"][2];
    assert!(failure(0)["status"] == "True" && failure(0)["message"].to_string().contains("cannot be decoded"));
    assert_eq!(failure(1)["status"], "False");
    assert_eq!(writes[2]["spec"]["finalizers"], json!(["example.com/other"]));
}
