//! A cluster of one real member on a real directory, which writes its log on the caller's thread.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use keelson_api::pb;
use keelson_engine::disk::{Directory, WriteMethod};
use keelson_engine::{Engine, Opened, Options, Staging, Task, View};
use keelson_member::state::SavedState;
use keelson_member::{
    Caller, Config, Identity, InitialState, Input, Member, Op, Published, Reply, Request, TICK, Waiter,
};
use tempfile::TempDir;

use crate::VALUE_BYTES;

pub const PREFIX: &str = "/registry/pods/";
pub const PREFIX_END: &str = "/registry/pods0";

/// In order of `number`.
pub fn key(number: usize) -> Bytes {
    format!("{PREFIX}namespace-{:04}/pod-{number:08}", number / 100).into()
}

pub fn put(number: usize) -> pb::PutRequest {
    pb::PutRequest { key: key(number), value: Bytes::from_static(&[7; VALUE_BYTES]), ..Default::default() }
}

pub struct Client;

impl Waiter for Client {
    fn is_abandoned(&self) -> bool {
        false
    }
}

pub fn open(path: &Path) -> Opened {
    Engine::open(Arc::new(Directory::lock(path, WriteMethod::detect()).unwrap()), Options::default())
        .unwrap()
        .unwrap()
}

pub fn start(opened: Opened) -> Member<Client> {
    let config = Config {
        name: "only".into(),
        client_urls: Vec::new(),
        heartbeat: 10 * TICK,
        election: 100 * TICK,
        quota_bytes: u64::MAX,
        strict_reconfig: true,
        force_new_cluster: false,
        seed: fastrand::u64(..),
    };
    Member::start(config, opened).unwrap()
}

pub struct Store {
    member: Member<Client>,
    /// Held as a reader would, so that writes pay for copying what it shares.
    published: Arc<Published>,
    /// The server gives these to another thread, so here they wait for `tidy`.
    task: Option<Task>,
    directory: TempDir,
}

impl Store {
    pub fn new(keys: usize) -> Self {
        let directory = crate::directory();
        let (cluster, cluster_id) = keelson_member::bootstrap_cluster([("only".into(), vec!["peer".into()])], "");
        let member_id = *cluster.members.keys().next().unwrap();
        let identity = Identity { cluster_id, member_id, incarnation: 1, token: String::new() };
        let disk = Arc::new(Directory::lock(directory.path(), WriteMethod::detect()).unwrap());
        let state = SavedState { cluster, ..SavedState::default() };
        let initial = InitialState::new(&state);
        keelson_member::create_directory(Staging::new(disk, &Options::default()), &identity, initial, 1).unwrap();
        let mut member = start(open(directory.path()));
        let published = member.outputs().published.take().unwrap();
        let mut store = Self { member, published, task: None, directory };
        store.run();
        assert!(store.published.stats.leads_alone);
        store.put_all(0..keys);
        store
    }

    pub fn view(&self) -> &View {
        &self.published.view
    }

    pub fn size_in_use(&self) -> u64 {
        self.published.stats.size_in_use
    }

    /// As one batch, from the proposals to the replies.
    pub fn write(&mut self, ops: Vec<Op>) -> Vec<Reply> {
        let count = ops.len();
        for op in ops {
            let proposal = self.member.proposer().propose(Caller::default(), op);
            self.member.handle(Input::Request(Request::Write(proposal), Client)).unwrap();
        }
        let replies = self.run();
        assert_eq!(replies.len(), count);
        replies
    }

    pub fn put_all(&mut self, numbers: impl Iterator<Item = usize>) {
        for batch in numbers.collect::<Vec<_>>().chunks(1000) {
            self.write(batch.iter().map(|number| Op::Put(put(*number))).collect());
        }
    }

    /// At the newest revision, and until the index has dropped all that it can.
    pub fn compact(&mut self) {
        self.write(vec![Op::Compact(self.view().revision().0)]);
        assert!(self.member.engine().is_swept());
    }

    /// Does the checkpoints and the defragmentation that are due.
    pub fn tidy(&mut self) {
        while let Some(task) = self.task.take() {
            self.member.handle(Input::TaskDone(task.run())).unwrap();
            self.run();
        }
    }

    /// Keeps a long run from filling the memory and the disk.
    pub fn stay_small(&mut self) {
        if self.view().revision().distance_from(self.view().compacted()) > 50_000 {
            self.compact();
        }
        self.tidy();
    }

    /// Until the member is at rest. Time stands still.
    fn run(&mut self) -> Vec<Reply> {
        let mut replies = Vec::new();
        loop {
            self.member.set_time(Duration::ZERO).unwrap();
            self.member.replicate().unwrap();
            let write = self.member.outputs().write.take();
            let wrote = write.is_some();
            if let Some(write) = write {
                self.member.handle(Input::Written(write.run())).unwrap();
                self.member.replicate().unwrap();
            }
            self.member.apply().unwrap();
            let out = self.member.outputs();
            replies.extend(out.replies.drain(..).map(|(_, reply)| reply.unwrap()));
            self.task = self.task.take().or(out.task.take());
            if let Some(published) = out.published.take() {
                self.published = published;
            }
            if !wrote && self.member.next_wake() > Duration::ZERO {
                return replies;
            }
        }
    }

    pub fn close(mut self) -> TempDir {
        self.tidy();
        self.member.close().unwrap();
        self.directory
    }

    /// Stops without a checkpoint.
    pub fn kill(mut self) -> TempDir {
        // A batch records that those before it are committed.
        self.write(vec![Op::Delete(pb::DeleteRangeRequest { key: "none".into(), ..Default::default() })]);
        self.directory
    }
}
