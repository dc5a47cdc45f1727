//! Tests of the real binaries, as processes on loopback. One test binary, to keep builds quick.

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
mod old_data;
mod protocol;
mod responses;
mod stale;
mod storage;
