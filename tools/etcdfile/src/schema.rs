//! What etcd keeps in each bucket. Numbers are big-endian, and messages are protobuf unless marked.
//!
//! | Bucket | Key | Value |
//! | --- | --- | --- |
//! | `key` | main revision (8 bytes), `_`, sub revision (8 bytes), and `t` for a deletion | `KeyValue` |
//! | `meta` | a name | a number, a revision, or text |
//! | `lease` | id (8 bytes) | [`Lease`] |
//! | `auth` | `authEnabled`, `authRevision` | a byte, a number |
//! | `authUsers`, `authRoles` | name | `User`, `Role` |
//! | `alarm` | `AlarmMember` | nothing |
//! | `members` | id in hexadecimal | JSON |

use keelson_api::{auth, mvcc, pb};
use prost::Message;
use serde::{Deserialize, Serialize};

use crate::bolt::Record;
use crate::{Change, Error, Lease, Result, State};

// The names of the buckets.
pub(crate) const KEY: &str = "key";
pub(crate) const META: &str = "meta";
const LEASE: &str = "lease";
const AUTH: &str = "auth";
const USERS: &str = "authUsers";
const ROLES: &str = "authRoles";
const ALARM: &str = "alarm";
const MEMBERS: &str = "members";
const REMOVED_MEMBERS: &str = "members_removed";
const CLUSTER: &str = "cluster";

/// The buckets that make up a [`State`].
pub(crate) const STATE_BUCKETS: [&str; 7] = [META, LEASE, AUTH, USERS, ROLES, ALARM, MEMBERS];

// The keys of the `meta` bucket.
const CONSISTENT_INDEX: &[u8] = b"consistent_index";
const TERM: &[u8] = b"term";
const CONF_STATE: &[u8] = b"confState";
const SCHEDULED_COMPACTION: &[u8] = b"scheduledCompactRev";
const FINISHED_COMPACTION: &[u8] = b"finishedCompactRev";
/// etcd writes this key from 3.6 on.
pub(crate) const STORAGE_VERSION: &[u8] = b"storageVersion";

// The keys of the `auth` bucket.
const AUTH_ENABLED: &[u8] = b"authEnabled";
const AUTH_REVISION: &[u8] = b"authRevision";

const REVISION_SEPARATOR: &[u8] = b"_";
const TOMBSTONE_MARK: &[u8] = b"t";

/// etcd does not store its revision. It takes that of the last record in `key`, or the compacted revision if that is
/// later, and an empty store is at revision 1.
pub(crate) fn store_revision(last_record: i64, compacted: i64) -> i64 {
    last_record.max(compacted).max(1)
}

/// The key of a record in the `key` bucket. The `meta` bucket stores compacted revisions in the same form.
pub(crate) struct RevisionKey {
    main: i64,
    sub: i64,
    tombstone: bool,
}

impl RevisionKey {
    /// The key of the first put of a revision.
    pub fn first_of(main: i64) -> Self {
        Self { main, sub: 0, tombstone: false }
    }

    pub fn encode(&self) -> Vec<u8> {
        let mark = if self.tombstone { TOMBSTONE_MARK } else { b"" };
        [&self.main.to_be_bytes(), REVISION_SEPARATOR, &self.sub.to_be_bytes(), mark].concat()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (main, rest) = bytes.split_first_chunk()?;
        let (sub, mark) = rest.strip_prefix(REVISION_SEPARATOR)?.split_first_chunk()?;
        let main = i64::from_be_bytes(*main);
        let sub = i64::from_be_bytes(*sub);
        let tombstone = mark == TOMBSTONE_MARK;
        let is_valid = main >= 0 && sub >= 0 && (tombstone || mark.is_empty());
        is_valid.then_some(Self { main, sub, tombstone })
    }
}

/// Decodes a record of the `key` bucket.
///
/// A record with an empty value gives a change with an empty key, which changes nothing. etcdutl's `--bump-revision`
/// writes such a record to raise the store's revision.
pub(crate) fn decode_change(record: &Record) -> Result<Change> {
    const DAMAGED: Error = Error::DamagedRecord { bucket: KEY };
    let RevisionKey { main, sub, tombstone } = RevisionKey::decode(&record.key).ok_or(DAMAGED)?;
    let mut kv = mvcc::KeyValue::decode(&record.value[..]).map_err(|_| DAMAGED)?;
    if tombstone {
        kv = mvcc::KeyValue { key: kv.key, mod_revision: main, ..Default::default() };
    }

    let change = Change { main, sub, tombstone, kv };
    let only_carries_revision = record.value.is_empty() && !tombstone;
    if is_consistent(&change) || only_carries_revision {
        Ok(change)
    } else {
        Err(DAMAGED)
    }
}

pub(crate) fn encode_change(change: &Change) -> Record {
    let key = RevisionKey { main: change.main, sub: change.sub, tombstone: change.tombstone }.encode();
    let value = if change.tombstone {
        mvcc::KeyValue { key: change.kv.key.clone(), ..Default::default() }.encode_to_vec()
    } else {
        change.kv.encode_to_vec()
    };
    Record { key, value }
}

/// Whether etcd could have made this change: it has a key, and a put's numbers agree with the change's revision.
pub(crate) fn is_consistent(change: &Change) -> bool {
    let Change { main, sub, tombstone, ref kv } = *change;
    let is_valid_put = kv.mod_revision == main && (1..=main).contains(&kv.create_revision) && kv.version > 0;
    main > 0 && sub >= 0 && !kv.key.is_empty() && (tombstone || is_valid_put)
}

