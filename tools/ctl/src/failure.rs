//! Why a verb failed, and the exit code that tells a script. The codes are etcdctl's.

use std::fmt::Display;

use keelson_api::{Code, Error};

pub type Result<T = (), E = Failure> = std::result::Result<T, E>;

/// A request failed, or a verb or a flag is unknown.
pub const FAILED: u8 = 1;
/// Logging in failed, or a lease could not be read or renewed.
pub const BAD_CONNECTION: u8 = 2;
/// Standard input does not hold what `txn` or `watch -i` expects.
pub const BAD_INPUT: u8 = 3;
/// A flag has a value that keelctl does not support, such as an output format.
pub const UNSUPPORTED: u8 = 4;
/// Long work ended early: the server cancelled a watch, or work on a snapshot was cut short.
pub const INTERRUPTED: u8 = 5;
/// Arguments are missing, malformed or in conflict.
pub const BAD_ARGUMENTS: u8 = 128;
/// What a shell reports for a program that SIGPIPE ended.
pub const BROKEN_PIPE: u8 = 141;

/// What keelctl prints, and how it exits, when a verb fails.
#[derive(Debug, PartialEq)]
pub struct Failure {
    /// One of the constants above, or the exit code of a command that keelctl ran for the user.
    pub code: u8,
    /// Empty if the verb has already printed what went wrong.
    pub message: String,
    /// Whether the cause is that no member answered.
    pub unreachable: bool,
}

impl Failure {
    pub fn new(code: u8, message: impl Display) -> Self {
        Self { code, message: message.to_string(), unreachable: false }
    }

    /// Whether the failure is this error of the store's, with no context added.
    pub fn is_from(&self, error: &Error) -> bool {
        self.message == error.message()
    }

    pub fn with_code(self, code: u8) -> Self {
        Self { code, ..self }
    }

    /// Rewords the message as `step (message)`.
    pub fn context(self, step: impl Display) -> Self {
        Self::new(self.code, format!("{step} ({})", self.message))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let unreachable = matches!(error, Error::Other(Code::Unavailable, _));
        Self { unreachable, ..Self::new(FAILED, error) }
    }
}

impl From<keelson_backup::Error> for Failure {
    fn from(error: keelson_backup::Error) -> Self {
        let code = match error {
            keelson_backup::Error::Stopped => INTERRUPTED,
            _ => FAILED,
        };
        Self::new(code, error)
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::new(FAILED, error)
    }
}

pub fn fail<T>(code: u8, message: impl Display) -> Result<T> {
    Err(Failure::new(code, message))
}
