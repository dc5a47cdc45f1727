//! Why a webhook gave no answer. Users see these texts and tests match on them, so they follow kube-apiserver's.

use http::StatusCode;
use keelson_model::status::Status;
use keelson_net::outbound;

/// A call to a webhook that gave no answer. None of these quotes a body, which may hold a secret.
#[derive(Debug, thiserror::Error)]
pub enum WebhookError {
    /// The `url` has another scheme.
    #[error("the webhook's URL is not https")]
    NotHttps,
    /// The `caBundle` cannot be decoded.
    #[error("caBundle is not base64")]
    MalformedCaBundle,
    /// This server has no credentials for the webhook. With the reason.
    #[error("{0}")]
    Credentials(String),
    /// The client cannot be set up, or the answer's body cannot be used.
    #[error(transparent)]
    Client(outbound::Error),
    /// The webhook could not be reached.
    #[error("Post \"{url}\": {cause}")]
    Post {
        /// With the Service's DNS name, if the webhook is behind one.
        url: String,
        /// The step that failed.
        cause: PostError,
    },
    /// The webhook answered with a status other than success.
    #[error("{}", explain_status(*.0))]
    Status(StatusCode),
}

/// Why a webhook could not be reached.
#[derive(Debug, thiserror::Error)]
pub enum PostError {
    /// The Service or its endpoints cannot be read from the store. With the reason.
    #[error("{0}")]
    Lookup(String),
    /// The Service of this name does not exist.
    #[error("service {0:?} not found")]
    NoService(String),
    /// The Service has no TCP port of this number.
    #[error("no service port {port} found for service {service:?}")]
    NoPort {
        /// The Service's name.
        service: String,
        /// The port that the webhook names.
        port: i64,
    },
    /// The Service of this name is headless.
    #[error("cannot route to service {0:?}, which has no cluster IP")]
    NoClusterIp(String),
    /// The Service of this name has no ready endpoint.
    #[error("no endpoints available for service {0:?}")]
    NoEndpoints(String),
    /// Nothing listens at the webhook's address.
    #[error("dial tcp {address}: connect: connection refused")]
    Refused {
        /// The `HOST:PORT` that was dialled.
        address: String,
    },
    /// The connection could not be made for another reason, or broke.
    #[error("{0}")]
    Connection(String),
    /// The webhook's timeout passed.
    #[error("context deadline exceeded")]
    Timeout,
}

impl From<Status> for PostError {
    fn from(status: Status) -> Self {
        Self::Lookup(status.message)
    }
}

/// What Kubernetes' clients say of a status whose body they do not show.
fn explain_status(code: StatusCode) -> String {
    let text = match code.as_u16() {
        400 => "the server rejected our request for an unknown reason",
        401 => "the server has asked for the client to provide credentials",
        404 => "the server could not find the requested resource",
        405 => "the server does not allow this method on the requested resource",
        409 => "the server reported a conflict",
        422 => "the server rejected our request due to an error in our request",
        429 => "the server has received too many requests and has asked us to try again later",
        503 => "the server is currently unable to handle the request",
        504 => {
            "the server was unable to return a response in the time allotted, but may still be processing the request"
        }
        code @ 500.. => {
            return format!("an error on the server (\"status {code}\") has prevented the request from succeeding");
        }
        code => return format!("the server responded with the status code {code} but did not return more information"),
    };
    text.to_owned()
}
