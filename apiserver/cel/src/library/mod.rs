//! Every operator and function: those of CEL itself, its extensions that Kubernetes enables, and Kubernetes' libraries.
//!
//! Each module begins with a `register` function, which lists its overloads with their signatures, cost rules and
//! implementations. The implementations follow in the same order.
//!
//! An implementation gets the meter and its arguments, with a method's receiver first. Upstream's cost has already been
//! charged by then. The implementation adds work to the meter for any time or memory that this cost does not cover. Its
//! arguments may have any type if the checker knew them only as `dyn`, so it reads them with accessors that can fail.

mod authorizer;
mod conversions;
mod duration;
mod format;
mod lists;
mod named_formats;
mod network;
mod operators;
mod optionals;
mod overload;
mod pattern;
mod quantity;
mod sets;
mod strings;
mod time;
mod url;
mod version;
mod well_known;

use std::sync::LazyLock;

use overload::Library;

pub use conversions::scalar_text;
pub use duration::{format_duration, parse_duration_format};
pub use format::check_format;
pub use lists::{Keyed, sort_by_keys};
pub use named_formats::{NamedFormat, has_format};
pub use overload::{MAX_ARGUMENTS, Overload};
pub use pattern::Pattern;
pub use time::Timestamp;
pub use url::Url;
pub use well_known::WellKnownType;

/// The order of registration matters: if several overloads of a name accept a call's values, the first is used.
static LIBRARY: LazyLock<Library> = LazyLock::new(|| {
    let mut library = Library::default();

    // CEL and its extensions.
    operators::register(&mut library);
    conversions::register(&mut library);
    optionals::register(&mut library);
    time::register(&mut library);
    duration::register(&mut library);
    strings::register(&mut library);
    format::register(&mut library);
    lists::register(&mut library);
    sets::register(&mut library);

    // The libraries of Kubernetes.
    pattern::register(&mut library);
    url::register(&mut library);
    network::register(&mut library);
    quantity::register(&mut library);
    version::register(&mut library);
    named_formats::register(&mut library);
    authorizer::register(&mut library);

    library
});

/// All the overloads with this name, both functions and methods, or `None` if there is no such name.
pub fn overloads(name: &str) -> Option<&'static [Overload]> {
    LIBRARY.overloads(name)
}
