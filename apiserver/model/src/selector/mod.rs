//! Label and field selectors, as they are written in a URL.

mod fields;
mod labels;

pub use fields::{FieldTerm, parse_fields};
pub use labels::LabelSelector;
