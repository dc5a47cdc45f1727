//! The values of `format` that are checked. Any other is ignored.

use std::net::Ipv6Addr;
use std::sync::LazyLock;

use keelson_cel::has_format;
use keelson_kinds::network::{parse_cidr, parse_ip};
use keelson_model::names;
use regex::Regex;

/// Whether text matches a pattern as a whole. The pattern is compiled on first use.
macro_rules! shaped {
    ($text:expr, $pattern:expr) => {{
        static SHAPE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(&format!("^(?:{})$", $pattern)).expect("the tests use each pattern"));
        SHAPE.is_match($text)
    }};
}

pub struct Format {
    pub name: String,
    test: fn(&str) -> bool,
}

impl Format {
    /// Dashes in a name do not count: `date-time` is `datetime`.
    pub fn named(name: &str) -> Option<Self> {
        let test: fn(&str) -> bool = match name.replace('-', "").as_str() {
            "bsonobjectid" => |text| text.len() == 24 && is_hex(text),
            "byte" => |text| has_format("byte", text),
            "cidr" => |text| parse_cidr(text).is_some(),
            "creditcard" => is_card,
            "date" => |text| has_format("date", text),
            "datetime" => |text| has_format("datetime", text),
            "duration" => |text| has_format("duration", text),
            "email" => is_email,
            "hexcolor" => |text| shaped!(text, "#?([[:xdigit:]]{3}){1,2}"),
            "hostname" => is_hostname,
            "ipv4" => |text| text.contains('.') && parse_ip(text).is_some(),
            "ipv6" => |text| text.parse::<Ipv6Addr>().is_ok(),
            "isbn" => |text| is_isbn(text, 10) || is_isbn(text, 13),
            "isbn10" => |text| is_isbn(text, 10),
            "isbn13" => |text| is_isbn(text, 13),
            "mac" => is_mac,
            "password" => |_| true,
            "rgbcolor" => is_rgb,
            "ssn" => |text| shaped!(text, "[0-9]{3}[- ][0-9]{2}[- ][0-9]{4}"),
            "uri" => |text| has_format("uri", text),
            "uuid" => |text| has_format("uuid", text),
            "uuid3" => |text| is_uuid(text, b'3'),
            "uuid4" => |text| is_uuid(text, b'4'),
            "uuid5" => |text| is_uuid(text, b'5'),
            _ => return None,
        };
        Some(Self { name: name.to_owned(), test })
    }

    /// Kubernetes 1.34 checks these in a schema's defaults, though not yet in objects.
    pub fn of_defaults(name: &str) -> Option<Self> {
        let test: fn(&str) -> bool = match name {
            "k8s-short-name" => |text| names::dns_label(text).is_ok(),
            "k8s-long-name" => |text| names::dns_subdomain(text).is_ok(),
            _ => return None,
        };
        Some(Self { name: name.to_owned(), test })
    }

    pub fn accepts(&self, text: &str) -> bool {
        (self.test)(text)
    }
}

fn is_hex(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// An address of RFC 5322, alone or with a name.
fn is_email(text: &str) -> bool {
    const ATOM: &str = r#"[^\x00-\x20\x7f()<>\[\]:;@\\,."]+"#;
    const QUOTED: &str = r#""([^\x00-\x08\x0a-\x1f\x7f"\\]|\\.)+""#;
    shaped!(text.trim_matches([' ', '\t']), {
        let address = format!(r"({ATOM}(\.{ATOM})*|{QUOTED})@({ATOM}(\.{ATOM})*|\[[0-9A-Fa-f:.]+\])");
        format!(r"({address}|({ATOM}|{QUOTED}|[ \t.])*<{address}>)([ \t]*\([^()]*\))*")
    })
}

/// One label, which may have a dash only in its second place, or several with a last one of letters.
fn is_hostname(text: &str) -> bool {
    let plain = |part: &str| shaped!(part, r"[0-9\p{S}\p{L}]*");
    let label =
        |part: &str| !part.is_empty() && !part.starts_with('-') && !part.ends_with('-') && part.split('-').all(plain);
    let fits = match text.rsplit_once('.') {
        Some((first, last)) => first.split('.').all(label) && shaped!(last, r"\p{L}\p{L}+"),
        None => shaped!(text, r"[0-9\p{S}\p{L}]-?[0-9\p{S}\p{L}]*"),
    };
    fits && text.len() <= 255 && text.split('.').all(|part| part.len() <= 63)
}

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

fn is_uuid(text: &str, version: u8) -> bool {
    let digit = |position| text.bytes().filter(|byte| *byte != b'-').nth(position).unwrap_or_default();
    has_format("uuid", text) && digit(12) == version && (version == b'3' || b"89abAB".contains(&digit(16)))
}

fn is_isbn(text: &str, length: usize) -> bool {
    let code: String = text.chars().filter(|character| !character.is_ascii_whitespace() && *character != '-').collect();
    let weighted = |weight: fn(u32) -> u32| -> u32 {
        code.chars()
            .zip(0..)
            .map(|(digit, place)| digit.to_digit(10).unwrap_or(10) * weight(place))
            .sum()
    };
    match length {
        10 => shaped!(&code, "[0-9]{9}[0-9X]") && weighted(|place| place + 1).is_multiple_of(11),
        _ => shaped!(&code, "[0-9]{13}") && weighted(|place| 1 + place % 2 * 2).is_multiple_of(10),
    }
}

/// A known issuer's prefix and length, and Luhn's check digit.
fn is_card(text: &str) -> bool {
    let number: String = text.chars().filter(char::is_ascii_digit).collect();
    let prefixes = match number.len() {
        13 => "4",
        14 => "300 301 302 303 304 305 36 38",
        15 => "34 37 1800 2131",
        16 => "35 4 51 52 53 54 55 6011 65",
        _ => return false,
    };
    let weighted = number
        .bytes()
        .rev()
        .zip(0..)
        .map(|(digit, place): (u8, u32)| u32::from(digit - b'0') << (place % 2));
    prefixes.split(' ').any(|prefix| number.starts_with(prefix))
        && weighted.map(|value| value / 10 + value % 10).sum::<u32>().is_multiple_of(10)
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
