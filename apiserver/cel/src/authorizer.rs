//! The checks that an expression asks of the server's authorizer.
//!
//! Evaluation is synchronous, while an authorizer may have to call a webhook. So an evaluation that meets a check whose
//! decision is not known yet ends with [`Undecided`](crate::EvaluationError::Undecided), and the caller tries again.

/// What an expression such as `authorizer.group('apps').resource('deployments').check('get')` asks.
///
/// A part that the expression does not set is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct AccessCheck {
    /// The namespace and the name of a service account to ask about, in place of the request's user.
    pub service_account: Option<(String, String)>,
    /// The argument of `check`: an API verb for a resource, or an HTTP method for a path.
    pub verb: String,
    /// Set only if the check is about a URL path instead of a resource.
    pub path: Option<String>,
    /// The API group, which is empty for the core group.
    pub group: String,
    /// The resource's plural, such as `pods`.
    pub resource: String,
    /// The subresource alone, such as `status`.
    pub subresource: String,
    /// The namespace, or empty for the cluster scope.
    pub namespace: String,
    /// The object's name, or empty for the whole collection.
    pub name: String,
    /// A field selector as a query has it. It is known to parse by the time that the authorizer sees it.
    pub field_selector: String,
    /// A label selector as a query has it. It is known to parse by the time that the authorizer sees it.
    pub label_selector: String,
}

/// The authorizer's answer to an [`AccessCheck`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Decision {
    /// What `allowed()` returns.
    pub allowed: bool,
    /// What `reason()` returns. It may be empty.
    pub reason: String,
    /// Set if the check could not be carried out. `errored()` and `error()` read it.
    pub error: Option<String>,
}

/// Looks up the decision on a check, or returns `None` if it is not known yet.
pub type Authorize<'a> = &'a dyn Fn(&AccessCheck) -> Option<Decision>;
