//! Arithmetic, comparison, membership and size.

use super::Table;
use super::lists::holds;
use crate::cost::{Meter, Price};
use crate::run::compare::{equal, metered_order};
use crate::run::{Outcome, Val, fail, no_overload};

pub(super) fn add(table: &mut Table) {
    table.add("!_(bool) bool", |_, a| Ok((!a[0].bool()?).into()));
    table.add("-_(int) int", |_, a| whole(a[0].int()?.checked_neg()));
    table.add("-_(double) double", |_, a| Ok((-a[0].double()?).into()));
    table.add("_+_(T, T) T for int uint double duration", |_, a| sum(&a[0], &a[1]));
    table.add("_-_(T, T) T for int uint double duration", |_, a| {
        arithmetic(&a[0], &a[1], i128::checked_sub, |x, y| x - y)
    });
    table.add("_*_(T, T) T for int uint double", |_, a| arithmetic(&a[0], &a[1], i128::checked_mul, |x, y| x * y));
    table.add("_/_(T, T) T for int uint double", |_, a| match a[1] {
        Val::Int(0) | Val::Uint(0) => Err(fail("division by zero")),
        _ => arithmetic(&a[0], &a[1], i128::checked_div, |x, y| x / y),
    });
    table.add("_%_(T, T) T for int uint", |_, a| match a {
        [_, Val::Int(0) | Val::Uint(0)] => Err(fail("modulus by zero")),
        [Val::Int(i64::MIN), Val::Int(-1)] => whole(None),
        _ => arithmetic(&a[0], &a[1], i128::checked_rem, |x, y| x % y),
    });
    table.priced(Price::Concatenate, "_+_(string, string) string", |m, a| {
        m.text([a[0].text()?, a[1].text()?].concat())
    });
    table.priced(Price::Concatenate, "_+_(bytes, bytes) bytes", |m, a| {
        let joined = [a[0].bytes()?, a[1].bytes()?].concat();
        m.work(joined.len()).map(|()| Val::Bytes(joined.into()))
    });
    table.priced(Price::Append, "_+_(list<A>, list<A>) list<A>", |m, a| a[0].list()?.plus(a[1].list()?, m));

    table.priced(Price::Equal, "_==_(A, A) bool", |m, a| Ok(equal(&a[0], &a[1], m)?.into()));
    table.priced(Price::Equal, "_!=_(A, A) bool", |m, a| Ok((!equal(&a[0], &a[1], m)?).into()));
    comparison(table, "<", |m, a| Ok(metered_order(&a[0], &a[1], m)?.is_lt().into()));
    comparison(table, "<=", |m, a| Ok(metered_order(&a[0], &a[1], m)?.is_le().into()));
    comparison(table, ">", |m, a| Ok(metered_order(&a[0], &a[1], m)?.is_gt().into()));
    comparison(table, ">=", |m, a| Ok(metered_order(&a[0], &a[1], m)?.is_ge().into()));

    table.priced(Price::Member, "@in(A, list<A>) bool", |m, a| Ok(holds(a[1].list()?, &a[0], m)?.into()));
    table.add("@in(A, map<A, B>) bool", |m, a| {
        m.read(a[0].length()).and(Ok(a[1].map()?.get(&a[0]).is_some().into()))
    });
    for sized in ["string", "bytes", "list<A>", "map<A, B>"] {
        table.add(&format!("size({sized}) int"), size);
        table.add(&format!("{sized}:size() int"), size);
    }
}

fn comparison(table: &mut Table, sign: &str, run: super::Code) {
    for number in ["int", "uint", "double"] {
        table.add(&format!("_{sign}_({number}, T) bool for int uint double"), run);
    }
    table.add(&format!("_{sign}_(T, T) bool for bool duration timestamp"), run);
    table.priced(Price::Order, &format!("_{sign}_(T, T) bool for string bytes"), run);
}

fn size<'a>(meter: &Meter, arguments: &[Val<'a>]) -> Outcome<'a> {
    match arguments[0] {
        Val::String(_) | Val::Bytes(_) | Val::List(_) | Val::Map(_) => Ok(Val::Int(meter.size(&arguments[0])? as i64)),
        _ => Err(no_overload()),
    }
}

pub fn whole(number: Option<i64>) -> Outcome<'static> {
    number.map(Val::Int).ok_or_else(|| fail("integer overflow"))
}

pub fn sum(left: &Val, right: &Val) -> Outcome<'static> {
    arithmetic(left, right, i128::checked_add, |x, y| x + y)
}

fn arithmetic(
    left: &Val,
    right: &Val,
    exact: fn(i128, i128) -> Option<i128>,
    real: fn(f64, f64) -> f64,
) -> Outcome<'static> {
    let signed = |left: i64, right: i64| exact(left.into(), right.into()).and_then(|result| result.try_into().ok());
    match (left, right) {
        (Val::Int(left), Val::Int(right)) => whole(signed(*left, *right)),
        (Val::Duration(left), Val::Duration(right)) => Ok(Val::Duration(whole(signed(*left, *right))?.int()?)),
        (Val::Uint(left), Val::Uint(right)) => {
            let result = exact((*left).into(), (*right).into()).and_then(|result| result.try_into().ok());
            result.map(Val::Uint).ok_or_else(|| fail("unsigned integer overflow"))
        }
        (Val::Double(left), Val::Double(right)) => Ok(real(*left, *right).into()),
        _ => Err(no_overload()),
    }
}
