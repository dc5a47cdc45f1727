//! The questions that an expression asks of the server's authorizer.

/// What `authorizer.group('apps').resource('deployments').check('get')` and its like ask. Unset parts are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct AccessCheck {
    /// The namespace and name of the service account to ask about, in place of the request's user.
    pub service_account: Option<(String, String)>,
    pub verb: String,
    /// Set only when the question is about a URL path and no resource.
    pub path: Option<String>,
    pub group: String,
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
    pub field_selector: String,
    pub label_selector: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Decision {
    pub allowed: bool,
    pub reason: String,
    pub error: Option<String>,
}

/// Answers `None` if it does not know yet, which ends the evaluation with [`crate::EvaluationError::Undecided`].
pub type Authorize<'a> = &'a dyn Fn(&AccessCheck) -> Option<Decision>;
