//! The functions that build an access check step by step, put it to the authorizer, and read the decision.
//!
//! Each step copies the check, and gives a value whose type is the stage that the check has reached:
//!
//! ```text
//! authorizer --path--> path ------------------------check--> decision
//! authorizer --group--> group --resource--> resource --check--> decision
//! ```

use std::sync::Arc;

use keelson_model::names;
use keelson_model::selector::{LabelSelector, parse_fields};

use super::overload::Implementation::{Binary, Ternary, Unary};
use super::overload::Library;
use crate::check::Kind;
use crate::cost::{CostRule, Meter};
use crate::eval::{Outcome, Result, Val, failure, no_such_overload};
use crate::{AccessCheck, Decision, EvaluationError};

/// The longest that one part of a check may be. Checks are copied and kept, so their size must have a bound.
const MAX_PART_BYTES: usize = 64 << 10;

pub(super) fn register(library: &mut Library) {
    library.method(
        "authorizer.serviceAccount(string, string) -> authorizer",
        CostRule::Constant,
        Ternary(service_account),
    );
    library.method("authorizer.path(string) -> path", CostRule::Constant, Binary(path));
    library.method("authorizer.group(string) -> group", CostRule::Constant, Binary(group));
    library.method("group.resource(string) -> resource", CostRule::Constant, Binary(resource));

    library.method("resource.subresource(string) -> resource", CostRule::Constant, Binary(subresource));
    library.method("resource.namespace(string) -> resource", CostRule::Constant, Binary(namespace));
    library.method("resource.name(string) -> resource", CostRule::Constant, Binary(name));
    library.method("resource.fieldSelector(string) -> resource", CostRule::Selector, Binary(field_selector));
    library.method("resource.labelSelector(string) -> resource", CostRule::Selector, Binary(label_selector));

    library.method("path.check(string) -> decision", CostRule::Authorize, Binary(check));
    library.method("resource.check(string) -> decision", CostRule::Authorize, Binary(check));

    library.method("decision.allowed() -> bool", CostRule::Constant, Unary(allowed));
    library.method("decision.reason() -> string", CostRule::Constant, Unary(reason));
    library.method("decision.errored() -> bool", CostRule::Constant, Unary(errored));
    library.method("decision.error() -> string", CostRule::Constant, Unary(error));
}

fn service_account(meter: &Meter, authorizer: &Val, namespace: &Val, name: &Val) -> Outcome<'static> {
    let name = name.as_str()?;
    names::dns_label(namespace.as_str()?).map_err(|_| failure("Invalid service account namespace"))?;
    names::dns_subdomain(name).map_err(|_| failure("Invalid service account name"))?;

    let mut check = copy_check(authorizer, Kind::Authorizer)?;
    check.service_account = Some((read_part(namespace)?, name.to_owned()));
    into_value(meter, check, Kind::Authorizer)
}

fn path(meter: &Meter, authorizer: &Val, path: &Val) -> Outcome<'static> {
    require_not_blank(path, "path")?;
    let mut check = copy_check(authorizer, Kind::Authorizer)?;
    check.path = Some(read_part(path)?);
    into_value(meter, check, Kind::PathCheck)
}

fn group(meter: &Meter, authorizer: &Val, group: &Val) -> Outcome<'static> {
    let mut check = copy_check(authorizer, Kind::Authorizer)?;
    check.group = read_part(group)?;
    into_value(meter, check, Kind::GroupCheck)
}

fn resource(meter: &Meter, group_check: &Val, resource: &Val) -> Outcome<'static> {
    require_not_blank(resource, "resource")?;
    let mut check = copy_check(group_check, Kind::GroupCheck)?;
    check.resource = read_part(resource)?;
    into_value(meter, check, Kind::ResourceCheck)
}

fn subresource(meter: &Meter, resource_check: &Val, subresource: &Val) -> Outcome<'static> {
    let mut check = copy_check(resource_check, Kind::ResourceCheck)?;
    check.subresource = read_part(subresource)?;
    into_value(meter, check, Kind::ResourceCheck)
}

