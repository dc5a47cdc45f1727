//! The sets of characters that have names: `\d`, `[:alpha:]` and `\p{Greek}`.

use regex_syntax::hir::{Class, ClassUnicode, ClassUnicodeRange, HirKind};

/// What it costs to hold and sort one range of characters.
pub(super) const STEPS_PER_RANGE: usize = 16;

/// The characters from `first` to `last`. Go allows a surrogate as either end, although no text holds one.
pub(super) fn range(first: u32, last: u32) -> ClassUnicode {
    let first = char::from_u32(first).unwrap_or('\u{E000}');
    let last = char::from_u32(last).unwrap_or('\u{D7FF}');
    ClassUnicode::new((first <= last).then(|| ClassUnicodeRange::new(first, last)))
}

/// The set of `\d`, `\s` or `\w`, by its letter in either case. These hold only ASCII.
pub(super) fn perl(letter: char) -> Option<ClassUnicode> {
    match letter.to_ascii_lowercase() {
        'd' => posix("digit"),
        's' => Some(ascii(u8::is_ascii_whitespace)),
        'w' => posix("word"),
        _ => None,
    }
}

/// The set of a class such as `[:alpha:]`, by its name.
pub(super) fn posix(name: &str) -> Option<ClassUnicode> {
    Some(ascii(match name {
        "alnum" => u8::is_ascii_alphanumeric,
        "alpha" => u8::is_ascii_alphabetic,
        "ascii" => u8::is_ascii,
        "blank" => |byte| matches!(byte, b'\t' | b' '),
        "cntrl" => u8::is_ascii_control,
        "digit" => u8::is_ascii_digit,
        "graph" => u8::is_ascii_graphic,
        "lower" => u8::is_ascii_lowercase,
        "print" => |byte| matches!(byte, b' '..=b'~'),
        "punct" => u8::is_ascii_punctuation,
        "space" => |byte| matches!(byte, b'\t'..=b'\r' | b' '),
        "upper" => u8::is_ascii_uppercase,
        "word" => |byte| byte.is_ascii_alphanumeric() || *byte == b'_',
        "xdigit" => u8::is_ascii_hexdigit,
        _ => return None,
    }))
}

fn ascii(is_member: fn(&u8) -> bool) -> ClassUnicode {
    ClassUnicode::new((0..0x80).filter(is_member).map(|byte| ClassUnicodeRange::new(byte.into(), byte.into())))
}

/// The set of a general category or a script. Case, spaces, hyphens and underscores in the name do not matter.
pub(super) fn unicode(name: &str) -> Option<ClassUnicode> {
    let name = name.replace([' ', '-', '_'], "").to_ascii_lowercase();
    if !name.bytes().all(|byte| byte.is_ascii_lowercase()) {
        return None;
    }
    if matches!(name.as_str(), "cs" | "surrogate") {
        return Some(ClassUnicode::empty());
    }
    // regex-syntax gives access to its Unicode tables only through its parser.
    let parsed = ["gc", "sc"]
        .iter()
        .find_map(|property| regex_syntax::parse(&format!(r"\p{{{property}={name}}}")).ok());
    match parsed?.into_kind() {
        HirKind::Class(Class::Unicode(set)) => Some(set),
        // A set of one character is simplified to a literal.
        HirKind::Literal(literal) => {
            let only = str::from_utf8(&literal.0).ok()?.chars().next()?;
            Some(range(only.into(), only.into()))
        }
        _ => None,
    }
}
