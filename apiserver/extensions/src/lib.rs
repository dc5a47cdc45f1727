//! What extends the API beyond its built-in kinds, and what describes it to clients.
//!
//! - [`crd`]: custom resource definitions, and the kinds that they define.
//! - [`api_services`]: the APIService objects of the groups that this server serves.
//! - [`openapi`]: the OpenAPI documents of all kinds, built-in and custom.

pub mod api_services;
pub mod crd;
pub mod openapi;
