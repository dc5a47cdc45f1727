//! Services, and the other kinds that describe the network.

mod addresses;

use std::sync::Arc;

pub use addresses::*;

use crate::Strategy;

pub(crate) fn strategy(_api_version: &str, _plural: &str) -> Option<Arc<dyn Strategy>> {
    None
}
