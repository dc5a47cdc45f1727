//! Small syntaxes that several crates read or write, each written once.

pub mod flags;
pub mod go;

use std::borrow::Cow;

/// What some editors put at the start of a UTF-8 file. It is not part of the text.
pub const BYTE_ORDER_MARK: &str = "\u{feff}";

/// The contents of a file, without a byte order mark at its start.
pub fn strip_byte_order_mark(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(BYTE_ORDER_MARK.as_bytes()).unwrap_or(bytes)
}

/// Quotes one word of a command that the user may paste into a shell.
pub fn shell_quote(word: &str) -> Cow<'_, str> {
    shlex::Quoter::new()
        .allow_nul(true)
        .quote(word)
        .expect("NUL is the only character that can be refused")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_leading_byte_order_mark_is_stripped() {
        assert_eq!(strip_byte_order_mark("\u{feff}a\u{feff}".as_bytes()), "a\u{feff}".as_bytes());
        assert_eq!(strip_byte_order_mark(b"a"), b"a");
    }

    #[test]
    fn a_quoted_word_stays_one_word() {
        assert_eq!(shell_quote("/var/lib/system:node-1.a_b"), "/var/lib/system:node-1.a_b");
        for word in ["", "a b", "it's", "$(reboot)", "a;b"] {
            assert_ne!(shell_quote(word), word);
            assert_eq!(shlex::split(&shell_quote(word)), Some(vec![word.to_owned()]));
        }
    }
}
