//! Which requests carry credentials.

/// Whether the bodies of requests for this resource hold credentials, which no log or error may quote.
pub fn is_confidential(group: &str, resource: &str, subresource: &str) -> bool {
    matches!(
        (group, resource, subresource),
        ("", "secrets", _) | ("", "serviceaccounts", "token") | ("authentication.k8s.io", "tokenreviews", _)
    )
}
