//! Checks a request against what its caller's roles allow.

use keelson_api::auth::Permission;
use keelson_api::auth::permission::Type;
use keelson_api::pb::request_op::Request;
use keelson_api::{Error, pb};
use keelson_engine::{LeaseId, Span, View};

use crate::kv::both_branches;
use crate::ranges::RangeSet;

/// What a request does with a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Gets, watches or compares it.
    Read,
    /// Puts or deletes it. This does not imply `Read`.
    Write,
}

/// The keys that all of one user's roles together allow.
#[derive(Default)]
pub(super) struct Grants {
    readable: RangeSet,
    writable: RangeSet,
}

impl Grants {
    pub fn add(&mut self, permission: &Permission) {
        let span = Span::new(&permission.key, &permission.range_end);
        match Type::try_from(permission.perm_type) {
            Ok(Type::Read) => self.readable.add(span),
            Ok(Type::Write) => self.writable.add(span),
            Ok(Type::Readwrite) => {
                self.readable.add(span);
                self.writable.add(span);
            }
            // A type that this release does not know allows nothing.
            Err(_) => {}
        }
    }

    fn covers(&self, access: Access, span: Span<'_>) -> bool {
        match access {
            Access::Read => self.readable.covers(span),
            Access::Write => self.writable.covers(span),
        }
    }
}

/// What one authenticated caller may do. It comes from [`Auth::permit`](super::Auth::permit).
#[derive(Clone, Copy)]
pub struct Permit<'a>(pub(super) Scope<'a>);

#[derive(Clone, Copy)]
pub(super) enum Scope<'a> {
    /// The caller has the root role or is trusted, or authentication is off.
    Everything,
    /// The caller is a user without the root role.
    Granted(&'a Grants),
    /// The caller's certificate names somebody who is not a user, and who therefore has no grants.
    UnknownUser,
}

impl Permit<'_> {
    /// Checks that the caller may do what only the root role allows.
    pub fn check_root(self) -> Result<(), Error> {
        match self.0 {
            Scope::Everything => Ok(()),
            Scope::Granted(_) => Err(Error::PermissionDenied),
            Scope::UnknownUser => Err(Error::UserNotFound),
        }
    }

    /// Checks that the caller has this access to every key of the span.
    pub fn check_span(self, access: Access, span: Span<'_>) -> Result<(), Error> {
        match self.0 {
            Scope::Everything => Ok(()),
            Scope::Granted(grants) if grants.covers(access, span) => Ok(()),
            _ => Err(Error::PermissionDenied),
        }
    }

    /// Checks that the caller has this access to every key on the lease. A lease has no permissions of its own.
    pub fn check_lease(self, access: Access, lease: LeaseId, view: &View) -> Result<(), Error> {
        if self.allows_everything() || lease == LeaseId::NONE {
            return Ok(());
        }
        for key in view.leased_keys(lease) {
            self.check_span(access, Span::One(key))?;
        }
        Ok(())
    }

    /// Checks every comparison, and both branches at every depth. Checking only the branch that runs would let the
    /// error reveal the result of a comparison.
    pub fn check_txn(self, txn: &pb::TxnRequest, view: &View) -> Result<(), Error> {
        if self.allows_everything() {
            return Ok(());
        }
        for compare in &txn.compare {
            self.check_span(Access::Read, Span::new(&compare.key, &compare.range_end))?;
        }
        for request in both_branches(txn) {
            match request {
                Request::RequestRange(range) => {
                    self.check_span(Access::Read, Span::new(&range.key, &range.range_end))?
                }
                Request::RequestPut(put) => self.check_put(put, view)?,
                Request::RequestDeleteRange(delete) => self.check_delete(delete)?,
                Request::RequestTxn(nested) => self.check_txn(nested, view)?,
            }
        }
        Ok(())
    }

    pub(crate) fn check_put(self, put: &pb::PutRequest, view: &View) -> Result<(), Error> {
        let span = Span::One(&put.key);
        self.check_span(Access::Write, span)?;
        if put.prev_kv {
            self.check_span(Access::Read, span)?;
        }
        self.check_lease(Access::Write, LeaseId(put.lease), view)
    }

    pub(crate) fn check_delete(self, delete: &pb::DeleteRangeRequest) -> Result<(), Error> {
        let span = Span::new(&delete.key, &delete.range_end);
        self.check_span(Access::Write, span)?;
        if delete.prev_kv {
            self.check_span(Access::Read, span)?;
        }
        Ok(())
    }

    fn allows_everything(self) -> bool {
        matches!(self.0, Scope::Everything)
    }
}
