//! JSON as etcdctl writes it, which is not protobuf's: integers and enums are numbers, and fields keep their order.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use keelson_api::pb::response_op::Response;
use keelson_api::{auth, mvcc, pb};

pub trait Json {
    fn write(&self, out: &mut String);

    /// Whether a message leaves out a field with this value.
    fn is_zero(&self) -> bool {
        false
    }
}

pub fn to_string(value: &impl Json) -> String {
    let mut out = String::new();
    value.write(&mut out);
    out
}

/// An object built field by field.
#[derive(Default)]
pub struct Object(String);

impl Object {
    /// Begins with the fields of `header`, as the answers about leases do.
    pub fn with_header(header: &Option<pb::ResponseHeader>) -> Self {
        Self(to_string(&header.unwrap_or_default()).trim_matches(['{', '}']).into())
    }

    pub fn field(mut self, name: &str, value: &impl Json) -> Self {
        self.0.extend([if self.0.is_empty() { "\"" } else { ",\"" }, name, "\":"]);
        value.write(&mut self.0);
        self
    }

    pub fn unless_zero(self, name: &str, value: &impl Json) -> Self {
        if value.is_zero() { self } else { self.field(name, value) }
    }
}

impl Json for Object {
    fn write(&self, out: &mut String) {
        out.extend(["{", &self.0, "}"]);
    }
}

macro_rules! scalars {
    ($($type:ty: |$value:ident| $text:expr;)*) => {$(
        impl Json for $type {
            fn write(&self, out: &mut String) {
                let $value = self;
                out.push_str(&$text);
            }

            fn is_zero(&self) -> bool {
                *self == Self::default()
            }
        }
    )*};
}

scalars! {
    bool: |value| value.to_string();
    i32: |value| value.to_string();
    u32: |value| value.to_string();
    i64: |value| value.to_string();
    u64: |value| value.to_string();
    Bytes: |value| format!("\"{}\"", BASE64_STANDARD.encode(value));
    String: |value| (serde_json::Value::from(value.as_str()).to_string())
        .replace('<', "\\u003c")
        .replace('>', "\\u003e")
        .replace('&', "\\u0026");
}

impl<T: Json> Json for &T {
    fn write(&self, out: &mut String) {
        T::write(self, out);
    }
}

impl<T: Json> Json for Option<T> {
    fn write(&self, out: &mut String) {
        match self {
            Some(value) => value.write(out),
            None => out.push_str("null"),
        }
    }

    fn is_zero(&self) -> bool {
        self.is_none()
    }
}

impl<T: Json> Json for Vec<T> {
    fn write(&self, out: &mut String) {
        out.push('[');
        for (index, item) in self.iter().enumerate() {
            out.push_str(if index == 0 { "" } else { "," });
            item.write(out);
        }
        out.push(']');
    }

    fn is_zero(&self) -> bool {
        self.is_empty()
    }
}

/// For a list that etcdctl writes as `null` when it is empty.
pub fn or_null<T>(list: &Vec<T>) -> Option<&Vec<T>> {
    (!list.is_empty()).then_some(list)
}

macro_rules! messages {
    ($($type:ty { $($field:ident $(as $name:literal)?),* })*) => {$(
        impl Json for $type {
            fn write(&self, out: &mut String) {
                Object::default()$(.unless_zero([$($name,)? stringify!($field)][0], &self.$field))*.write(out);
            }
        }
    )*};
}

messages! {
    mvcc::KeyValue { key, create_revision, mod_revision, version, value, lease }
    mvcc::Event { r#type as "type", kv, prev_kv }
    auth::Permission { perm_type as "permType", key, range_end }
    pb::ResponseHeader { cluster_id, member_id, revision, raft_term }
    pb::RangeResponse { header, kvs, more, count }
    pb::PutResponse { header, prev_kv }
    pb::DeleteRangeResponse { header, deleted, prev_kvs }
    pb::TxnResponse { header, succeeded, responses }
    pb::ResponseOp { response as "Response" }
    pb::LeaseRevokeResponse { header }
    pb::Member { id as "ID", name, peer_ur_ls as "peerURLs", client_ur_ls as "clientURLs", is_learner as "isLearner" }
    pb::MemberAddResponse { header, member, members }
    pb::MemberRemoveResponse { header, members }
    pb::MemberUpdateResponse { header, members }
    pb::MemberListResponse { header, members }
    pb::MemberPromoteResponse { header, members }
    pb::MoveLeaderResponse { header }
    pb::AlarmMember { member_id as "memberID", alarm }
    pb::AlarmResponse { header, alarms }
    pb::HashKvResponse { header, hash, compact_revision, hash_revision }
    pb::DowngradeInfo { enabled, target_version as "targetVersion" }
    pb::StatusResponse {
        header, version, db_size as "dbSize", leader, raft_index as "raftIndex", raft_term as "raftTerm",
        raft_applied_index as "raftAppliedIndex", errors, db_size_in_use as "dbSizeInUse", is_learner as "isLearner",
        storage_version as "storageVersion", db_size_quota as "dbSizeQuota", downgrade_info as "downgradeInfo"
    }
    pb::AuthStatusResponse { header, enabled, auth_revision as "authRevision" }
    pb::AuthUserAddResponse { header }
    pb::AuthUserGetResponse { header, roles }
    pb::AuthUserListResponse { header, users }
    pb::AuthUserDeleteResponse { header }
    pb::AuthUserChangePasswordResponse { header }
    pb::AuthUserGrantRoleResponse { header }
    pb::AuthUserRevokeRoleResponse { header }
    pb::AuthRoleAddResponse { header }
    pb::AuthRoleGetResponse { header, perm }
    pb::AuthRoleListResponse { header, roles }
    pb::AuthRoleDeleteResponse { header }
    pb::AuthRoleGrantPermissionResponse { header }
    pb::AuthRoleRevokePermissionResponse { header }
}

impl Json for Response {
    fn write(&self, out: &mut String) {
        let object = Object::default();
        match self {
            Self::ResponseRange(response) => object.field("response_range", response),
            Self::ResponsePut(response) => object.field("response_put", response),
            Self::ResponseDeleteRange(response) => object.field("response_delete_range", response),
            Self::ResponseTxn(response) => object.field("response_txn", response),
        }
        .write(out);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_are_numbers_and_zeros_are_left_out() {
        let header = Some(pb::ResponseHeader { cluster_id: u64::MAX, revision: 7, ..Default::default() });
        let kvs = vec![mvcc::KeyValue { key: "a".into(), version: 2, ..Default::default() }];
        let range = pb::RangeResponse { header: Some(Default::default()), kvs, more: false, count: 1 };
        let responses = vec![pb::ResponseOp { response: Some(Response::ResponseRange(range)) }];
        assert_eq!(
            to_string(&pb::TxnResponse { header, succeeded: true, responses }),
            r#"{"header":{"cluster_id":18446744073709551615,"revision":7},"succeeded":true,"responses":[{"Response":"#
                .to_owned()
                + r#"{"response_range":{"header":{},"kvs":[{"key":"YQ==","version":2}],"count":1}}}]}"#
        );
        let lease = Object::with_header(&header).field("Error", &"<\"".to_owned()).field("keys", &None::<Bytes>);
        assert_eq!(
            to_string(&lease),
            r#"{"cluster_id":18446744073709551615,"revision":7,"Error":"\u003c\"","keys":null}"#
        );
    }
}
