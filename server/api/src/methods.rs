//! Every method of the etcd v3 API: its gRPC path, its JSON gateway paths and its message types.

use std::marker::PhantomData;

use crate::{election, lock, pb};

/// A method that takes `Request`s and gives `Response`s. Either may be one message or a stream.
pub struct Method<Request, Response> {
    /// The path of a gRPC call, `/package.Service/Method`.
    pub path: &'static str,
    /// The paths under which the JSON gateway serves the method. A method that is only for gRPC has none.
    pub gateway: &'static [&'static str],
    messages: PhantomData<fn(Request) -> Response>,
}

/// Defines a constant for each line of a table of `NAME(request) -> response = "gRPC path", "gateway path"...;`.
macro_rules! methods {
    ($($name:ident($request:ty) -> $response:ty = $path:literal $(, $gateway:literal)*;)*) => {$(
        #[doc = concat!("The method `", $path, "`.")]
        pub const $name: Method<$request, $response> =
            Method { path: $path, gateway: &[$($gateway),*], messages: PhantomData };
    )*};
}

methods! {
    RANGE(pb::RangeRequest) -> pb::RangeResponse
        = "/etcdserverpb.KV/Range", "/v3/kv/range";
    RANGE_STREAM(pb::RangeRequest) -> pb::RangeStreamResponse
        = "/etcdserverpb.KV/RangeStream";
    PUT(pb::PutRequest) -> pb::PutResponse
        = "/etcdserverpb.KV/Put", "/v3/kv/put";
    DELETE_RANGE(pb::DeleteRangeRequest) -> pb::DeleteRangeResponse
        = "/etcdserverpb.KV/DeleteRange", "/v3/kv/deleterange";
    TXN(pb::TxnRequest) -> pb::TxnResponse
        = "/etcdserverpb.KV/Txn", "/v3/kv/txn";
    COMPACT(pb::CompactionRequest) -> pb::CompactionResponse
        = "/etcdserverpb.KV/Compact", "/v3/kv/compaction";
    WATCH(pb::WatchRequest) -> pb::WatchResponse
        = "/etcdserverpb.Watch/Watch", "/v3/watch";
    LEASE_GRANT(pb::LeaseGrantRequest) -> pb::LeaseGrantResponse
        = "/etcdserverpb.Lease/LeaseGrant", "/v3/lease/grant";
    LEASE_REVOKE(pb::LeaseRevokeRequest) -> pb::LeaseRevokeResponse
        = "/etcdserverpb.Lease/LeaseRevoke", "/v3/lease/revoke", "/v3/kv/lease/revoke";
    LEASE_KEEP_ALIVE(pb::LeaseKeepAliveRequest) -> pb::LeaseKeepAliveResponse
        = "/etcdserverpb.Lease/LeaseKeepAlive", "/v3/lease/keepalive";
    LEASE_TIME_TO_LIVE(pb::LeaseTimeToLiveRequest) -> pb::LeaseTimeToLiveResponse
        = "/etcdserverpb.Lease/LeaseTimeToLive", "/v3/lease/timetolive", "/v3/kv/lease/timetolive";
    LEASE_LEASES(pb::LeaseLeasesRequest) -> pb::LeaseLeasesResponse
        = "/etcdserverpb.Lease/LeaseLeases", "/v3/lease/leases", "/v3/kv/lease/leases";
    MEMBER_ADD(pb::MemberAddRequest) -> pb::MemberAddResponse
        = "/etcdserverpb.Cluster/MemberAdd", "/v3/cluster/member/add";
    MEMBER_REMOVE(pb::MemberRemoveRequest) -> pb::MemberRemoveResponse
        = "/etcdserverpb.Cluster/MemberRemove", "/v3/cluster/member/remove";
    MEMBER_UPDATE(pb::MemberUpdateRequest) -> pb::MemberUpdateResponse
        = "/etcdserverpb.Cluster/MemberUpdate", "/v3/cluster/member/update";
    MEMBER_LIST(pb::MemberListRequest) -> pb::MemberListResponse
        = "/etcdserverpb.Cluster/MemberList", "/v3/cluster/member/list";
    MEMBER_PROMOTE(pb::MemberPromoteRequest) -> pb::MemberPromoteResponse
        = "/etcdserverpb.Cluster/MemberPromote", "/v3/cluster/member/promote";
    ALARM(pb::AlarmRequest) -> pb::AlarmResponse
        = "/etcdserverpb.Maintenance/Alarm", "/v3/maintenance/alarm";
    STATUS(pb::StatusRequest) -> pb::StatusResponse
        = "/etcdserverpb.Maintenance/Status", "/v3/maintenance/status";
    DEFRAGMENT(pb::DefragmentRequest) -> pb::DefragmentResponse
        = "/etcdserverpb.Maintenance/Defragment", "/v3/maintenance/defragment";
    HASH(pb::HashRequest) -> pb::HashResponse
        = "/etcdserverpb.Maintenance/Hash", "/v3/maintenance/hash";
    HASH_KV(pb::HashKvRequest) -> pb::HashKvResponse
        = "/etcdserverpb.Maintenance/HashKV", "/v3/maintenance/hashkv";
    SNAPSHOT(pb::SnapshotRequest) -> pb::SnapshotResponse
        = "/etcdserverpb.Maintenance/Snapshot", "/v3/maintenance/snapshot";
    MOVE_LEADER(pb::MoveLeaderRequest) -> pb::MoveLeaderResponse
        = "/etcdserverpb.Maintenance/MoveLeader", "/v3/maintenance/transfer-leadership";
    DOWNGRADE(pb::DowngradeRequest) -> pb::DowngradeResponse
        = "/etcdserverpb.Maintenance/Downgrade", "/v3/maintenance/downgrade";
    AUTH_ENABLE(pb::AuthEnableRequest) -> pb::AuthEnableResponse
        = "/etcdserverpb.Auth/AuthEnable", "/v3/auth/enable";
    AUTH_DISABLE(pb::AuthDisableRequest) -> pb::AuthDisableResponse
        = "/etcdserverpb.Auth/AuthDisable", "/v3/auth/disable";
    AUTH_STATUS(pb::AuthStatusRequest) -> pb::AuthStatusResponse
        = "/etcdserverpb.Auth/AuthStatus", "/v3/auth/status";
    AUTHENTICATE(pb::AuthenticateRequest) -> pb::AuthenticateResponse
        = "/etcdserverpb.Auth/Authenticate", "/v3/auth/authenticate";
    USER_ADD(pb::AuthUserAddRequest) -> pb::AuthUserAddResponse
        = "/etcdserverpb.Auth/UserAdd", "/v3/auth/user/add";
    USER_GET(pb::AuthUserGetRequest) -> pb::AuthUserGetResponse
        = "/etcdserverpb.Auth/UserGet", "/v3/auth/user/get";
    USER_LIST(pb::AuthUserListRequest) -> pb::AuthUserListResponse
        = "/etcdserverpb.Auth/UserList", "/v3/auth/user/list";
    USER_DELETE(pb::AuthUserDeleteRequest) -> pb::AuthUserDeleteResponse
        = "/etcdserverpb.Auth/UserDelete", "/v3/auth/user/delete";
    USER_CHANGE_PASSWORD(pb::AuthUserChangePasswordRequest) -> pb::AuthUserChangePasswordResponse
        = "/etcdserverpb.Auth/UserChangePassword", "/v3/auth/user/changepw";
    USER_GRANT_ROLE(pb::AuthUserGrantRoleRequest) -> pb::AuthUserGrantRoleResponse
        = "/etcdserverpb.Auth/UserGrantRole", "/v3/auth/user/grant";
    USER_REVOKE_ROLE(pb::AuthUserRevokeRoleRequest) -> pb::AuthUserRevokeRoleResponse
        = "/etcdserverpb.Auth/UserRevokeRole", "/v3/auth/user/revoke";
    ROLE_ADD(pb::AuthRoleAddRequest) -> pb::AuthRoleAddResponse
        = "/etcdserverpb.Auth/RoleAdd", "/v3/auth/role/add";
    ROLE_GET(pb::AuthRoleGetRequest) -> pb::AuthRoleGetResponse
        = "/etcdserverpb.Auth/RoleGet", "/v3/auth/role/get";
    ROLE_LIST(pb::AuthRoleListRequest) -> pb::AuthRoleListResponse
        = "/etcdserverpb.Auth/RoleList", "/v3/auth/role/list";
    ROLE_DELETE(pb::AuthRoleDeleteRequest) -> pb::AuthRoleDeleteResponse
        = "/etcdserverpb.Auth/RoleDelete", "/v3/auth/role/delete";
    ROLE_GRANT_PERMISSION(pb::AuthRoleGrantPermissionRequest) -> pb::AuthRoleGrantPermissionResponse
        = "/etcdserverpb.Auth/RoleGrantPermission", "/v3/auth/role/grant";
    ROLE_REVOKE_PERMISSION(pb::AuthRoleRevokePermissionRequest) -> pb::AuthRoleRevokePermissionResponse
        = "/etcdserverpb.Auth/RoleRevokePermission", "/v3/auth/role/revoke";
    LOCK(lock::LockRequest) -> lock::LockResponse
        = "/v3lockpb.Lock/Lock", "/v3/lock/lock";
    UNLOCK(lock::UnlockRequest) -> lock::UnlockResponse
        = "/v3lockpb.Lock/Unlock", "/v3/lock/unlock";
    CAMPAIGN(election::CampaignRequest) -> election::CampaignResponse
        = "/v3electionpb.Election/Campaign", "/v3/election/campaign";
    PROCLAIM(election::ProclaimRequest) -> election::ProclaimResponse
        = "/v3electionpb.Election/Proclaim", "/v3/election/proclaim";
    LEADER(election::LeaderRequest) -> election::LeaderResponse
        = "/v3electionpb.Election/Leader", "/v3/election/leader";
    OBSERVE(election::LeaderRequest) -> election::LeaderResponse
        = "/v3electionpb.Election/Observe", "/v3/election/observe";
    RESIGN(election::ResignRequest) -> election::ResignResponse
        = "/v3electionpb.Election/Resign", "/v3/election/resign";
}
