//! What etcd keeps in each bucket. Numbers are big-endian, and messages are protobuf unless marked.
//!
//! | Bucket | Key | Value |
//! | --- | --- | --- |
//! | `key` | main 8, `_`, sub 8, and `t` for a deletion | `KeyValue` |
//! | `meta` | a name | a number, a revision, or text |
//! | `lease` | id 8 | [`Lease`] |
//! | `auth` | `authEnabled`, `authRevision` | a byte, a number |
//! | `authUsers`, `authRoles` | name | `User`, `Role` |
//! | `alarm` | `AlarmMember` | nothing |
//! | `members` | id in hexadecimal | JSON |
//!
//! The store's revision is not kept: it is that of the last record in `key`, or the compacted one if that is later.

use keelson_api::{auth, mvcc, pb};
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::{Error, Lease, Result, Revision, State};

pub const KEY: &str = "key";
pub const META: &str = "meta";
const LEASE: &str = "lease";
const AUTH: &str = "auth";
const USERS: &str = "authUsers";
const ROLES: &str = "authRoles";
const ALARM: &str = "alarm";
const MEMBERS: &str = "members";
/// The buckets that make up a [`State`].
pub const STATE_BUCKETS: [&str; 7] = [META, LEASE, AUTH, USERS, ROLES, ALARM, MEMBERS];

const CONSISTENT_INDEX: &[u8] = b"consistent_index";
const TERM: &[u8] = b"term";
const CONF_STATE: &[u8] = b"confState";
const SCHEDULED_COMPACTION: &[u8] = b"scheduledCompactRev";
const FINISHED_COMPACTION: &[u8] = b"finishedCompactRev";
/// From etcd 3.6 on.
pub const STORAGE_VERSION: &[u8] = b"storageVersion";
const AUTH_ENABLED: &[u8] = b"authEnabled";
const AUTH_REVISION: &[u8] = b"authRevision";

pub type Record = (Vec<u8>, Vec<u8>);

pub fn revision_key(main: i64, sub: i64, tombstone: bool) -> Vec<u8> {
    [&main.to_be_bytes()[..], b"_", &sub.to_be_bytes(), if tombstone { b"t" } else { b"" }].concat()
}

fn parse_revision_key(key: &[u8]) -> Option<(i64, i64, bool)> {
    let (main, rest) = key.split_first_chunk()?;
    let (sub, mark) = rest.strip_prefix(b"_")?.split_first_chunk()?;
    let main = i64::from_be_bytes(*main);
    let sub = i64::from_be_bytes(*sub);
    (main >= 0 && sub >= 0 && matches!(mark, b"" | b"t")).then_some((main, sub, mark == b"t"))
}

/// A record with an empty `kv.key` changes nothing. `--bump-revision` writes one to carry the revision.
pub fn decode_revision((key, value): &Record) -> Result<Revision> {
    let decode = || {
        let (main, sub, tombstone) = parse_revision_key(key)?;
        let mut kv = mvcc::KeyValue::decode(&value[..]).ok()?;
        if tombstone {
            kv = mvcc::KeyValue { key: kv.key, mod_revision: main, ..Default::default() };
        }
        let revision = Revision { main, sub, tombstone, kv };
        (is_consistent(&revision) || (value.is_empty() && !tombstone)).then_some(revision)
    };
    decode().ok_or(Error::DamagedRecord { bucket: KEY })
}

pub fn encode_revision(Revision { main, sub, tombstone, kv }: &Revision) -> Record {
    let deletion = mvcc::KeyValue { key: kv.key.clone(), ..Default::default() };
    (revision_key(*main, *sub, *tombstone), if *tombstone { &deletion } else { kv }.encode_to_vec())
}

pub fn is_consistent(Revision { main, sub, tombstone, kv }: &Revision) -> bool {
    let is_put = kv.mod_revision == *main && (1..=*main).contains(&kv.create_revision) && kv.version > 0;
    *main > 0 && *sub >= 0 && !kv.key.is_empty() && (*tombstone || is_put)
}

#[derive(Deserialize, Serialize)]
struct Member {
    id: u64,
    #[serde(rename = "peerURLs")]
    peer_urls: Option<Vec<String>>,
    #[serde(rename = "isLearner", default)]
    is_learner: bool,
    #[serde(default)]
    name: String,
    #[serde(rename = "clientURLs")]
    client_urls: Option<Vec<String>>,
}

