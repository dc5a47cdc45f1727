//! Which handler serves which method, for gRPC and for the JSON gateway alike.

use std::collections::HashMap;
use std::sync::LazyLock;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt};
use keelson_api::methods::{self as m, Method};
use keelson_api::{Code, Error};
use prost::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Session;
use super::responses::{Outgoing, Reserved};
use crate::net::Pieces;

pub(crate) type Incoming = BoxStream<'static, Result<Bytes, Error>>;

type Unary = dyn Fn(Session, Bytes) -> BoxFuture<'static, Result<Pieces, Error>> + Send + Sync;
type Streaming = dyn Fn(Session, Incoming) -> BoxStream<'static, Result<Outgoing, Error>> + Send + Sync;

pub(crate) enum Handler {
    /// The response comes in the session's encoding, ready to be sent.
    Unary(Box<Unary>),
    Streaming(Box<Streaming>),
}

pub(crate) struct Route {
    pub number: usize,
    pub path: &'static str,
    pub grpc_type: &'static str,
    pub handler: Handler,
    pub from_json: fn(serde_json::Value) -> Result<Bytes, Error>,
    pub to_json: fn(Bytes) -> Result<Vec<u8>, Error>,
}

#[derive(Default)]
pub(crate) struct Routes {
    pub all: Vec<Route>,
    grpc: HashMap<&'static str, usize>,
    gateway: HashMap<&'static str, usize>,
}

pub(crate) static ROUTES: LazyLock<Routes> = LazyLock::new(|| {
    let mut routes = Routes::default();
    macro_rules! unary {
        ($for_learners:expr; $($method:ident => $handler:ident),* $(,)?) => {$(
            routes.unary(&m::$method, $for_learners, |session, request| async move { session.$handler(request).await });
        )*};
    }
    // Range itself refuses a learner's linearizable reads.
    unary!(true; RANGE => range_reserved, STATUS => status);
    unary!(false;
        PUT => put, DELETE_RANGE => delete_range_reserved, TXN => txn_reserved, COMPACT => compact,
        LEASE_GRANT => lease_grant, LEASE_REVOKE => lease_revoke, LEASE_TIME_TO_LIVE => lease_time_to_live,
        LEASE_LEASES => lease_leases,
        MEMBER_ADD => member_add, MEMBER_REMOVE => member_remove, MEMBER_UPDATE => member_update,
        MEMBER_LIST => member_list, MEMBER_PROMOTE => member_promote, MOVE_LEADER => move_leader,
        ALARM => alarm, DEFRAGMENT => defragment, HASH => hash, HASH_KV => hash_kv, DOWNGRADE => downgrade,
        AUTH_ENABLE => auth_enable, AUTH_DISABLE => auth_disable, AUTH_STATUS => auth_status,
        AUTHENTICATE => authenticate, USER_ADD => user_add, USER_GET => user_get, USER_LIST => user_list,
        USER_DELETE => user_delete, USER_CHANGE_PASSWORD => user_change_password,
        USER_GRANT_ROLE => user_grant_role, USER_REVOKE_ROLE => user_revoke_role,
        ROLE_ADD => role_add, ROLE_GET => role_get, ROLE_LIST => role_list, ROLE_DELETE => role_delete,
        ROLE_GRANT_PERMISSION => role_grant_permission, ROLE_REVOKE_PERMISSION => role_revoke_permission,
        LOCK => lock, UNLOCK => unlock, CAMPAIGN => campaign, PROCLAIM => proclaim, LEADER => leader, RESIGN => resign,
    );
    routes.stream(&m::WATCH, "bidi_stream", false, |session, requests| {
        session
            .watch_encoded(requests)
            .map_ok(|(response, sending)| Outgoing { parts: response.encode(), sending })
    });
    routes.stream(&m::LEASE_KEEP_ALIVE, "bidi_stream", false, |session, requests| {
        session.lease_keep_alive(requests).map_ok(Outgoing::uncounted)
    });
    routes.one_to_many(&m::RANGE_STREAM, true, Session::range_stream);
    routes.one_to_many(&m::SNAPSHOT, true, Session::snapshot);
    routes.one_to_many(&m::OBSERVE, false, Session::observe);
    routes.health();
    routes
});

fn decode<M: Message + Default>(bytes: Bytes) -> Result<M, Error> {
    M::decode(bytes).map_err(|error| Error::Other(Code::Internal, error.to_string()))
}

fn from_json<M: Message + DeserializeOwned>(json: serde_json::Value) -> Result<Bytes, Error> {
    let message: M =
        serde_json::from_value(json).map_err(|error| Error::Other(Code::InvalidArgument, error.to_string()))?;
    Ok(message.encode_to_vec().into())
}

fn to_json<M: Message + Default + Serialize>(bytes: Bytes) -> Result<Vec<u8>, Error> {
    serde_json::to_vec(&decode::<M>(bytes)?).map_err(|error| Error::Other(Code::Internal, error.to_string()))
}

