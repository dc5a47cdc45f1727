//! Why a verb failed, and the exit code that tells a script. The codes are etcdctl's.

use std::fmt::Display;

use keelson_api::{Code, Error};

pub type Result<T = ()> = std::result::Result<T, Failure>;

pub const FAILED: u8 = 1;
pub const BAD_CONNECTION: u8 = 2;
pub const BAD_INPUT: u8 = 3;
pub const UNSUPPORTED: u8 = 4;
pub const INTERRUPTED: u8 = 5;
pub const BAD_ARGUMENTS: u8 = 128;
/// What a shell reports for a program that SIGPIPE ended.
pub const BROKEN_PIPE: u8 = 141;

#[derive(Debug, PartialEq)]
pub struct Failure {
    pub code: u8,
    /// Empty if there is nothing more to say.
    pub message: String,
    /// No member answered.
    pub unreachable: bool,
}

impl Failure {
    pub fn new(code: u8, message: impl Display) -> Self {
        Self { code, message: message.to_string(), unreachable: false }
    }

    pub fn is(&self, error: &Error) -> bool {
        self.message == error.message()
    }

    pub fn with_code(self, code: u8) -> Self {
        Self { code, ..self }
    }

    /// Words the failure as `what (cause)`.
    pub fn context(self, what: impl Display) -> Self {
        Self::new(self.code, format!("{what} ({})", self.message))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self {
            unreachable: matches!(error, Error::Other(Code::Unavailable, _)),
            ..Self::new(FAILED, error)
        }
    }
}

impl From<keelson_backup::Error> for Failure {
    fn from(error: keelson_backup::Error) -> Self {
        Self::new(
            if matches!(error, keelson_backup::Error::Stopped) {
                INTERRUPTED
            } else {
                FAILED
            },
            error,
        )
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
