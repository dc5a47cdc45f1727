//! The values of OpenAPI's `format` that kube-apiserver checks. Any other format is ignored.

use std::net::Ipv6Addr;
use std::sync::LazyLock;

use keelson_cel::has_format;
use keelson_kinds::network::{parse_cidr, parse_ip};
use keelson_model::names;
use regex::Regex;

/// Whether the whole of a text matches a pattern. This is a macro so that each use gets a static of its own, which is
/// compiled on first use.
macro_rules! matches_pattern {
    ($text:expr, $pattern:expr) => {{
        static REGEX: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(&format!("^(?:{})$", $pattern)).expect("the tests use each pattern"));
        REGEX.is_match($text)
    }};
}

/// A format of strings, under the name that the schema gave it.
pub struct Format {
    pub name: String,
    check: fn(&str) -> bool,
}

impl Format {
    /// Returns `None` for an unknown format. Dashes in a name do not count: `date-time` is `datetime`.
    pub fn named(name: &str) -> Option<Self> {
        let check: fn(&str) -> bool = match name.replace('-', "").as_str() {
            "bsonobjectid" => |text| text.len() == 24 && is_hex(text),
            "byte" => |text| has_format("byte", text),
            "cidr" => |text| parse_cidr(text).is_some(),
            "creditcard" => is_credit_card,
            "date" => |text| has_format("date", text),
            "datetime" => |text| has_format("datetime", text),
            "duration" => |text| has_format("duration", text),
            "email" => is_email,
            "hexcolor" => |text| matches_pattern!(text, "#?([[:xdigit:]]{3}){1,2}"),
            "hostname" => is_hostname,
            "ipv4" => |text| text.contains('.') && parse_ip(text).is_some(),
            "ipv6" => |text| text.parse::<Ipv6Addr>().is_ok(),
            "isbn" => |text| is_isbn10(text) || is_isbn13(text),
            "isbn10" => is_isbn10,
            "isbn13" => is_isbn13,
            "mac" => is_mac,
            "password" => |_| true,
            "rgbcolor" => is_rgb,
            "ssn" => |text| matches_pattern!(text, "[0-9]{3}[- ][0-9]{2}[- ][0-9]{4}"),
            "uri" => |text| has_format("uri", text),
            "uuid" => |text| has_format("uuid", text),
            "uuid3" => |text| is_uuid(text, b'3'),
            "uuid4" => |text| is_uuid(text, b'4'),
            "uuid5" => |text| is_uuid(text, b'5'),
            _ => return None,
        };
        Some(Self { name: name.to_owned(), check })
    }

    /// The formats that Kubernetes 1.34 checks in a schema's defaults, but not in objects.
    pub fn for_defaults(name: &str) -> Option<Self> {
        let check: fn(&str) -> bool = match name {
            "k8s-short-name" => |text| names::dns_label(text).is_ok(),
            "k8s-long-name" => |text| names::dns_subdomain(text).is_ok(),
            _ => return None,
        };
        Some(Self { name: name.to_owned(), check })
    }

