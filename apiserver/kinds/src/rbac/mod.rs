//! Roles and their bindings.

use std::sync::Arc;

use crate::Strategy;

pub(crate) fn strategy(_api_version: &str, _plural: &str) -> Option<Arc<dyn Strategy>> {
    None
}
