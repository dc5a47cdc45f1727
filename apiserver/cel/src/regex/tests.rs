use super::*;

fn regex(source: &str) -> Result<Regex, String> {
    Regex::new(source).map_err(|error| error.to_string())
}

fn find_all(source: &str, text: &str) -> Vec<String> {
    regex(source)
        .unwrap()
        .find_all(text, usize::MAX, |matched, _| Ok::<_, ()>(matched.to_owned()))
        .unwrap()
}

/// The messages are kube-apiserver 1.34's.
#[test]
fn what_go_refuses_is_refused_in_its_words() {
    for (source, message) in [
        ("(a", "missing closing ): `(a`"),
        ("a)", "unexpected ): `a)`"),
        ("b[a", "missing closing ]: `[a`"),
        ("a{2}{3}", "invalid nested repetition operator: `{2}{3}`"),
        ("a*??", "invalid nested repetition operator: `*??`"),
        ("(?i)*", "missing argument to repetition operator: `*`"),
        ("a{1001}", "invalid repeat count: `{1001}`"),
        ("a{2,1}", "invalid repeat count: `{2,1}`"),
        ("(a{11}){100}", "invalid repeat count: `{100}`"),
        ("(?=a)", "invalid or unsupported Perl syntax: `(?=`"),
        ("(?-)a", "invalid or unsupported Perl syntax: `(?-)`"),
        ("(?<!a)b", "invalid named capture: `(?<!a)b`"),
        ("(?P<a-b>x)", "invalid named capture: `(?P<a-b>`"),
        (r"\1", r"invalid escape sequence: `\1`"),
        (r"\u0041", r"invalid escape sequence: `\u`"),
        (r"[a-\d]", r"invalid escape sequence: `\d`"),
        (r"\x{110000}", r"invalid escape sequence: `\x{110000`"),
        ("a\\", "trailing backslash at end of expression: ``"),
        ("[z-a]", "invalid character class range: `z-a`"),
        ("[[:foo:]]", "invalid character class range: `[:foo:]`"),
        (r"\p{Alphabetic}", r"invalid character class range: `\p{Alphabetic}`"),
    ] {
        assert_eq!(regex(source).unwrap_err(), format!("error parsing regexp: {message}"));
    }
}

#[test]
fn matches_are_those_of_go() {
    for (source, text, expected) in [
        (r"\p{L}{4,600}", "die straße 12 東京都庁", &["straße", "東京都庁"][..]),
        (r"[\p{greek}\d]+|\P{^Han}", "λόγος1 ٣ 京", &["λόγος1", "京"]),
        (r"\w+\b", "é_a1é", &["_a1"]),
        (r"(?i)k|(?-i:É)|ß", "K\u{212A}éÉẞ", &["K", "\u{212A}", "É", "ẞ"]),
        (r"(?i)[^k]", "kKé", &["é"]),
        (r"(?P<x>a)|(?P<x>b)", "ab", &["a", "b"]),
        (r"a{01}|x{,2}|\Q.*\E+", "a{01} x{,2} .**", &["a{01}", "x{,2}", ".**"]),
        (r"[]a[]+|[\w-.]", "][a-", &["][a", "-"]),
        (r"\101\x42\x{e9}\x{D800}?\p{Zl}", "ABé\u{2028}", &["ABé\u{2028}"]),
        (r"(?m)^.+?$", "é\n\u{10FFFF}b", &["é", "\u{10FFFF}b"]),
        (r"(?U)a+|(?s)b.", "aab\n", &["a", "a", "b\n"]),
        (r"é*", "東éé東", &["", "éé", ""]),
    ] {
        assert_eq!(find_all(source, text), expected, "{source}");
    }
}

#[test]
fn a_large_class_repeated_is_small() {
    let letters = Regex::with_size_limit(r"^[\p{L}\p{N} '-]{1,1000}$", 1 << 20).unwrap();
    assert!(letters.engine.memory_usage() < 1 << 20, "{}", letters.engine.memory_usage());
    assert!(letters.is_match(&"é".repeat(1000)));
    assert!(!letters.is_match(&"é".repeat(1001)));
    assert!(!letters.is_match("é→"));
}

#[test]
fn size_and_depth_are_limited() {
    let nested = |depth| "(a".repeat(depth) + &")*".repeat(depth);
    assert!(regex(&nested(120)).unwrap().is_match("aa"));
    assert!(regex(&nested(5000)).unwrap_err().contains("nests too deeply"));
    for source in [r"\pL".repeat(100), "a{1000}".repeat(10), format!("[{}", "[:".repeat(1000))] {
        assert!(Regex::with_size_limit(&source, 32 << 10).unwrap_err().to_string().contains("too large"));
    }
}

/// The `regex` crate's syntax agrees with Go's on these parts, and it matches the text as it is.
#[test]
fn the_small_alphabet_changes_no_match() {
    let seed = fastrand::u64(..);
    println!("seed {seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    let parts = ["a", "é", "東", ".", r"\p{Greek}", "[^é]", "[a-λ]", "[ω-東]", "(é|λ)", "(?i:É)"];
    let characters = ['a', 'é', 'É', 'λ', 'ω', '東', '\n', '\u{80}', '😀'];
    for _ in 0..200 {
        let mut source = String::new();
        for _ in 0..3 {
            source += random.choice(parts).unwrap();
            source += random.choice(["", "?", "+", "*?", "{1,2}"]).unwrap();
        }
        let text: String = (0..20).map(|_| random.choice(characters).unwrap()).collect();
        let expected: Vec<_> =
            ::regex::Regex::new(&source).unwrap().find_iter(&text).map(|matched| matched.as_str()).collect();
        assert_eq!(find_all(&source, &text), expected, "{source} in {text:?}");
    }
}