fn namespace(meter: &Meter, resource_check: &Val, namespace: &Val) -> Outcome<'static> {
    let mut check = copy_check(resource_check, Kind::ResourceCheck)?;
    check.namespace = read_part(namespace)?;
    into_value(meter, check, Kind::ResourceCheck)
}

fn name(meter: &Meter, resource_check: &Val, name: &Val) -> Outcome<'static> {
    let mut check = copy_check(resource_check, Kind::ResourceCheck)?;
    check.name = read_part(name)?;
    into_value(meter, check, Kind::ResourceCheck)
}

fn field_selector(meter: &Meter, resource_check: &Val, selector: &Val) -> Outcome<'static> {
    let mut check = copy_check(resource_check, Kind::ResourceCheck)?;
    check.field_selector = read_part(selector)?;
    into_value(meter, check, Kind::ResourceCheck)
}

fn label_selector(meter: &Meter, resource_check: &Val, selector: &Val) -> Outcome<'static> {
    let mut check = copy_check(resource_check, Kind::ResourceCheck)?;
    check.label_selector = read_part(selector)?;
    into_value(meter, check, Kind::ResourceCheck)
}

/// Completes a check with its verb, and gets the decision. A malformed selector gives a decision that has an error.
fn check(meter: &Meter, path_or_resource_check: &Val, verb: &Val) -> Outcome<'static> {
    let stage = match path_or_resource_check.kind() {
        Kind::PathCheck => Kind::PathCheck,
        _ => Kind::ResourceCheck,
    };
    let mut check = copy_check(path_or_resource_check, stage)?;
    check.verb = read_part(verb)?;
    add_copy_work(meter, &check)?;

    let selector_error =
        parse_fields(&check.field_selector).err().or(LabelSelector::parse(&check.label_selector).err());
    if let Some(error) = selector_error {
        return Ok(Val::Decision(Arc::new(Decision { error: Some(error.to_string()), ..Decision::default() })));
    }
    let authorize = meter.authorize.ok_or_else(no_such_overload)?;
    match authorize(&check) {
        Some(decision) => Ok(Val::Decision(Arc::new(decision))),
        None => Err(EvaluationError::Undecided(Box::new(check))),
    }
}

fn allowed(_: &Meter, decision: &Val) -> Outcome<'static> {
    Ok(Val::Bool(decision.as_decision()?.allowed))
}

fn reason(meter: &Meter, decision: &Val) -> Outcome<'static> {
    meter.new_string(decision.as_decision()?.reason.as_str())
}

fn errored(_: &Meter, decision: &Val) -> Outcome<'static> {
    Ok(Val::Bool(decision.as_decision()?.error.is_some()))
}

fn error(meter: &Meter, decision: &Val) -> Outcome<'static> {
    meter.new_string(decision.as_decision()?.error.as_deref().unwrap_or_default())
}

/// Copies the check in `value`, which must have reached exactly this stage.
fn copy_check(value: &Val, expected_stage: Kind) -> Result<AccessCheck> {
    match value {
        Val::AccessCheck { stage, check } if *stage == expected_stage => Ok(AccessCheck::clone(check)),
        _ => Err(no_such_overload()),
    }
}

fn read_part(value: &Val) -> Result<String> {
    let part = value.as_str()?;
    if part.len() > MAX_PART_BYTES {
        return Err(failure(format!("a part of an authorization check may have at most {MAX_PART_BYTES} bytes")));
    }
    Ok(part.to_owned())
}

fn require_not_blank(value: &Val, part_name: &str) -> Result<()> {
    if value.as_str()?.trim().is_empty() {
        return Err(failure(format!("{part_name} must not be empty")));
    }
    Ok(())
}

fn into_value(meter: &Meter, check: AccessCheck, stage: Kind) -> Outcome<'static> {
    add_copy_work(meter, &check)?;
    Ok(Val::AccessCheck { stage, check: Arc::new(check) })
}

fn add_copy_work(meter: &Meter, check: &AccessCheck) -> Result<()> {
    let AccessCheck { path, group, resource, subresource, namespace, name, field_selector, label_selector, .. } = check;
    let parts = [group, resource, subresource, namespace, name, field_selector, label_selector]
        .into_iter()
        .chain(path);
    meter.add_work(size_of::<AccessCheck>() + parts.map(String::len).sum::<usize>())
}
