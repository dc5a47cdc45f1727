//! Which handler serves which method, for gRPC and for the JSON gateway alike.
//!
//! A route wraps a typed handler in the steps that all methods share: admitting the call, decoding its requests and
//! encoding its responses. The transports therefore deal only in bytes.

use std::collections::HashMap;
use std::sync::LazyLock;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt};
use keelson_api::methods::{self, Method};
use keelson_api::{Code, Error};
use prost::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::responses::{Reserved, StreamMessage};
use super::session::ServedBy;
use super::{Session, health};
use crate::net::Pieces;

/// Every method that the store serves.
pub(crate) static ROUTES: LazyLock<Routes> = LazyLock::new(Routes::new);

/// The requests of a streaming call, each in protobuf.
pub(crate) type Requests = BoxStream<'static, Result<Bytes, Error>>;

type UnaryHandler = dyn Fn(Session, Bytes) -> BoxFuture<'static, Result<Pieces, Error>> + Send + Sync;
type StreamingHandler = dyn Fn(Session, Requests) -> BoxStream<'static, Result<StreamMessage, Error>> + Send + Sync;

/// Serves one call, whose requests are in protobuf.
pub(crate) enum Handler {
    /// The response comes in the session's encoding, ready to be sent.
    Unary(Box<UnaryHandler>),
    /// The responses come in protobuf, without gRPC's prefix.
    Streaming(Box<StreamingHandler>),
}

/// Whether a method takes and gives one message or many.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum CallKind {
    Unary,
    ServerStream,
    BidiStream,
}

impl CallKind {
    /// The value of the metrics' label `grpc_type`.
    pub fn label(self) -> &'static str {
        match self {
            Self::Unary => "unary",
            Self::ServerStream => "server_stream",
            Self::BidiStream => "bidi_stream",
        }
    }
}

/// One method, with its handler.
pub(crate) struct Route {
    /// The route's position in [`Routes::all`].
    pub index: usize,
    /// The gRPC path.
    pub path: &'static str,
    pub kind: CallKind,
    pub handler: Handler,
    /// Turns a request of the gateway into protobuf.
    pub from_json: fn(serde_json::Value) -> Result<Bytes, Error>,
    /// Turns one response of a stream into the gateway's JSON.
    pub to_json: fn(Bytes) -> Result<Vec<u8>, Error>,
}

#[derive(Default)]
pub(crate) struct Routes {
    all: Vec<Route>,
    /// Indexes into `all`.
    by_grpc_path: HashMap<&'static str, usize>,
    by_gateway_path: HashMap<&'static str, usize>,
}

impl Routes {
    pub fn all(&self) -> &[Route] {
        &self.all
    }

    pub fn grpc(&self, path: &str) -> Option<&Route> {
        self.by_grpc_path.get(path).map(|index| &self.all[*index])
    }

    pub fn gateway(&self, path: &str) -> Option<&Route> {
        self.by_gateway_path.get(path).map(|index| &self.all[*index])
    }

    fn new() -> Self {
        let mut routes = Self::default();
        routes.add_unary_methods();
        routes.add_streaming_methods();
        routes.add_route(health::CHECK_PATH, CallKind::Unary, Handler::Unary(Box::new(health::check)));
        routes.add_route(health::WATCH_PATH, CallKind::ServerStream, Handler::Streaming(Box::new(health::watch)));
        routes
    }

    fn add_unary_methods(&mut self) {
        // A handler borrows its session, so each needs a closure that moves the session into the call's future.
        macro_rules! unary {
            ($served_by:expr; $($method:ident => $handler:ident,)*) => {$(
                self.add_unary(&methods::$method, $served_by, |session, request| async move {
                    session.$handler(request).await
                });
            )*};
        }
        unary!(ServedBy::AllMembers;
            // The handler itself refuses a linearizable read on a learner.
            RANGE => range_reserved,
            STATUS => status,
        );
        unary!(ServedBy::Voters;
            PUT => put,
            DELETE_RANGE => delete_range_reserved,
            TXN => txn_reserved,
            COMPACT => compact,

            LEASE_GRANT => lease_grant,
            LEASE_REVOKE => lease_revoke,
            LEASE_TIME_TO_LIVE => lease_time_to_live,
            LEASE_LEASES => lease_leases,

            MEMBER_ADD => member_add,
            MEMBER_REMOVE => member_remove,
            MEMBER_UPDATE => member_update,
            MEMBER_LIST => member_list,
            MEMBER_PROMOTE => member_promote,
            MOVE_LEADER => move_leader,

            ALARM => alarm,
            DEFRAGMENT => defragment,
            HASH => hash,
            HASH_KV => hash_kv,
            DOWNGRADE => downgrade,

            AUTH_ENABLE => auth_enable,
            AUTH_DISABLE => auth_disable,
            AUTH_STATUS => auth_status,
            AUTHENTICATE => authenticate,
            USER_ADD => user_add,
            USER_GET => user_get,
            USER_LIST => user_list,
            USER_DELETE => user_delete,
            USER_CHANGE_PASSWORD => user_change_password,
            USER_GRANT_ROLE => user_grant_role,
            USER_REVOKE_ROLE => user_revoke_role,
            ROLE_ADD => role_add,
            ROLE_GET => role_get,
            ROLE_LIST => role_list,
            ROLE_DELETE => role_delete,
            ROLE_GRANT_PERMISSION => role_grant_permission,
            ROLE_REVOKE_PERMISSION => role_revoke_permission,

            LOCK => lock,
            UNLOCK => unlock,
            CAMPAIGN => campaign,
            PROCLAIM => proclaim,
            LEADER => leader,
            RESIGN => resign,
        );
    }

