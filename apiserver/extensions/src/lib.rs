//! What extends the API: custom resources ([`crd`]), and the documents that describe every kind ([`openapi`]).

pub mod crd;
pub mod openapi;