    pub fn accepts(&self, text: &str) -> bool {
        (self.check)(text)
    }
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// An address of RFC 5322, alone or with a name.
fn is_email(text: &str) -> bool {
    const ATOM: &str = r#"[^\x00-\x20\x7f()<>\[\]:;@\\,."]+"#;
    const QUOTED: &str = r#""([^\x00-\x08\x0a-\x1f\x7f"\\]|\\.)+""#;
    matches_pattern!(text.trim_matches([' ', '\t']), {
        let address = format!(r"({ATOM}(\.{ATOM})*|{QUOTED})@({ATOM}(\.{ATOM})*|\[[0-9A-Fa-f:.]+\])");
        format!(r"({address}|({ATOM}|{QUOTED}|[ \t.])*<{address}>)([ \t]*\([^()]*\))*")
    })
}

/// A host name is either a single label, which may have a dash only as its second character, or several labels of which
/// the last is all letters.
fn is_hostname(text: &str) -> bool {
    let plain = |part: &str| matches_pattern!(part, r"[0-9\p{S}\p{L}]*");
    let label =
        |part: &str| !part.is_empty() && !part.starts_with('-') && !part.ends_with('-') && part.split('-').all(plain);
    let is_well_formed = match text.rsplit_once('.') {
        Some((first, last)) => first.split('.').all(label) && matches_pattern!(last, r"\p{L}\p{L}+"),
        None => matches_pattern!(text, r"[0-9\p{S}\p{L}]-?[0-9\p{S}\p{L}]*"),
    };
    is_well_formed && text.len() <= 255 && text.split('.').all(|part| part.len() <= 63)
}

/// A hardware address of 6, 8 or 20 bytes, in any of the three notations that Go reads.
fn is_mac(text: &str) -> bool {
    [(':', 2), ('-', 2), ('.', 4)].into_iter().any(|(separator, width)| {
        text.split(separator).all(|group| group.len() == width && is_hex(group))
            && [12, 16, 40].contains(&(text.split(separator).count() * width))
    })
}

fn is_rgb(text: &str) -> bool {
    let level = |part: &str| part.trim_ascii().parse::<u8>().is_ok_and(|level| level.to_string() == part.trim_ascii());
    let levels = text.strip_prefix("rgb(").and_then(|rest| rest.strip_suffix(')'));
    levels.is_some_and(|levels| levels.split(',').count() == 3 && levels.split(',').all(level))
}

/// `version` is an ASCII digit. Versions 4 and 5 must also have the variant of RFC 4122.
fn is_uuid(text: &str, version: u8) -> bool {
    const VERSION_DIGIT: usize = 12;
    const VARIANT_DIGIT: usize = 16;
    let digit = |position| text.bytes().filter(|byte| *byte != b'-').nth(position).unwrap_or_default();
    has_format("uuid", text)
        && digit(VERSION_DIGIT) == version
        && (version == b'3' || b"89abAB".contains(&digit(VARIANT_DIGIT)))
}

fn is_isbn10(text: &str) -> bool {
    let code = isbn_code(text);
    matches_pattern!(&code, "[0-9]{9}[0-9X]") && isbn_checksum(&code, 1..).is_multiple_of(11)
}

fn is_isbn13(text: &str) -> bool {
    let code = isbn_code(text);
    matches_pattern!(&code, "[0-9]{13}") && isbn_checksum(&code, [1, 3].into_iter().cycle()).is_multiple_of(10)
}

/// An ISBN without its spaces and dashes.
fn isbn_code(text: &str) -> String {
    text.chars().filter(|character| !character.is_ascii_whitespace() && *character != '-').collect()
}

/// The weighted sum of the digits, where `X` stands for ten.
fn isbn_checksum(code: &str, weights: impl Iterator<Item = u32>) -> u32 {
    code.chars().zip(weights).map(|(digit, weight)| digit.to_digit(10).unwrap_or(10) * weight).sum()
}

/// A card number has a known issuer's prefix and length, and passes Luhn's check.
fn is_credit_card(text: &str) -> bool {
    let number: String = text.chars().filter(char::is_ascii_digit).collect();
    let prefixes: &[&str] = match number.len() {
        13 => &["4"],
        14 => &["300", "301", "302", "303", "304", "305", "36", "38"],
        15 => &["34", "37", "1800", "2131"],
        16 => &["35", "4", "51", "52", "53", "54", "55", "6011", "65"],
        _ => return false,
    };
    prefixes.iter().any(|prefix| number.starts_with(prefix)) && passes_luhn_check(&number)
}

fn passes_luhn_check(digits: &str) -> bool {
    let mut sum = 0;
    for (digit, weight) in digits.bytes().rev().zip([1, 2].into_iter().cycle()) {
        let product = u32::from(digit - b'0') * weight;
        sum += product / 10 + product % 10;
    }
    sum.is_multiple_of(10)
}

#[cfg(test)]
mod tests {
    use super::Format;

    #[test]
    fn each_format_tells_good_from_bad() {
        for (name, good, bad) in [
            ("bsonobjectid", "507f1f77bcf86cd799439011", "507f"),
            ("byte", "aGk=", ""),
            ("cidr", "10.0.0.1/8", "10.0.0.0/33"),
            ("creditcard", "4111 1111 1111 1111", "4111 1111 1111 1112"),
            ("date", "2024-02-29", "2023-02-29"),
            ("date-time", "2001-02-03t04:05:06.5z", "2001-02-03T24:05:06Z"),
            ("duration", "3 days", "3 dozen"),
            ("email", "A B <a.b@example.com>", "a..b@example.com"),
            ("hexcolor", "#fff", "#ffff"),
            ("hostname", "a-b.example.com", "example.c0m"),
            ("ipv4", "010.0.0.1", "::1"),
            ("ipv6", "::1", "10.0.0.1"),
            ("isbn10", "0-321-75104-3", "0321751044"),
            ("isbn13", "978-0321751041", "978-0321751042"),
            ("mac", "0000.5e00.5301", "00:00:5e:00:53"),
            ("rgbcolor", "rgb(0, 10,255)", "rgb(0,01,2)"),
            ("ssn", "123-45-6789", "123456789"),
            ("uri", "https://example.com:1/a b?%", "https://example.com:x/"),
            ("uuid4", "7F9C24E8-3B12-4FEF-91E0-56A2D5A246AB", "7f9c24e8-3b12-4fef-71e0-56a2d5a246ab"),
        ] {
            let format = Format::named(name).unwrap();
            assert!(format.accepts(good) && !format.accepts(bad), "{name}");
        }
    }
}
