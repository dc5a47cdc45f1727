//! Tests of the real binaries, as processes on loopback. They are one test binary, to keep builds quick.
//!
//! The shared helpers are `harness` (processes and members), `http` (a client), `objects` (Kubernetes paths), `frames`
//! (raw HTTP/2), `upstream` (etcd and kube-apiserver), `api::cluster` (API servers) and `api::mock` (webhooks).

mod api;
mod backup;
mod certificates;
mod chaos;
mod cluster;
mod connections;
mod doctor;
mod etcd_rules;
mod frames;
mod harness;
mod http;
mod keelctl;
mod migration;
mod objects;
mod old_data;
mod protocol;
mod responses;
mod stale;
mod storage;
mod upstream;
