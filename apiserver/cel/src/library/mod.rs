//! Every operator and function: its signature, its price and its code, side by side.
//!
//! A signature reads `name(int, string) bool`, or `string:name(int) bool` for a method. `A` and `B` stand for any type.
//! A last clause such as `for int uint` repeats the signature with each of those types in place of `T`.

mod authorizer;
mod conversions;
mod format;
mod lists;
mod messages;
mod named;
mod network;
mod operators;
mod optionals;
mod pattern;
mod strings;
mod time;
mod units;
mod url;

use std::collections::HashMap;
use std::sync::LazyLock;

pub use conversions::plain_text;
pub use format::check_format;
pub use lists::sorted;
pub use messages::Message;
pub use named::{NamedFormat, has_format};
pub use pattern::Pattern;
pub use time::{Instant, duration_text, lenient_duration};
pub use url::Url;

use crate::check::{Kind, Ty};
use crate::cost::{Meter, Price};
use crate::run::{Outcome, Val};

pub const MAX_ARGUMENTS: usize = 4;

/// Gets as many arguments as its signature has, but they may be of any type if the checker knew them only as `dyn`.
type Code = for<'a> fn(&Meter, &[Val<'a>]) -> Outcome<'a>;

#[derive(Debug)]
pub struct Overload {
    pub method: bool,
    /// A method's target is the first.
    pub takes: Vec<Ty>,
    pub gives: Ty,
    pub price: Price,
    pub run: Code,
}

impl Overload {
    pub fn accepts(&self, values: &[Val]) -> bool {
        self.takes.iter().zip(values).all(|(ty, value)| is_a(value, ty))
    }
}

/// A list is judged by its first item.
fn is_a(value: &Val, ty: &Ty) -> bool {
    let first = || value.list().ok()?.get(0)?.ok();
    ty.kind().is_none_or(|kind| kind == value.kind())
        && ty.parts().first().is_none_or(|items| first().is_none_or(|first| is_a(&first, items)))
}

pub fn overloads(name: &str) -> Option<&'static [Overload]> {
    static ALL: LazyLock<Table> = LazyLock::new(|| {
        let mut table = Table::default();
        let language =
            [operators::add, conversions::add, optionals::add, time::add, strings::add, format::add, lists::add];
        let kubernetes = [pattern::add, url::add, network::add, units::add, named::add, authorizer::add];
        language.iter().chain(&kubernetes).for_each(|add| add(&mut table));
        table
    });
    ALL.0.get(name).map(Vec::as_slice)
}

#[derive(Default)]
struct Table(HashMap<String, Vec<Overload>>);

impl Table {
    fn add(&mut self, signature: &str, run: Code) {
        self.priced(Price::One, signature, run);
    }

    fn priced(&mut self, price: Price, signature: &str, run: Code) {
        let (signature, choices) = signature.split_once(" for ").unwrap_or((signature, ""));
        let (head, rest) = signature.split_once('(').expect("a signature has brackets");
        let (target, name) = head.split_once(':').unwrap_or(("", head));
        for choice in choices.split(' ') {
            let words =
                [target, rest].into_iter().flat_map(|part| part.split(|each: char| !each.is_ascii_alphabetic()));
            let mut words = words.filter(|word| !word.is_empty()).map(|word| if word == "T" { choice } else { word });
            let mut takes: Vec<Ty> = std::iter::from_fn(|| next_type(&mut words)).collect();
            let gives = takes.pop().expect("a signature has a result");
            assert!(takes.len() <= MAX_ARGUMENTS, "{signature}");
            let overload = Overload { method: !target.is_empty(), takes, gives, price, run };
            self.0.entry(name.to_owned()).or_default().push(overload);
        }
    }
}

fn next_type<'s>(words: &mut impl Iterator<Item = &'s str>) -> Option<Ty> {
    Some(match words.next()? {
        "dyn" => Ty::Dyn,
        "A" => Ty::Unknown(0),
        "B" => Ty::Unknown(1),
        word => match Kind::in_signature(word).expect("a signature names known types") {
            kind @ (Kind::List | Kind::Optional) => kind.of([next_type(words)?]),
            Kind::Map => Kind::Map.of([next_type(words)?, next_type(words)?]),
            kind => Ty::Plain(kind),
        },
    })
}
