//! A stored value that gives no object.

use keelson_api::mvcc::KeyValue;
use keelson_model::status::Status;

/// A value that could not be made into an object. It is kept so that it can be tried again, when its encryption key is
/// configured or its conversion webhook is back.
#[derive(Clone, Debug)]
pub(crate) struct Unreadable {
    pub stored: KeyValue,
    pub cause: Cause,
}

/// The step that failed, with its message.
#[derive(Clone, Debug)]
pub(crate) enum Cause {
    /// The value is damaged, or no configured key decrypts it.
    Decoding(String),
    /// The conversion webhook failed, or gave no valid object.
    Conversion(String),
}

impl Unreadable {
    /// Copies the value, which may be a slice that would keep a far larger answer of the store alive.
    pub fn new(stored: &KeyValue, cause: Cause) -> Self {
        let stored = KeyValue { key: stored.key.to_vec().into(), value: stored.value.to_vec().into(), ..*stored };
        Self { stored, cause }
    }

    /// The error for a client. It names the key in the store, and quotes nothing of the value.
    pub fn status(&self) -> Status {
        let key = String::from_utf8_lossy(&self.stored.key);
        Status::internal(match &self.cause {
            Cause::Decoding(reason) => format!("the value stored at {key:?} cannot be decoded: {reason}"),
            Cause::Conversion(reason) => format!("the value stored at {key:?} cannot be converted: {reason}"),
        })
    }
}
