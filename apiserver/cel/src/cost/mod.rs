//! What expressions cost, in upstream's units: at most, before they run, and in fact, while they do.

mod estimate;
mod meter;

pub use estimate::estimate;
pub use meter::Meter;

pub const NEW_LIST: u64 = 10;
pub const NEW_MAP: u64 = 30;
pub const NEW_OBJECT: u64 = 40;
/// Set so that an expression can ask twice.
const AUTHORIZATION: u64 = 350_000;

/// How the cost of a call follows from the sizes of its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Price {
    One,
    /// `dyn()`, which keeps its argument's size.
    Same,
    /// `or` and `orValue`, whose second argument is evaluated only if needed.
    Fallback,
    Equal,
    Order,
    Concatenate,
    Append,
    Member,
    Affix,
    Contains,
    Match,
    Find,
    /// One pass over the first argument.
    Scan,
    ScanTwice,
    /// One pass, for a result of the same size.
    Copy,
    Encode,
    Decode,
    Quote,
    Replace,
    Split,
    Join,
    /// One pass over a list and its items.
    Walk,
    /// So many comparisons of each item of one list with each of another.
    Pairs(u64),
    Slice,
    Range,
    Reverse,
    Flatten,
    Distinct,
    Sort,
    HoldsIp,
    HoldsCidr,
    Validate,
    Selector,
    Authorize,
}

/// In floating point, as upstream has it: a tenth of 30 comes to 4.
fn scaled(size: u64, factor: f64) -> u64 {
    (size as f64 * factor).ceil() as u64
}

fn scan(size: u64) -> u64 {
    scaled(size, 0.1)
}

fn matching(text: u64, pattern: u64) -> u64 {
    scan(text.saturating_add(1)).saturating_mul(scaled(pattern, 0.25))
}

fn building(items: u64, factor: f64) -> u64 {
    scaled(items, factor).saturating_add(1 + NEW_LIST)
}

fn sorting(items: u64, text: bool) -> u64 {
    building(items.saturating_mul(items), if text { 2.1 } else { 2.0 })
}

fn selecting(size: u64) -> u64 {
    total([NEW_LIST, scan(size), scaled(size, 0.5).saturating_mul(NEW_LIST + NEW_OBJECT)])
}

fn total(costs: impl IntoIterator<Item = u64>) -> u64 {
    costs.into_iter().fold(0, u64::saturating_add)
}
