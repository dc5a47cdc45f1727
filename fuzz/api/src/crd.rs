//! The parts of `keelson-extensions` that do no I/O. The crate itself would bring in the registry and an HTTPS client.

#[path = "../../../apiserver/extensions/src/crd/custom/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the server uses the rest")]
pub mod custom;
#[path = "../../../apiserver/extensions/src/crd/definition/mod.rs"]
#[allow(dead_code, reason = "the server uses the rest")]
pub mod definition;
#[path = "../../../apiserver/extensions/src/crd/schema/mod.rs"]
pub mod schema;
