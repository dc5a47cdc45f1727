//! Routes a POST whose body is not stored to what answers it.

use keelson_auth::{authn, authz};
use keelson_registry::Action;
use keelson_resources::pods;

/// The actions that need the server's state. Each is a field, so a server cannot be built without one.
pub struct Actions {
    /// Token reviews and token requests.
    pub authentication: authn::Actions,
    /// Access reviews.
    pub authorization: authz::Actions,
}

impl Actions {
    /// `resource` is the name in discovery. `None` if a POST to it is not an action.
    pub fn route(&self, resource: &str) -> Option<&dyn Action> {
        Some(match resource {
            "bindings" | "pods/binding" => &pods::Bind,
            "pods/eviction" => &pods::Evict,
            "serviceaccounts/token" => &*self.authentication.token_request,
            "tokenreviews" => &*self.authentication.token_review,
            "selfsubjectreviews" => &*self.authentication.self_subject_review,
            "subjectaccessreviews" | "localsubjectaccessreviews" | "selfsubjectaccessreviews" => {
                &*self.authorization.access_review
            }
            "selfsubjectrulesreviews" => &*self.authorization.rules_review,
            _ => return None,
        })
    }
}