trait Request: Message + Default + DeserializeOwned + 'static {}
impl<M: Message + Default + DeserializeOwned + 'static> Request for M {}
trait Response: Message + Default + Serialize + 'static {}
impl<M: Message + Default + Serialize + 'static> Response for M {}

/// The standard gRPC health service's request, and its response.
#[derive(Clone, PartialEq, Message)]
struct HealthRequest {
    #[prost(string, tag = 1)]
    service: String,
}

#[derive(Clone, PartialEq, Message)]
struct HealthResponse {
    #[prost(int32, tag = 1)]
    status: i32,
}

const SERVING: i32 = 1;
const SERVICE_UNKNOWN: i32 = 3;
const HEALTHY: HealthResponse = HealthResponse { status: SERVING };

impl Routes {
    pub fn grpc(&self, path: &str) -> Option<&Route> {
        self.grpc.get(path).map(|number| &self.all[*number])
    }

    pub fn gateway(&self, path: &str) -> Option<&Route> {
        self.gateway.get(path).map(|number| &self.all[*number])
    }

    fn push(&mut self, path: &'static str, grpc_type: &'static str, handler: Handler) -> &mut Route {
        let number = self.all.len();
        self.grpc.insert(path, number);
        let from_json = |_| Err(Error::NotCapable);
        let to_json = |_| Err(Error::NotCapable);
        self.all.push(Route { number, path, grpc_type, handler, from_json, to_json });
        &mut self.all[number]
    }

    fn add<Q: Request, R: Response>(&mut self, method: &Method<Q, R>, grpc_type: &'static str, handler: Handler) {
        self.gateway.extend(method.gateway.iter().map(|path| (*path, self.all.len())));
        let route = self.push(method.path, grpc_type, handler);
        (route.from_json, route.to_json) = (from_json::<Q>, to_json::<R>);
    }

    fn unary<Q: Request, R: Response, A: Into<Reserved<R>> + Send, F>(
        &mut self,
        method: &Method<Q, R>,
        for_learners: bool,
        serve: fn(Session, Q) -> F,
    ) where
        F: Future<Output = Result<A, Error>> + Send + 'static,
    {
        let handler = move |session: Session, bytes| -> BoxFuture<'static, _> {
            Box::pin(async move {
                session.admit(for_learners).await?;
                let recipient = session.recipient();
                let response = serve(session, decode(bytes)?).await?;
                recipient.encode::<R>(response.into()).await
            })
        };
        self.add(method, "unary", Handler::Unary(Box::new(handler)));
    }

    fn stream<Q: Request, R: Response, S>(
        &mut self,
        method: &Method<Q, R>,
        grpc_type: &'static str,
        for_learners: bool,
        serve: impl Fn(Session, BoxStream<'static, Result<Q, Error>>) -> S + Send + Sync + 'static,
    ) where
        S: Stream<Item = Result<Outgoing, Error>> + Send + 'static,
    {
        let handler = move |session: Session, requests: Incoming| {
            let requests = requests.map(|bytes| decode(bytes?)).boxed();
            session.clone().supervise(for_learners, serve(session, requests).boxed())
        };
        self.add(method, grpc_type, Handler::Streaming(Box::new(handler)));
    }

    fn one_to_many<Q: Request, R: Response, F>(
        &mut self,
        method: &Method<Q, R>,
        for_learners: bool,
        serve: fn(Session, Q) -> F,
    ) where
        F: Future<Output = Result<BoxStream<'static, Result<R, Error>>, Error>> + Send + 'static,
    {
        self.stream(method, "server_stream", for_learners, move |session, requests| {
            let recipient = session.recipient();
            let responses = requests.take(1).and_then(move |request| serve(session.clone(), request)).try_flatten();
            responses.and_then(move |response| recipient.clone().encode_part(response))
        });
    }

    /// As in etcd, only the server as a whole has a health, and it is good whenever it takes calls.
    fn health(&mut self) {
        let status = |bytes| {
            decode::<HealthRequest>(bytes).map(|asked| if asked.service.is_empty() { SERVING } else { SERVICE_UNKNOWN })
        };
        let check = move |session: Session, bytes| -> BoxFuture<'static, _> {
            Box::pin(async move {
                session.admit(false).await?;
                match status(bytes)? {
                    SERVING => Ok(Bytes::from(keelson_api::framing::encode(&HEALTHY)).into()),
                    _ => Err(Error::Other(Code::NotFound, "unknown service".into())),
                }
            })
        };
        let watch = move |session: Session, requests: Incoming| {
            let first = requests
                .take(1)
                .map(move |bytes| Ok(Outgoing::uncounted(HealthResponse { status: status(bytes?)? })));
            session.supervise(false, first.chain(futures_util::stream::pending()).boxed())
        };
        self.push("/grpc.health.v1.Health/Check", "unary", Handler::Unary(Box::new(check)));
        self.push("/grpc.health.v1.Health/Watch", "server_stream", Handler::Streaming(Box::new(watch)));
    }
}
