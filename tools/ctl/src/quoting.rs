//! Go's quoted strings, which etcdctl reads in `txn` and `watch -i`, and writes in `fields` and in variables.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

/// Each escape letter, and the byte that it stands for.
const ESCAPES: [(u8, u8); 9] =
    [(b'a', 7), (b'b', 8), (b't', 9), (b'n', 10), (b'v', 11), (b'f', 12), (b'r', 13), (b'"', b'"'), (b'\\', b'\\')];

pub fn quote(bytes: &[u8]) -> String {
    let mut quoted = String::from('"');
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match ESCAPES.iter().find(|&&(_, byte)| c == char::from(byte)) {
                Some(&(letter, _)) => quoted.extend(['\\', letter.into()]),
                None if c.is_control() || (c.is_whitespace() && c != ' ') => quoted += &escape(c),
                None => quoted.push(c),
            }
        }
        quoted += &hex(chunk.invalid());
    }
    quoted + "\""
}

/// Writes a control or space character by its number.
pub fn escape(c: char) -> String {
    if c.is_ascii() {
        hex(&[c as u8])
    } else {
        format!("\\u{:04x}", u32::from(c))
    }
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("\\x{byte:02x}")).collect()
}

/// Takes one double-quoted string from the front of `rest`.
pub fn unquote(rest: &mut &[u8]) -> Option<Vec<u8>> {
    let number = |rest: &mut &[u8], digits: usize, radix| {
        rest.split_off(..digits)?
            .iter()
            .try_fold(0, |n, &digit| Some(n * radix + char::from(digit).to_digit(radix)?))
    };
    *rest = rest.strip_prefix(b"\"")?;
    let mut bytes = Vec::new();
    loop {
        match *rest.split_off_first()? {
            b'"' => return Some(bytes),
            b'\\' if rest.first()?.is_ascii_digit() => bytes.push(number(rest, 3, 8)?.try_into().ok()?),
            b'\\' => match *rest.split_off_first()? {
                b'x' => bytes.push(number(rest, 2, 16)? as u8),
                letter @ (b'u' | b'U') => {
                    let c = char::from_u32(number(rest, if letter == b'u' { 4 } else { 8 }, 16)?)?;
                    bytes.extend(c.to_string().bytes());
                }
                letter => bytes.push(ESCAPES.iter().find(|escape| escape.0 == letter)?.1),
            },
            byte => bytes.push(byte),
        }
    }
}

/// Splits a line into bare, single-quoted and double-quoted words. Gives `None` for a bad quote or escape.
pub fn words(line: &[u8]) -> Option<Vec<OsString>> {
    let mut rest = line.trim_ascii();
    let mut words = Vec::new();
    while let Some(first) = rest.first() {
        words.push(OsString::from_vec(match first {
            b'"' => unquote(&mut rest)?,
            b'\'' => {
                let length = rest[1..].iter().position(|&byte| byte == b'\'')?;
                rest.split_off(..length + 2)?[1..=length].to_vec()
            }
            _ => rest.split_off(..rest.iter().position(u8::is_ascii_whitespace).unwrap_or(rest.len()))?.to_vec(),
        }));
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
            words(br#" put 'a \n' "\101\x42\u00e9 \"" '' c"d "#).unwrap(),
            ["put", "a \\n", "ABé \"", "", "c\"d"]
        );
        for line in [r#""open"#, "'open", r#""\q""#, r#""\x1""#, r#""\777""#, r#""\ud800""#, r#""\"#] {
            assert_eq!(words(line.as_bytes()), None, "{line}");
        }
    }
}
