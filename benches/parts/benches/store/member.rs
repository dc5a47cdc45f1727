//! The store that most benchmarks use: a cluster of one real member, on a real directory. It writes its log on the
//! caller's thread, and its time stands still.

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

use crate::{VALUE_BYTES, temporary_directory};

/// Every key lies between these two.
pub const PREFIX: &str = "/registry/pods/";
pub const PREFIX_END: &str = "/registry/pods0";

/// How many puts [`Store::put_all`] makes in one batch.
const PUTS_PER_BATCH: usize = 1000;
/// [`Store::keep_small`] compacts once there is this much history.
const MAX_RETAINED_REVISIONS: i64 = 50_000;

/// The key of a pod. A higher number gives a later key.
pub fn key(number: usize) -> Bytes {
    format!("{PREFIX}namespace-{:04}/pod-{number:08}", number / 100).into()
}

pub fn put_request(number: usize) -> pb::PutRequest {
    pb::PutRequest { key: key(number), value: Bytes::from_static(&[7; VALUE_BYTES]), ..Default::default() }
}

/// The client of every request. It never gives up.
pub struct Client;

impl Waiter for Client {
    fn is_abandoned(&self) -> bool {
        false
    }
}

pub fn open_engine(path: &Path) -> Opened {
    let disk = Arc::new(Directory::lock(path, WriteMethod::detect()).unwrap());
    Engine::open(disk, Options::default()).unwrap().expect("the directory holds a store")
}

pub fn start_member(opened: Opened) -> Member<Client> {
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
    /// The last published state. It is held as a reader would hold it, so that writes pay for copying what it shares.
    published: Arc<Published>,
    /// The server gives tasks to another thread. Here they wait for `run_tasks`, so that they are not timed.
    task: Option<Task>,
    directory: TempDir,
}

impl Store {
    /// A store in which each of the first `key_count` keys has been put once.
    pub fn new(key_count: usize) -> Self {
        let directory = temporary_directory();
        let (cluster, cluster_id) = keelson_member::bootstrap_cluster([("only".into(), vec!["peer".into()])], "");
        let member_id = *cluster.members.keys().next().unwrap();
        let identity = Identity { cluster_id, member_id, incarnation: 1, token: String::new() };
        let disk = Arc::new(Directory::lock(directory.path(), WriteMethod::detect()).unwrap());
        let state = SavedState { cluster, ..SavedState::default() };
        let initial = InitialState::new(&state);
        keelson_member::create_directory(Staging::new(disk, &Options::default()), &identity, initial, 1).unwrap();

        let mut member = start_member(open_engine(directory.path()));
        let published = member.outputs().published.take().unwrap();
        let mut store = Self { member, published, task: None, directory };
        store.run_until_idle();
        assert!(store.published.stats.leads_alone);
        store.put_all(0..key_count);
        store
    }

    pub fn view(&self) -> &View {
        &self.published.view
    }

    pub fn size_in_use(&self) -> u64 {
        self.published.stats.size_in_use
    }

    /// Proposes the writes as one batch, and waits for their replies.
    pub fn write(&mut self, ops: Vec<Op>) -> Vec<Reply> {
        let count = ops.len();
        for op in ops {
            let proposal = self.member.proposer().propose(Caller::default(), op);
            self.member.handle(Input::Request(Request::Write(proposal), Client)).unwrap();
        }
        let replies = self.run_until_idle();
        assert_eq!(replies.len(), count);
        replies
    }

    pub fn put_all(&mut self, numbers: impl Iterator<Item = usize>) {
        for batch in numbers.collect::<Vec<_>>().chunks(PUTS_PER_BATCH) {
            self.write(batch.iter().map(|number| Op::Put(put_request(*number))).collect());
        }
    }

    /// Compacts at the newest revision, and waits until the index has dropped all that it can.
    pub fn compact(&mut self) {
        self.write(vec![Op::Compact(self.view().revision().0)]);
        assert!(self.member.engine().is_swept());
    }

    /// Does the checkpoints and the defragmentation that are due.
    pub fn run_tasks(&mut self) {
        while let Some(task) = self.task.take() {
            self.member.handle(Input::TaskDone(task.run())).unwrap();
            self.run_until_idle();
        }
    }

    /// Keeps a long run from filling the memory and the disk.
    pub fn keep_small(&mut self) {
        if self.view().revision().distance_from(self.view().compacted()) > MAX_RETAINED_REVISIONS {
            self.compact();
        }
        self.run_tasks();
    }

    /// Steps the member until it has nothing to do, and returns its replies.
    fn run_until_idle(&mut self) -> Vec<Reply> {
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

            let outputs = self.member.outputs();
            replies.extend(outputs.replies.drain(..).map(|(_, reply)| reply.unwrap()));
            if let Some(task) = outputs.task.take() {
                self.task = Some(task);
            }
            if let Some(published) = outputs.published.take() {
                self.published = published;
            }
            if !wrote && self.member.next_wake() > Duration::ZERO {
                return replies;
            }
        }
    }

    /// Stops with a checkpoint, and leaves the directory.
    pub fn close(mut self) -> TempDir {
        self.run_tasks();
        self.member.close().unwrap();
        self.directory
    }

    /// Stops without a checkpoint, and leaves the directory.
    pub fn kill(mut self) -> TempDir {
        // A batch records that the entries before it are committed, so a start applies them all. This one changes
        // nothing.
        self.write(vec![Op::Delete(pb::DeleteRangeRequest { key: "none".into(), ..Default::default() })]);
        self.directory
    }
}
