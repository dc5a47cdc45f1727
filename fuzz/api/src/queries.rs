//! The input is one short text, which is read as a label selector, a field selector, a quantity and a time.

use keelson_model::Quantity;
use keelson_model::selector::{LabelSelector, parse_fields};
use keelson_model::time::Time;

/// The inputs that a campaign starts from.
pub fn seeds() -> Vec<Vec<u8>> {
    let selectors = ["a=b,c!=d,e==", "a.example/b in (c, d,), !e, f", "a notin (),b>1,c<2", r"spec.a=b\,c\=\\,d!=e"];
    let values = ["1.5Gi", "-100m", "+12e-3", "9223372036854775807", "8Ei", ".5n", "2020-02-29T23:59:59.123456+01:30"];
    selectors.into_iter().chain(values).map(Into::into).collect()
}

/// Runs one input, and returns whether it was accepted.
pub fn run(input: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(input) else { return false };
    let accepted = [try_label_selector(text), parse_fields(text).is_ok(), try_quantity(text), try_time(text)];
    accepted.contains(&true)
}

fn try_label_selector(text: &str) -> bool {
    let Ok(selector) = LabelSelector::parse(text) else { return false };
    selector.requirements();
    selector.matches(|_| None);
    selector.matches(|_| Some("1"));
    true
}

/// A quantity must survive a round trip through its own spelling, and no arithmetic on it may panic.
fn try_quantity(text: &str) -> bool {
    let Some(quantity) = Quantity::parse(text) else { return false };
    let canonical = quantity.to_string();
    let reparsed = Quantity::parse(&canonical).expect("a quantity's own spelling can be read");
    assert_eq!(reparsed.to_string(), canonical);
    assert_eq!(reparsed, quantity, "{canonical}");
    assert_eq!(-(-quantity), quantity, "{canonical}");

    quantity.units();
    quantity.thousandths();
    quantity.approximate();
    quantity.is_whole();
    for derived in [quantity + quantity, quantity - 1.into(), quantity.times(-7), quantity.rounded_to_thousandths()] {
        _ = derived.to_string();
        _ = derived.cmp(&quantity);
    }
    true
}

fn try_time(text: &str) -> bool {
    let Some(time) = Time::parse(text) else { return false };
    let reparsed = Time::parse(&time.micro_text()).expect("a time's own spelling can be read");
    assert_eq!(reparsed.text(), time.text());
    true
}
