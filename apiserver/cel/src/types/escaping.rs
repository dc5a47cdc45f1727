//! How an expression spells a property whose name is not a valid identifier: `a-b` is `a__dash__b`, and `if` is
//! `__if__`.

const RESERVED_WORDS: [&str; 21] = [
    "true",
    "false",
    "null",
    "in",
    "as",
    "break",
    "const",
    "continue",
    "else",
    "for",
    "function",
    "if",
    "import",
    "let",
    "loop",
    "package",
    "namespace",
    "return",
    "var",
    "void",
    "while",
];

/// Whether CEL forbids `word` as the name of a variable or a function.
pub fn is_reserved(word: &str) -> bool {
    RESERVED_WORDS.contains(&word)
}

/// The name of the property that `identifier` stands for, or `None` if the identifier has an invalid escape.
pub(super) fn unescape(identifier: &str) -> Option<String> {
    if let Some(word) = identifier.strip_prefix("__").and_then(|rest| rest.strip_suffix("__"))
        && is_reserved(word)
    {
        return Some(word.to_owned());
    }

    let mut name = String::new();
    let mut rest = identifier;
    while let Some((plain, after_opening)) = rest.split_once("__") {
        // In a run of more than two underscores, the last two open the escape and the others belong to the name.
        let escape = after_opening.trim_start_matches('_');
        let extra_underscores = &after_opening[..after_opening.len() - escape.len()];
        let (code, after_escape) = escape.split_once("__")?;
        let replacement = match code {
            "underscores" => "__",
            "dot" => ".",
            "dash" => "-",
            "slash" => "/",
            _ => return None,
        };
        name.extend([plain, extra_underscores, replacement]);
        rest = after_escape;
    }
    Some(name + rest)
}
