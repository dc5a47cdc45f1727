//! Overloads, and the signatures that declare them.
//!
//! A function's signature reads `name(int, string) -> bool`. A method's has the receiver's type and a dot before the
//! name, as in `list<A>.indexOf(A) -> int`. A type is the short name of a [`Kind`], or `dyn`. `A` and `B` are type
//! parameters, which stand for the same type wherever they appear in one signature.

use std::collections::HashMap;

use crate::check::{Kind, Ty};
use crate::cost::{CostRule, Meter};
use crate::eval::{Outcome, Val};

/// The most arguments of any overload, counting a method's receiver.
pub const MAX_ARGUMENTS: usize = 4;

/// One signature of a function or a method, with its cost and its code.
#[derive(Debug)]
pub struct Overload {
    pub is_method: bool,
    /// The types of the arguments. A method's receiver is the first.
    pub parameters: Vec<Ty>,
    pub result: Ty,
    pub cost_rule: CostRule,
    implementation: Implementation,
}

type UnaryFn = for<'a> fn(&Meter, &Val<'a>) -> Outcome<'a>;
pub(super) type BinaryFn = for<'a> fn(&Meter, &Val<'a>, &Val<'a>) -> Outcome<'a>;
pub(super) type OptionalSecondFn = for<'a> fn(&Meter, &Val<'a>, Option<&Val<'a>>) -> Outcome<'a>;
type TernaryFn = for<'a> fn(&Meter, &Val<'a>, &Val<'a>, &Val<'a>) -> Outcome<'a>;
type QuaternaryFn = for<'a> fn(&Meter, &Val<'a>, &Val<'a>, &Val<'a>, &Val<'a>) -> Outcome<'a>;

/// The code of an overload, by its number of arguments.
#[derive(Debug)]
pub(super) enum Implementation {
    /// A function without arguments, which always gives this value.
    Nullary(Val<'static>),
    Unary(UnaryFn),
    Binary(BinaryFn),
    /// Code for two overloads, which differ in whether they have a second argument.
    UnaryOrBinary(OptionalSecondFn),
    Ternary(TernaryFn),
    Quaternary(QuaternaryFn),
    /// A method of an optional whose argument is a fallback. If the optional has a value, the evaluator calls this code
    /// with the optional alone. Otherwise it evaluates the fallback, which is the result.
    ShortCircuit(UnaryFn),
}

impl Overload {
    /// Runs the code. This does not charge the overload's cost.
    pub fn call<'a>(&self, meter: &Meter, arguments: &[Val<'a>]) -> Outcome<'a> {
        match (&self.implementation, arguments) {
            (Implementation::Nullary(value), []) => Ok(value.clone()),
            (Implementation::Unary(code) | Implementation::ShortCircuit(code), [only]) => code(meter, only),
            (Implementation::Binary(code), [first, second]) => code(meter, first, second),
            (Implementation::UnaryOrBinary(code), [first, rest @ ..]) => code(meter, first, rest.first()),
            (Implementation::Ternary(code), [first, second, third]) => code(meter, first, second, third),
            (Implementation::Quaternary(code), [first, second, third, fourth]) => {
                code(meter, first, second, third, fourth)
            }
            _ => unreachable!("the checker matches the number of arguments with the signature"),
        }
    }

    pub fn is_short_circuit(&self) -> bool {
        matches!(self.implementation, Implementation::ShortCircuit(_))
    }

    /// Whether values have the types of the parameters. This chooses among overloads at run time.
    pub fn accepts(&self, arguments: &[Val]) -> bool {
        arguments
            .iter()
            .zip(&self.parameters)
            .all(|(argument, parameter)| has_type(argument, parameter))
    }
}

/// A list is judged by its first item alone, as it is upstream.
fn has_type(value: &Val, ty: &Ty) -> bool {
    if ty.kind().is_some_and(|kind| kind != value.kind()) {
        return false;
    }
    if let (Val::List(list), Some(item_type)) = (value, ty.parameters().first())
        && let Some(Ok(first_item)) = list.get(0)
    {
        return has_type(&first_item, item_type);
    }
    true
}

impl Implementation {
    fn fits_parameter_count(&self, count: usize) -> bool {
        match self {
            Self::Nullary(_) => count == 0,
            Self::Unary(_) => count == 1,
            Self::Binary(_) | Self::ShortCircuit(_) => count == 2,
            Self::UnaryOrBinary(_) => count == 1 || count == 2,
            Self::Ternary(_) => count == 3,
            Self::Quaternary(_) => count == 4,
        }
    }
}

/// All overloads by name. Registering panics on a malformed signature, which any test of this crate would show.
#[derive(Default)]
pub(super) struct Library {
    overloads: HashMap<String, Vec<Overload>>,
}

impl Library {
    pub fn overloads(&self, name: &str) -> Option<&[Overload]> {
        self.overloads.get(name).map(Vec::as_slice)
    }

    /// Registers a function or an operator. Its name may have a namespace, as `sets.contains` has.
    pub fn function(&mut self, signature: &str, cost_rule: CostRule, implementation: Implementation) {
        self.register(None, signature, cost_rule, implementation);
    }

    /// Registers a method. Its signature begins with the type of its receiver.
    pub fn method(&mut self, signature: &str, cost_rule: CostRule, implementation: Implementation) {
        let (receiver, signature) = signature.split_once('.').expect("a method's signature has a receiver");
        self.register(Some(receiver), signature, cost_rule, implementation);
    }

    fn register(
        &mut self,
        receiver: Option<&str>,
        signature: &str,
        cost_rule: CostRule,
        implementation: Implementation,
    ) {
        let (name, rest) = signature.split_once('(').expect("a signature has parameters");
        let mut parameters = parse_types(receiver.unwrap_or_default());
        parameters.extend(parse_types(rest));
        let result = parameters.pop().expect("a signature has a result");
        assert!(implementation.fits_parameter_count(parameters.len()), "the code does not fit {signature}");

        let overload = Overload { is_method: receiver.is_some(), parameters, result, cost_rule, implementation };
        self.overloads.entry(name.to_owned()).or_default().push(overload);
    }
}

/// Reads all the types in a text. Each kind has a fixed number of parameters, so the punctuation can be ignored.
fn parse_types(text: &str) -> Vec<Ty> {
    let mut words = text.split(|character: char| !character.is_ascii_alphabetic()).filter(|word| !word.is_empty());
    std::iter::from_fn(|| parse_type(&mut words)).collect()
}

fn parse_type<'s>(words: &mut impl Iterator<Item = &'s str>) -> Option<Ty> {
    Some(match words.next()? {
        "dyn" => Ty::Dyn,
        "A" => Ty::Variable(0),
        "B" => Ty::Variable(1),
        "list" => Ty::list(parse_type(words)?),
        "map" => Ty::map(parse_type(words)?, parse_type(words)?),
        "optional" => Ty::optional(parse_type(words)?),
        name => Ty::Simple(Kind::from_short_name(name).expect("a signature names only known types")),
    })
}
