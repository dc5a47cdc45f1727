//! The functions of semantic versions. Those that compare two versions are shared with [`quantity`](super::quantity).

use std::borrow::Cow;
use std::sync::Arc;

use semver::Version;

use super::overload::Implementation::{Binary, Unary};
use super::overload::Library;
use crate::cost::{CostRule, Meter};
use crate::eval::{Outcome, Result, Val, failure};

pub(super) fn register(library: &mut Library) {
    // The second argument says whether to normalize the text first.
    library.function("semver(string) -> semver", CostRule::Scan, Unary(strict_semver));
    library.function("semver(string, bool) -> semver", CostRule::Scan, Binary(semver));
    library.function("isSemver(string) -> bool", CostRule::Scan, Unary(is_strict_semver));
    library.function("isSemver(string, bool) -> bool", CostRule::Scan, Binary(is_semver));

    library.method("semver.major() -> int", CostRule::Constant, Unary(major));
    library.method("semver.minor() -> int", CostRule::Constant, Unary(minor));
    library.method("semver.patch() -> int", CostRule::Constant, Unary(patch));
}

fn strict_semver(meter: &Meter, text: &Val) -> Outcome<'static> {
    semver(meter, text, &Val::Bool(false))
}

fn semver(_: &Meter, text: &Val, normalizes: &Val) -> Outcome<'static> {
    let text = text.as_str()?;
    match Version::parse(&text_to_parse(text, normalizes)?) {
        Ok(version) => Ok(Val::Semver(Arc::new(version))),
        Err(error) => Err(failure(upstream_message(text, &error))),
    }
}

fn is_strict_semver(meter: &Meter, text: &Val) -> Outcome<'static> {
    is_semver(meter, text, &Val::Bool(false))
}

fn is_semver(_: &Meter, text: &Val, normalizes: &Val) -> Outcome<'static> {
    Ok(Val::Bool(Version::parse(&text_to_parse(text.as_str()?, normalizes)?).is_ok()))
}

fn major(_: &Meter, version: &Val) -> Outcome<'static> {
    Ok(Val::Int(version.as_semver()?.major as i64))
}

fn minor(_: &Meter, version: &Val) -> Outcome<'static> {
    Ok(Val::Int(version.as_semver()?.minor as i64))
}

fn patch(_: &Meter, version: &Val) -> Outcome<'static> {
    Ok(Val::Int(version.as_semver()?.patch as i64))
}

fn text_to_parse<'t>(text: &'t str, normalizes: &Val) -> Result<Cow<'t, str>> {
    Ok(if normalizes.as_bool()? {
        normalize(text).into()
    } else {
        text.into()
    })
}

/// Drops a leading `v` and the leading zeros of each number, and adds zeros for missing numbers. So `v01.2` is `1.2.0`.
fn normalize(text: &str) -> String {
    let text = text.strip_prefix('v').unwrap_or(text);
    let mut parts: Vec<_> = text.splitn(3, '.').map(without_leading_zeros).collect();
    parts.resize(3, "0".to_owned());
    parts.join(".")
}

fn without_leading_zeros(part: &str) -> String {
    let trimmed = part.trim_start_matches('0');
    // If no digit is left, as of `00` or `0-beta`, the number was zero.
    let has_lost_its_number = !part.is_empty() && !trimmed.starts_with(|first: char| first.is_ascii_digit());
    if has_lost_its_number {
        format!("0{trimmed}")
    } else {
        trimmed.to_owned()
    }
}

/// Upstream's message for the usual mistakes in a version. Any other mistake gets the crate's own `error`.
fn upstream_message(text: &str, error: &semver::Error) -> String {
    if text.is_empty() {
        return "Version string empty".to_owned();
    }
    let parts: Vec<_> = text.splitn(3, '.').collect();
    let [major, minor, rest] = parts[..] else {
        return "No Major.Minor.Patch elements found".to_owned();
    };
    let patch = rest.split(['+', '-']).next().unwrap_or_default();
    for (name, number) in [("Major", major), ("Minor", minor), ("Patch", patch)] {
        if !number.bytes().all(|byte| byte.is_ascii_digit()) {
            return format!("Invalid character(s) found in {} number {number:?}", name.to_lowercase());
        }
        if number.len() > 1 && number.starts_with('0') {
            return format!("{name} number must not contain leading zeroes {number:?}");
        }
    }
    format!("invalid semantic version: {error}")
}