/// Adds one record of one of the [`STATE_BUCKETS`] to `state`. Gives `None` if it is malformed.
pub fn decode_state(state: &mut State, bucket: &str, key: &[u8], value: &[u8]) -> Option<()> {
    let number = || value.try_into().ok().map(u64::from_be_bytes);
    match (bucket, key) {
        (META, CONSISTENT_INDEX) => state.consistent_index = number()?,
        (META, TERM) => state.term = number()?,
        // Clients are refused old revisions from the moment that a compaction is scheduled.
        (META, SCHEDULED_COMPACTION | FINISHED_COMPACTION) => {
            state.compacted = state.compacted.max(parse_revision_key(value)?.0);
        }
        (AUTH, AUTH_ENABLED) => state.auth.enabled = matches!(value, [0 | 1]).then(|| value == [1])?,
        (AUTH, AUTH_REVISION) => state.auth.revision = number()?,
        // Passing over a damaged `authEnabled` would open the store to everyone.
        (AUTH, _) => return None,
        (LEASE, _) => state.leases.push(Lease::decode(value).ok().filter(|lease| lease.id.to_be_bytes() == key)?),
        (USERS, _) => state.auth.users.push(auth::User::decode(value).ok().filter(|user| user.name == key)?),
        (ROLES, _) => state.auth.roles.push(auth::Role::decode(value).ok().filter(|role| role.name == key)?),
        (ALARM, _) => state.alarms.push(pb::AlarmMember::decode(key).ok()?),
        (MEMBERS, _) => {
            let Member { id, peer_urls, is_learner, name, client_urls } = serde_json::from_slice(value).ok()?;
            let peer_ur_ls = peer_urls.unwrap_or_default();
            let client_ur_ls = client_urls.unwrap_or_default();
            state.members.push(pb::Member { id, name, peer_ur_ls, client_ur_ls, is_learner });
        }
        _ => {}
    }
    Some(())
}

/// Every bucket but `key`, as etcd 3.5 has them. No cluster version is named, so etcd takes its own.
pub fn encode_state(state: &State) -> Vec<(&'static str, Vec<Record>)> {
    let number = |name: &[u8], number: u64| (name.to_vec(), number.to_be_bytes().to_vec());
    let ids = |learners| -> Vec<_> {
        state
            .members
            .iter()
            .filter(|member| member.is_learner == learners)
            .map(|member| member.id)
            .collect()
    };
    let mut meta = vec![
        number(CONSISTENT_INDEX, state.consistent_index),
        number(TERM, state.term),
        (
            CONF_STATE.into(),
            serde_json::json!({"voters": ids(false), "learners": ids(true)}).to_string().into(),
        ),
    ];
    if state.compacted > 0 {
        let compacted = revision_key(state.compacted, 0, false);
        meta.extend([SCHEDULED_COMPACTION, FINISHED_COMPACTION].map(|name| (name.into(), compacted.clone())));
    }
    // etcd finds a user's roles, and a role's permissions, by binary search.
    let user = |mut user: auth::User| {
        user.roles.sort();
        (user.name.to_vec(), user.encode_to_vec())
    };
    let role = |mut role: auth::Role| {
        role.key_permission.sort_by(|a, b| a.key.cmp(&b.key));
        (role.name.to_vec(), role.encode_to_vec())
    };
    let member = |pb::Member { id, name, peer_ur_ls, client_ur_ls, is_learner }| {
        let member = Member { id, peer_urls: Some(peer_ur_ls), is_learner, name, client_urls: Some(client_ur_ls) };
        (format!("{id:x}").into(), serde_json::to_vec(&member).expect("strings and numbers are always JSON"))
    };
    let enabled = (AUTH_ENABLED.into(), vec![state.auth.enabled.into()]);
    vec![
        (META, meta),
        (
            LEASE,
            state
                .leases
                .iter()
                .map(|lease| (lease.id.to_be_bytes().into(), lease.encode_to_vec()))
                .collect(),
        ),
        (AUTH, vec![enabled, number(AUTH_REVISION, state.auth.revision)]),
        (USERS, state.auth.users.iter().cloned().map(user).collect()),
        (ROLES, state.auth.roles.iter().cloned().map(role).collect()),
        (ALARM, state.alarms.iter().map(|alarm| (alarm.encode_to_vec(), Vec::new())).collect()),
        (MEMBERS, state.members.iter().cloned().map(member).collect()),
        ("members_removed", Vec::new()),
        ("cluster", Vec::new()),
    ]
}