/// Returns the storage version as text, unless it is one whose schema is not known here.
pub(crate) fn decode_storage_version(value: &[u8]) -> Result<String> {
    let version = String::from_utf8_lossy(value).into_owned();
    let is_known = ["3.4.", "3.5.", "3.6.", "3.7."].iter().any(|release| version.starts_with(release));
    if is_known { Ok(version) } else { Err(Error::Version(version)) }
}

/// Adds one record of one of the [`STATE_BUCKETS`] to `state`. Returns `None` if the record is malformed.
pub(crate) fn decode_state(state: &mut State, bucket: &str, key: &[u8], value: &[u8]) -> Option<()> {
    match (bucket, key) {
        (META, CONSISTENT_INDEX) => state.consistent_index = decode_number(value)?,
        (META, TERM) => state.term = decode_number(value)?,
        // etcd refuses old revisions to clients from the moment that a compaction is scheduled.
        (META, SCHEDULED_COMPACTION | FINISHED_COMPACTION) => {
            state.compacted = state.compacted.max(RevisionKey::decode(value)?.main);
        }
        (AUTH, AUTH_ENABLED) => state.auth.enabled = decode_bool(value)?,
        (AUTH, AUTH_REVISION) => state.auth.revision = decode_number(value)?,
        // An unknown key may be a damaged `authEnabled`, and ignoring that would open the store to everyone.
        (AUTH, _) => return None,
        (LEASE, _) => state.leases.push(Lease::decode(value).ok().filter(|lease| lease.id.to_be_bytes() == key)?),
        (USERS, _) => state.auth.users.push(auth::User::decode(value).ok().filter(|user| user.name == key)?),
        (ROLES, _) => state.auth.roles.push(auth::Role::decode(value).ok().filter(|role| role.name == key)?),
        (ALARM, _) => state.alarms.push(pb::AlarmMember::decode(key).ok()?),
        (MEMBERS, _) => state.members.push(decode_member(value)?),
        _ => {}
    }
    Some(())
}

fn decode_number(value: &[u8]) -> Option<u64> {
    value.try_into().ok().map(u64::from_be_bytes)
}

fn decode_bool(value: &[u8]) -> Option<bool> {
    match value {
        [0] => Some(false),
        [1] => Some(true),
        _ => None,
    }
}

/// The name and the unsorted records of every bucket but `key`, as etcd 3.5 has them.
pub(crate) fn encode_state(state: &State) -> Vec<(&'static str, Vec<Record>)> {
    let auth_records = vec![
        Record::new(AUTH_ENABLED, [u8::from(state.auth.enabled)]),
        Record::new(AUTH_REVISION, state.auth.revision.to_be_bytes()),
    ];
    vec![
        (META, encode_meta(state)),
        (LEASE, state.leases.iter().map(encode_lease).collect()),
        (AUTH, auth_records),
        (USERS, state.auth.users.iter().map(encode_user).collect()),
        (ROLES, state.auth.roles.iter().map(encode_role).collect()),
        (ALARM, state.alarms.iter().map(encode_alarm).collect()),
        (MEMBERS, state.members.iter().map(encode_member).collect()),
        (REMOVED_MEMBERS, Vec::new()),
        // With no cluster version named here, etcd takes its own.
        (CLUSTER, Vec::new()),
    ]
}

fn encode_meta(state: &State) -> Vec<Record> {
    let mut voters = Vec::new();
    let mut learners = Vec::new();
    for member in &state.members {
        if member.is_learner {
            learners.push(member.id);
        } else {
            voters.push(member.id);
        }
    }
    let conf_state = serde_json::json!({"voters": voters, "learners": learners});

    let mut records = vec![
        Record::new(CONSISTENT_INDEX, state.consistent_index.to_be_bytes()),
        Record::new(TERM, state.term.to_be_bytes()),
        Record::new(CONF_STATE, conf_state.to_string()),
    ];
    if state.compacted > 0 {
        let compacted = RevisionKey::first_of(state.compacted);
        records.push(Record::new(SCHEDULED_COMPACTION, compacted.encode()));
        records.push(Record::new(FINISHED_COMPACTION, compacted.encode()));
    }
    records
}

fn encode_lease(lease: &Lease) -> Record {
    Record::new(lease.id.to_be_bytes(), lease.encode_to_vec())
}

/// etcd finds a user's roles by binary search, so they are sorted.
fn encode_user(user: &auth::User) -> Record {
    let mut user = user.clone();
    user.roles.sort();
    Record::new(&user.name[..], user.encode_to_vec())
}

/// etcd finds a role's permissions by binary search, so they are sorted.
fn encode_role(role: &auth::Role) -> Record {
    let mut role = role.clone();
    role.key_permission.sort_by(|left, right| left.key.cmp(&right.key));
    Record::new(&role.name[..], role.encode_to_vec())
}

fn encode_alarm(alarm: &pb::AlarmMember) -> Record {
    Record::new(alarm.encode_to_vec(), Vec::new())
}

/// A member in the JSON of the `members` bucket.
#[derive(Deserialize, Serialize)]
struct StoredMember {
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

fn decode_member(value: &[u8]) -> Option<pb::Member> {
    let stored: StoredMember = serde_json::from_slice(value).ok()?;
    Some(pb::Member {
        id: stored.id,
        name: stored.name,
        peer_ur_ls: stored.peer_urls.unwrap_or_default(),
        client_ur_ls: stored.client_urls.unwrap_or_default(),
        is_learner: stored.is_learner,
    })
}

fn encode_member(member: &pb::Member) -> Record {
    let stored = StoredMember {
        id: member.id,
        peer_urls: Some(member.peer_ur_ls.clone()),
        is_learner: member.is_learner,
        name: member.name.clone(),
        client_urls: Some(member.client_ur_ls.clone()),
    };
    let json = serde_json::to_vec(&stored).expect("strings and numbers can always be written as JSON");
    Record::new(format!("{:x}", member.id), json)
}
