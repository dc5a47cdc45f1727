//! Failed calls to the store, and what the API's clients are told of them.

use http::StatusCode;
use keelson_api::{Code, Error};
use keelson_model::status::Status;
use serde_json::json;

/// A call to the store that failed, with etcd's error.
#[derive(Clone, Debug, thiserror::Error)]
#[error(transparent)]
pub struct StoreError(pub Error);

impl StoreError {
    /// Whether the store, or gRPC on the way to it, refused a request for its size.
    pub fn is_too_large(&self) -> bool {
        match &self.0 {
            Error::Other(Code::ResourceExhausted, message) => message.contains("larger than max"),
            error => *error == Error::RequestTooLarge,
        }
    }

    /// For a failure that etcd has no error of its own for, such as an answer that breaks the protocol.
    pub(crate) fn internal(cause: impl ToString) -> Self {
        Self(Error::Other(Code::Internal, cause.to_string()))
    }
}

impl From<StoreError> for Status {
    fn from(StoreError(error): StoreError) -> Self {
        match error {
            Error::Compacted => Self::new(StatusCode::GONE, "The resourceVersion for the provided list is too old."),
            Error::RequestTooLarge => Self::new(StatusCode::PAYLOAD_TOO_LARGE, error),
            Error::TooManyRequests => Self {
                details: json!({"retryAfterSeconds": 1}),
                ..Self::new(StatusCode::TOO_MANY_REQUESTS, error)
            },
            _ if error.code() == Code::DeadlineExceeded => Self::new(StatusCode::GATEWAY_TIMEOUT, error),
            _ if error.code() == Code::Unavailable => {
                Self::internal(format!("the store has no quorum or cannot be reached: {error}"))
            }
            _ => Self::internal(error),
        }
    }
}
