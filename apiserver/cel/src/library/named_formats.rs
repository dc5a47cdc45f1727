//! Named formats of strings. For example, `format.dns1123Label().validate(name)` gives an empty optional if the name is
//! valid, and otherwise a list of what is wrong with it.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use keelson_model::names::{self, Check, mask_trailing_dash, require};

use super::overload::Implementation::{Binary, Nullary, Unary};
use super::overload::Library;
use super::parse_duration_format;
use super::time::{is_date, is_date_time};
use super::url::is_request_uri;
use crate::cost::{CostRule, Meter};
use crate::eval::{Outcome, Val};

#[derive(Debug)]
pub struct NamedFormat {
    pub name: &'static str,
    /// Upstream prices a check as a match of a regular expression of this length.
    pub pattern_size: usize,
    check: fn(&str) -> Check,
}

static FORMATS: [NamedFormat; 13] = [
    NamedFormat { name: "dns1123Label", pattern_size: 30, check: names::dns_label },
    NamedFormat { name: "dns1123Subdomain", pattern_size: 60, check: names::dns_subdomain },
    NamedFormat { name: "dns1035Label", pattern_size: 30, check: names::dns_1035_label },
    NamedFormat { name: "qualifiedName", pattern_size: 60, check: names::qualified_name },
    NamedFormat { name: "dns1123LabelPrefix", pattern_size: 30, check: check_dns_label_prefix },
    NamedFormat { name: "dns1123SubdomainPrefix", pattern_size: 60, check: check_dns_subdomain_prefix },
    NamedFormat { name: "dns1035LabelPrefix", pattern_size: 30, check: check_dns_1035_label_prefix },
    NamedFormat { name: "labelValue", pattern_size: 40, check: names::label_value },
    NamedFormat { name: "uri", pattern_size: 1103, check: check_uri },
    NamedFormat { name: "uuid", pattern_size: 70, check: check_uuid },
    NamedFormat { name: "byte", pattern_size: 84, check: check_base64 },
    NamedFormat { name: "date", pattern_size: 71, check: check_date },
    NamedFormat { name: "datetime", pattern_size: 71, check: check_date_time },
];

pub(super) fn register(library: &mut Library) {
    for format in &FORMATS {
        library.function(
            &format!("format.{}() -> format", format.name),
            CostRule::Constant,
            Nullary(Val::Format(format)),
        );
    }
    library.function("format.named(string) -> optional<format>", CostRule::Constant, Unary(named));
    library.method("format.validate(string) -> optional<list<string>>", CostRule::ValidateFormat, Binary(validate));
}

fn named(_: &Meter, name: &Val) -> Outcome<'static> {
    Ok(Val::optional(find_format(name.as_str()?).map(Val::Format)))
}

fn validate(_: &Meter, format: &Val, text: &Val) -> Outcome<'static> {
    let check = format.as_format()?.check;
    let Err(violations) = check(text.as_str()?) else {
        return Ok(Val::Optional(None));
    };
    let messages: Vec<_> = violations.iter().map(|message| Val::from(message.to_owned())).collect();
    Ok(Val::optional(Some(messages.into())))
}

/// Whether `text` has the format `name`, which is one of CEL's named formats or `duration`.
///
/// As in OpenAPI, any text has a format that is not known.
pub fn has_format(name: &str, text: &str) -> bool {
    if name == "duration" {
        return parse_duration_format(text).is_some();
    }
    find_format(name).is_none_or(|format| (format.check)(text).is_ok())
}

fn find_format(name: &str) -> Option<&'static NamedFormat> {
    FORMATS.iter().find(|format| format.name == name)
}

fn check_dns_label_prefix(text: &str) -> Check {
    names::dns_label(&mask_trailing_dash(text))
}

fn check_dns_subdomain_prefix(text: &str) -> Check {
    names::dns_subdomain(&mask_trailing_dash(text))
}

fn check_dns_1035_label_prefix(text: &str) -> Check {
    names::dns_1035_label(&mask_trailing_dash(text))
}

fn check_uri(text: &str) -> Check {
    require(is_request_uri(text), "invalid URI for request")
}

fn check_uuid(text: &str) -> Check {
    require(is_uuid(text), "does not match the UUID format")
}

fn check_base64(text: &str) -> Check {
    require(!text.is_empty() && BASE64_STANDARD.decode(text).is_ok(), "invalid base64")
}

fn check_date(text: &str) -> Check {
    require(is_date(text), "invalid date")
}

fn check_date_time(text: &str) -> Check {
    require(is_date_time(text), "invalid datetime")
}

/// Whether `text` is five groups of hexadecimal digits. Each dash between the groups may be left out.
fn is_uuid(text: &str) -> bool {
    let is_hex = |digits: &[u8]| digits.iter().all(u8::is_ascii_hexdigit);
    let mut rest = text.as_bytes();
    for length in [8, 4, 4, 4] {
        match rest.split_at_checked(length) {
            Some((group, after)) if is_hex(group) => rest = after.strip_prefix(b"-").unwrap_or(after),
            _ => return false,
        }
    }
    rest.len() == 12 && is_hex(rest)
}
