//! One short text, as a label selector, a field selector, a quantity and a time.

use keelson_model::Quantity;
use keelson_model::selector::{LabelSelector, parse_fields};
use keelson_model::time::Time;

pub fn seeds() -> Vec<Vec<u8>> {
    let selectors = ["a=b,c!=d,e==", "a.example/b in (c, d,), !e, f", "a notin (),b>1,c<2", r"spec.a=b\,c\=\\,d!=e"];
    let values = ["1.5Gi", "-100m", "+12e-3", "9223372036854775807", "8Ei", ".5n", "2020-02-29T23:59:59.123456+01:30"];
    selectors.into_iter().chain(values).map(Into::into).collect()
}

pub fn run(input: &[u8]) -> bool {
    let Ok(text) = str::from_utf8(input) else { return false };
    let labels = LabelSelector::parse(text).map(|selector| {
        _ = (selector.requirements(), selector.matches(|_| None), selector.matches(|_| Some("1")));
    });
    let quantity = Quantity::parse(text).inspect(|&quantity| {
        let canonical = quantity.to_string();
        let again = Quantity::parse(&canonical).expect("a quantity's own spelling can be read");
        assert_eq!(again.to_string(), canonical);
        assert!(again == quantity && -(-quantity) == quantity, "{canonical}");
        _ = (quantity.units(), quantity.thousandths(), quantity.approximate(), quantity.is_whole());
        for derived in [quantity + quantity, quantity - 1.into(), quantity.times(-7), quantity.rounded_to_thousandths()]
        {
            _ = (derived.to_string(), derived.cmp(&quantity));
        }
    });
    let time = Time::parse(text).inspect(|time| {
        let again = Time::parse(&time.micro_text()).expect("a time's own spelling can be read");
        assert_eq!(again.text(), time.text());
    });
    labels.is_ok() | parse_fields(text).is_ok() | quantity.is_some() | time.is_some()
}
