//! Go's quoted strings, which etcdctl reads in `txn` and `watch -i`, and writes in `fields` and in variables.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

/// Each letter that may follow a backslash, and the byte that the pair stands for.
const ESCAPES: [(u8, u8); 9] = [
    (b'a', 0x07),
    (b'b', 0x08),
    (b't', b'\t'),
    (b'n', b'\n'),
    (b'v', 0x0b),
    (b'f', 0x0c),
    (b'r', b'\r'),
    (b'"', b'"'),
    (b'\\', b'\\'),
];

/// Writes bytes between double quotes, as Go's `%q` does.
pub fn quote(bytes: &[u8]) -> String {
    let mut quoted = String::from('"');
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            let is_invisible = character.is_control() || (character.is_whitespace() && character != ' ');
            match ESCAPES.iter().find(|&&(_, byte)| character == char::from(byte)) {
                Some(&(letter, _)) => quoted.extend(['\\', letter.into()]),
                None if is_invisible => quoted += &escape_char(character),
                None => quoted.push(character),
            }
        }
        quoted += &escape_bytes(chunk.invalid());
    }
    quoted + "\""
}

/// Writes a control or space character by its number, as `\x1b` or `\u009b`.
pub fn escape_char(character: char) -> String {
    if character.is_ascii() {
        escape_bytes(&[character as u8])
    } else {
        format!("\\u{:04x}", u32::from(character))
    }
}

/// Writes every byte by its number, as `\x61`.
pub fn escape_bytes(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("\\x{byte:02x}")).collect()
}

/// Takes one double-quoted string from the front of `rest`. Returns `None` for a bad quote or escape.
pub fn unquote(rest: &mut &[u8]) -> Option<Vec<u8>> {
    *rest = rest.strip_prefix(b"\"")?;
    let mut bytes = Vec::new();
    loop {
        match *rest.split_off_first()? {
            b'"' => return Some(bytes),
            b'\\' => unescape(rest, &mut bytes)?,
            byte => bytes.push(byte),
        }
    }
}

/// Takes what follows a backslash from the front of `rest`, and adds the bytes that it stands for to `bytes`.
fn unescape(rest: &mut &[u8], bytes: &mut Vec<u8>) -> Option<()> {
    if rest.first()?.is_ascii_digit() {
        let octal = take_number(rest, 3, 8)?;
        bytes.push(octal.try_into().ok()?);
        return Some(());
    }
    match *rest.split_off_first()? {
        b'x' => bytes.push(take_number(rest, 2, 16)? as u8),
        letter @ (b'u' | b'U') => {
            let digits = if letter == b'u' { 4 } else { 8 };
            let character = char::from_u32(take_number(rest, digits, 16)?)?;
            bytes.extend(character.to_string().bytes());
        }
        letter => {
            let &(_, byte) = ESCAPES.iter().find(|&&(known, _)| known == letter)?;
            bytes.push(byte);
        }
    }
    Some(())
}

/// Takes a number of exactly `digits` digits from the front of `rest`.
fn take_number(rest: &mut &[u8], digits: usize, radix: u32) -> Option<u32> {
    let mut number = 0;
    for &digit in rest.split_off(..digits)? {
        number = number * radix + char::from(digit).to_digit(radix)?;
    }
    Some(number)
}

/// Splits a line into bare, single-quoted and double-quoted words. Returns `None` for a bad quote or escape.
pub fn split_words(line: &[u8]) -> Option<Vec<OsString>> {
    let mut rest = line.trim_ascii();
    let mut words = Vec::new();
    while let Some(first) = rest.first() {
        let word = match first {
            b'"' => unquote(&mut rest)?,
            b'\'' => {
                // Single quotes know no escapes.
                let length = rest[1..].iter().position(|&byte| byte == b'\'')?;
                let with_quotes = rest.split_off(..length + 2)?;
                with_quotes[1..=length].to_vec()
            }
            _ => {
                let length = rest.iter().position(u8::is_ascii_whitespace).unwrap_or(rest.len());
                rest.split_off(..length)?.to_vec()
            }
        };
        words.push(OsString::from_vec(word));
        rest = rest.trim_ascii_start();
    }
    Some(words)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoting_matches_go_and_reads_back() {
        assert_eq!(quote(b"a\"\\\n\x00\x7f\xff\xc3\xa9\xc2\x9b"), r#""a\"\\\n\x00\x7f\xffé\u009b""#);
        let every_byte: Vec<u8> = (0..=255).collect();
        assert_eq!(unquote(&mut quote(&every_byte).as_bytes()), Some(every_byte));
    }

    #[test]
    fn lines_split_into_words() {
        assert_eq!(
            split_words(br#" put 'a \n' "\101\x42\u00e9 \"" '' c"d "#).unwrap(),
            ["put", "a \\n", "ABé \"", "", "c\"d"]
        );
        for line in [r#""open"#, "'open", r#""\q""#, r#""\x1""#, r#""\777""#, r#""\ud800""#, r#""\"#] {
            assert_eq!(split_words(line.as_bytes()), None, "{line}");
        }
    }
}
