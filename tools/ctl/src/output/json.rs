//! JSON as etcdctl writes it, which is not protobuf's: integers and enums are numbers, and fields keep their order.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use keelson_api::pb::response_op::Response;
use keelson_api::{auth, mvcc, pb};

/// A value that can be written as Go's `encoding/json` writes etcd's types.
pub trait Json {
    /// Appends the value's JSON to `out`.
    fn write(&self, out: &mut String);

    /// Whether a message leaves out a field that has this value, as Go's `omitempty` does.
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
pub struct Object {
    /// The fields so far, as JSON without the braces.
    fields: String,
}

impl Object {
    /// Begins with the fields of `header`, as the responses about leases do.
    pub fn with_header(header: &Option<pb::ResponseHeader>) -> Self {
        let header = to_string(&header.unwrap_or_default());
        Self { fields: header.trim_matches(['{', '}']).into() }
    }

    /// Adds a field. Its name is not escaped.
    pub fn field(mut self, name: &str, value: &impl Json) -> Self {
        if !self.fields.is_empty() {
            self.fields.push(',');
        }
        self.fields.extend(["\"", name, "\":"]);
        value.write(&mut self.fields);
        self
    }

    pub fn field_unless_zero(self, name: &str, value: &impl Json) -> Self {
        if value.is_zero() { self } else { self.field(name, value) }
    }
}

impl Json for Object {
    fn write(&self, out: &mut String) {
        out.extend(["{", &self.fields, "}"]);
    }
}

/// Implements [`Json`] for types whose `Display` form is their JSON.
macro_rules! impl_json_by_display {
    ($($type:ty),*) => {$(
        impl Json for $type {
            fn write(&self, out: &mut String) {
                out.push_str(&self.to_string());
            }

            fn is_zero(&self) -> bool {
                *self == Self::default()
            }
        }
    )*};
}

impl_json_by_display!(bool, i32, u32, i64, u64);

impl Json for Bytes {
    fn write(&self, out: &mut String) {
        out.push('"');
        BASE64_STANDARD.encode_string(self, out);
        out.push('"');
    }

    fn is_zero(&self) -> bool {
        self.is_empty()
    }
}

impl Json for String {
    fn write(&self, out: &mut String) {
        let quoted = serde_json::Value::from(self.as_str()).to_string();
        // Go also escapes the characters that are special in HTML.
        out.push_str(&quoted.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026"));
    }

    fn is_zero(&self) -> bool {
        self.is_empty()
    }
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
            if index > 0 {
                out.push(',');
            }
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

/// The name of a field in JSON: the one given after `as`, or else its name in Rust.
macro_rules! json_name {
    ($field:ident as $name:literal) => {
        $name
    };
    ($field:ident) => {
        stringify!($field)
    };
}

/// Implements [`Json`] for messages, as objects of the listed fields in that order. Zero values are left out.
macro_rules! impl_json_for_messages {
    ($($type:ty { $($field:ident $(as $name:literal)?),* })*) => {$(
        impl Json for $type {
            fn write(&self, out: &mut String) {
                let object = Object::default()$(.field_unless_zero(json_name!($field $(as $name)?), &self.$field))*;
                object.write(out);
            }
        }
    )*};
}

impl_json_for_messages! {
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
        let object = match self {
            Self::ResponseRange(response) => object.field("response_range", response),
            Self::ResponsePut(response) => object.field("response_put", response),
            Self::ResponseDeleteRange(response) => object.field("response_delete_range", response),
            Self::ResponseTxn(response) => object.field("response_txn", response),
        };
        object.write(out);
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
