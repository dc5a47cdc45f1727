//! The errors of the etcd v3 API. Clients recognise them by their exact text.

use std::fmt;

use tonic::{Code, Status};

/// Defines [`Error`] from a table of `Variant = gRPC code, "text";`, so that each error's facts stand on one line.
macro_rules! errors {
    ($($name:ident = $code:ident, $text:literal;)*) => {
        /// What a call can fail with.
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum Error {
            $(#[doc = $text] $name,)*
            /// A failure that etcd has no fixed text for, with its gRPC code and its whole message.
            Other(Code, String),
        }

        impl Error {
            /// The gRPC status code that the error is sent with.
            pub fn code(&self) -> Code {
                match self {
                    $(Self::$name => Code::$code,)*
                    Self::Other(code, _) => *code,
                }
            }

            /// The text that the error is sent with, including etcd's prefix.
            pub fn message(&self) -> &str {
                match self {
                    $(Self::$name => concat!("etcdserver: ", $text),)*
                    Self::Other(_, message) => message,
                }
            }
        }

        impl From<Status> for Error {
            fn from(status: Status) -> Self {
                match status.message().strip_prefix("etcdserver: ") {
                    $(Some($text) => Self::$name,)*
                    _ => Self::Other(status.code(), status.message().to_owned()),
                }
            }
        }
    };
}

errors! {
    EmptyKey = InvalidArgument, "key is not provided";
    KeyNotFound = InvalidArgument, "key not found";
    ValueProvided = InvalidArgument, "value is provided";
    LeaseProvided = InvalidArgument, "lease is provided";
    TooManyOps = InvalidArgument, "too many operations in txn request";
    DuplicateKey = InvalidArgument, "duplicate key given in txn request";
    Compacted = OutOfRange, "mvcc: required revision has been compacted";
    FutureRevision = OutOfRange, "mvcc: required revision is a future revision";
    NoSpace = ResourceExhausted, "mvcc: database space exceeded";
    RequestTooLarge = InvalidArgument, "request is too large";
    TooManyRequests = ResourceExhausted, "too many requests";
    LeaseNotFound = NotFound, "requested lease not found";
    LeaseExists = FailedPrecondition, "lease already exists";
    LeaseTtlTooLarge = OutOfRange, "too large lease TTL";
    WatchCanceled = Cancelled, "watch canceled";
    MemberExists = FailedPrecondition, "member ID already exist";
    PeerUrlExists = FailedPrecondition, "Peer URLs already exists";
    NotEnoughStarted = FailedPrecondition, "re-configuration failed due to not enough started members";
    BadMemberUrls = InvalidArgument, "given member URLs are invalid";
    MemberNotFound = NotFound, "member not found";
    NotLearner = FailedPrecondition, "can only promote a learner member";
    LearnerNotReady = FailedPrecondition, "can only promote a learner member which is in sync with leader";
    TooManyLearners = FailedPrecondition, "too many learner members in cluster";
    NotForLearner = Unavailable, "rpc not supported for learner";
    Unhealthy = Unavailable, "unhealthy cluster";
    NotLeader = FailedPrecondition, "not leader";
    BadTransferee = FailedPrecondition, "bad leader transferee";
    NoLeader = Unavailable, "no leader";
    LeaderChanged = Unavailable, "leader changed";
    NotCapable = Unavailable, "not capable";
    Stopped = Unavailable, "server stopped";
    Timeout = Unavailable, "request timed out";
    TimeoutLeaderFailed = Unavailable, "request timed out, possibly due to previous leader failure";
    TimeoutConnectionLost = Unavailable, "request timed out, possibly due to connection lost";
    TimeoutApplying = Unavailable, "request timed out, waiting for the applied index took too long";
    Corrupt = DataLoss, "corrupt cluster";
    RootUserMissing = FailedPrecondition, "root user does not exist";
    RootRoleMissing = FailedPrecondition, "root user does not have root role";
    AuthNotEnabled = FailedPrecondition, "authentication is not enabled";
    AuthFailed = InvalidArgument, "authentication failed, invalid user ID or password";
    UserEmpty = InvalidArgument, "user name is empty";
    InvalidToken = Unauthenticated, "invalid auth token";
    AuthOldRevision = InvalidArgument, "revision of auth store is old";
    PermissionDenied = PermissionDenied, "permission denied";
    UserExists = FailedPrecondition, "user name already exists";
    UserNotFound = FailedPrecondition, "user name not found";
    RoleExists = FailedPrecondition, "role name already exists";
    RoleNotFound = FailedPrecondition, "role name not found";
    RoleEmpty = InvalidArgument, "role name is empty";
    RoleNotGranted = FailedPrecondition, "role is not granted to the user";
    PermissionNotGranted = FailedPrecondition, "permission is not granted to the role";
    PermissionNotGiven = InvalidArgument, "permission not given";
    InvalidAuthManagement = InvalidArgument, "invalid auth management";
}

impl Error {
    /// The same text under another code, for the cases in which etcd's releases or services differ.
    #[must_use]
    pub fn with_code(self, code: Code) -> Self {
        if code == self.code() {
            self
        } else {
            Self::Other(code, self.message().to_owned())
        }
    }
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        Self::new(error.code(), error.message())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.message())
    }
}

impl std::error::Error for Error {}
