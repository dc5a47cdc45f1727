//! Building a question for the authorizer, asking it, and reading the answer.

use std::sync::Arc;

use keelson_model::names;
use keelson_model::selector::{LabelSelector, parse_fields};

use super::Table;
use crate::check::Kind;
use crate::cost::{Meter, Price};
use crate::run::{Outcome, Val, fail, no_overload};
use crate::{AccessCheck, Decision, EvaluationError};

/// The longest that a part of a question may be. Questions are copied and kept, so their size must have a bound.
const MAX_PART_BYTES: usize = 64 << 10;

pub(super) fn add(table: &mut Table) {
    table.add("authorizer:serviceAccount(string, string) authorizer", |m, a| {
        let name = a[2].text()?;
        names::dns_label(a[1].text()?).map_err(|_| fail("Invalid service account namespace"))?;
        names::dns_subdomain(name).map_err(|_| fail("Invalid service account name"))?;
        extended(m, a, [Kind::Authorizer; 2], |check, namespace| {
            check.service_account = Some((namespace, name.to_owned()))
        })
    });
    table.add("authorizer:path(string) path", |m, a| {
        not_blank(&a[1], "path")?;
        extended(m, a, [Kind::Authorizer, Kind::PathCheck], |check, path| check.path = Some(path))
    });
    table.add("authorizer:group(string) group", |m, a| {
        extended(m, a, [Kind::Authorizer, Kind::GroupCheck], |check, group| check.group = group)
    });
    table.add("group:resource(string) resource", |m, a| {
        not_blank(&a[1], "resource")?;
        extended(m, a, [Kind::GroupCheck, Kind::ResourceCheck], |check, resource| check.resource = resource)
    });
    table.add("resource:subresource(string) resource", |m, a| narrowed(m, a, |check| &mut check.subresource));
    table.add("resource:namespace(string) resource", |m, a| narrowed(m, a, |check| &mut check.namespace));
    table.add("resource:name(string) resource", |m, a| narrowed(m, a, |check| &mut check.name));
    table.priced(Price::Selector, "resource:fieldSelector(string) resource", |m, a| {
        narrowed(m, a, |check| &mut check.field_selector)
    });
    table.priced(Price::Selector, "resource:labelSelector(string) resource", |m, a| {
        narrowed(m, a, |check| &mut check.label_selector)
    });
    table.priced(Price::Authorize, "T:check(string) decision for path resource", ask);

    table.add("decision:allowed() bool", |_, a| Ok(a[0].decision()?.allowed.into()));
    table.add("decision:reason() string", |m, a| m.text(&*a[0].decision()?.reason));
    table.add("decision:errored() bool", |_, a| Ok(a[0].decision()?.error.is_some().into()));
    table.add("decision:error() string", |m, a| m.text(a[0].decision()?.error.as_deref().unwrap_or_default()));
}

fn not_blank(text: &Val, part: &str) -> Result<(), EvaluationError> {
    if text.text()?.trim().is_empty() {
        Err(fail(format!("{part} must not be empty")))
    } else {
        Ok(())
    }
}

fn extended(
    meter: &Meter,
    arguments: &[Val],
    [from, to]: [Kind; 2],
    set: impl FnOnce(&mut AccessCheck, String),
) -> Outcome<'static> {
    let mut check = arguments[0].question()?.clone();
    let part = arguments[1].text()?;
    if arguments[0].kind() != from {
        return Err(no_overload());
    } else if part.len() > MAX_PART_BYTES {
        return Err(fail(format!("a part of an authorization check may have at most {MAX_PART_BYTES} bytes")));
    }
    set(&mut check, part.to_owned());
    let parts = [&check.group, &check.resource, &check.subresource, &check.namespace, &check.name];
    let parts = parts.into_iter().chain([&check.field_selector, &check.label_selector]).chain(&check.path);
    meter.work(size_of::<AccessCheck>() + parts.map(String::len).sum::<usize>())?;
    Ok(Val::Question(to, Arc::new(check)))
}

fn narrowed(meter: &Meter, arguments: &[Val], part: fn(&mut AccessCheck) -> &mut String) -> Outcome<'static> {
    extended(meter, arguments, [Kind::ResourceCheck; 2], |check, text| *part(check) = text)
}

fn ask<'a>(meter: &Meter, arguments: &[Val<'a>]) -> Outcome<'a> {
    let stage = if arguments[0].kind() == Kind::PathCheck {
        Kind::PathCheck
    } else {
        Kind::ResourceCheck
    };
    let asked = extended(meter, arguments, [stage; 2], |check, verb| check.verb = verb)?;
    let check = asked.question()?;
    let unreadable = parse_fields(&check.field_selector).err().or(LabelSelector::parse(&check.label_selector).err());
    let decision = match unreadable {
        Some(error) => Decision { error: Some(error.to_string()), ..Decision::default() },
        None => meter.authorize.ok_or_else(no_overload)?(check)
            .ok_or_else(|| EvaluationError::Undecided(Box::new(check.clone())))?,
    };
    Ok(Val::Decision(Arc::new(decision)))
}