    fn add_streaming_methods(&mut self) {
        self.add_stream(&methods::WATCH, CallKind::BidiStream, ServedBy::Voters, |session, requests| {
            let responses = session.watch_encoded(requests);
            responses.map_ok(|next| StreamMessage { parts: next.response.encode(), pending: next.pending })
        });
        self.add_stream(&methods::LEASE_KEEP_ALIVE, CallKind::BidiStream, ServedBy::Voters, |session, requests| {
            session.lease_keep_alive(requests).map_ok(StreamMessage::uncounted)
        });
        self.add_server_stream(&methods::RANGE_STREAM, ServedBy::AllMembers, Session::range_stream);
        self.add_server_stream(&methods::SNAPSHOT, ServedBy::AllMembers, Session::snapshot);
        self.add_server_stream(&methods::OBSERVE, ServedBy::Voters, Session::observe);
    }

    /// `serve` may give its response bare, or with the memory that it reserved before building it.
    fn add_unary<Req: Request, Resp: Response, Served, Serving>(
        &mut self,
        method: &Method<Req, Resp>,
        served_by: ServedBy,
        serve: fn(Session, Req) -> Serving,
    ) where
        Serving: Future<Output = Result<Served, Error>> + Send + 'static,
        Served: Into<Reserved<Resp>> + Send,
    {
        let handler = move |session: Session, request| -> BoxFuture<'static, _> {
            Box::pin(async move {
                session.admit(served_by).await?;
                let recipient = session.remote_recipient();
                let response = serve(session, decode(request)?).await?;
                recipient.encode::<Resp>(response.into()).await
            })
        };
        self.add_method(method, CallKind::Unary, Handler::Unary(Box::new(handler)));
    }

    /// Adds a method whose handler takes a stream of requests, and encodes its responses by itself.
    fn add_stream<Req: Request, Resp: Response, Responses>(
        &mut self,
        method: &Method<Req, Resp>,
        kind: CallKind,
        served_by: ServedBy,
        serve: impl Fn(Session, BoxStream<'static, Result<Req, Error>>) -> Responses + Send + Sync + 'static,
    ) where
        Responses: Stream<Item = Result<StreamMessage, Error>> + Send + 'static,
    {
        let handler = move |session: Session, requests: Requests| {
            let requests = requests.map(|request| decode(request?)).boxed();
            let responses = serve(session.clone(), requests).boxed();
            session.supervise(served_by, responses)
        };
        self.add_method(method, kind, Handler::Streaming(Box::new(handler)));
    }

    /// Adds a method with one request and a stream of responses.
    fn add_server_stream<Req: Request, Resp: Response, Serving>(
        &mut self,
        method: &Method<Req, Resp>,
        served_by: ServedBy,
        serve: fn(Session, Req) -> Serving,
    ) where
        Serving: Future<Output = Result<BoxStream<'static, Result<Resp, Error>>, Error>> + Send + 'static,
    {
        self.add_stream(method, CallKind::ServerStream, served_by, move |session, requests| {
            let recipient = session.remote_recipient();
            let responses = requests.take(1).and_then(move |request| serve(session.clone(), request)).try_flatten();
            responses.and_then(move |response| recipient.clone().encode_stream_message(response))
        });
    }

    /// Adds a route for gRPC and for the gateway.
    fn add_method<Req: Request, Resp: Response>(
        &mut self,
        method: &Method<Req, Resp>,
        kind: CallKind,
        handler: Handler,
    ) {
        let route = self.add_route(method.path, kind, handler);
        route.from_json = from_json::<Req>;
        route.to_json = to_json::<Resp>;
        let index = route.index;
        for path in method.gateway {
            self.by_gateway_path.insert(path, index);
        }
    }

    /// Adds a route for gRPC alone.
    fn add_route(&mut self, path: &'static str, kind: CallKind, handler: Handler) -> &mut Route {
        let index = self.all.len();
        self.by_grpc_path.insert(path, index);
        let from_json = |_| Err(Error::NotCapable);
        let to_json = |_| Err(Error::NotCapable);
        self.all.push(Route { index, path, kind, handler, from_json, to_json });
        &mut self.all[index]
    }
}

/// A message that can be read from protobuf and from JSON.
trait Request: Message + Default + DeserializeOwned + 'static {}
impl<M: Message + Default + DeserializeOwned + 'static> Request for M {}

/// A message that can be written as protobuf and as JSON.
trait Response: Message + Default + Serialize + 'static {}
impl<M: Message + Default + Serialize + 'static> Response for M {}

pub(super) fn decode<M: Message + Default>(bytes: Bytes) -> Result<M, Error> {
    M::decode(bytes).map_err(|error| Error::Other(Code::Internal, error.to_string()))
}

fn from_json<M: Request>(json: serde_json::Value) -> Result<Bytes, Error> {
    let message: M =
        serde_json::from_value(json).map_err(|error| Error::Other(Code::InvalidArgument, error.to_string()))?;
    Ok(message.encode_to_vec().into())
}

fn to_json<M: Response>(bytes: Bytes) -> Result<Vec<u8>, Error> {
    serde_json::to_vec(&decode::<M>(bytes)?).map_err(|error| Error::Other(Code::Internal, error.to_string()))
}
