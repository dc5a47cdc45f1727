//! A stored value that gives no object. It is kept, so that it can be tried again when a key or a webhook is back.

use keelson_api::mvcc::KeyValue;
use keelson_model::DecodeError;
use keelson_model::status::Status;

#[derive(Clone, Debug)]
pub(crate) struct Unreadable {
    pub stored: KeyValue,
    pub cause: Cause,
}

#[derive(Clone, Debug)]
pub(crate) enum Cause {
    /// It is damaged, or no configured key decrypts it.
    Decoding(String),
    /// The conversion webhook failed, or gave no valid object.
    Conversion(String),
}

impl Unreadable {
    /// Copies the value, which may be a slice of a far larger answer.
    pub fn new(stored: &KeyValue, cause: Cause) -> Self {
        let stored = KeyValue { key: stored.key.to_vec().into(), value: stored.value.to_vec().into(), ..*stored };
        Self { stored, cause }
    }

    /// Names the key in the store, and quotes nothing of the value.
    pub fn status(&self) -> Status {
        let key = String::from_utf8_lossy(&self.stored.key);
        Status::internal(match &self.cause {
            Cause::Decoding(why) => format!("the value stored at {key:?} cannot be decoded: {why}"),
            Cause::Conversion(why) => format!("the value stored at {key:?} cannot be converted: {why}"),
        })
    }
}

impl From<DecodeError> for Cause {
    fn from(DecodeError(why): DecodeError) -> Self {
        Self::Decoding(why)
    }
}
