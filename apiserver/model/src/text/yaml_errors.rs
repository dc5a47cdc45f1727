//! The errors of reading YAML, with the messages of Go's YAML parser.

use serde_saphyr::granit_parser::{ErrorKind, ScanError};

use crate::DecodeError;
use crate::value_ext::MAX_DEPTH;

/// Why a text is not a YAML document that can be turned into JSON.
#[derive(Debug, thiserror::Error)]
pub(super) enum YamlError {
    #[error("yaml: {}", describe_syntax_error(.0))]
    Syntax(ScanError),
    #[error("yaml: {0}")]
    Encoding(&'static str),
    #[error("yaml: control characters are not allowed")]
    ControlCharacter,
    #[error("yaml: found unexpected end of stream")]
    UnexpectedEnd,
    #[error("yaml: did not find expected node content")]
    MissingContent,
    #[error("yaml: exceeded max depth of {MAX_DEPTH}")]
    TooDeep,
    #[error(transparent)]
    OverBudget(#[from] DecodeError),
    #[error("yaml: document contains excessive aliasing: {0}")]
    ExcessiveAliasing(DecodeError),
    #[error("yaml: unknown anchor '{0:.256}' referenced")]
    UnknownAnchor(String),
    #[error("yaml: anchor '{0:.256}' value contains itself")]
    RecursiveAnchor(String),
    #[error("yaml: map merge requires map or sequence of maps as the value")]
    InvalidMerge,
    /// An infinity or NaN, which JSON cannot hold.
    #[error("json: unsupported value: {0}")]
    NotFinite(&'static str),
    #[error("yaml: !!binary value contains invalid base64 data")]
    InvalidBinary,
    #[error("yaml: cannot decode !!{found} `{text:.256}` as a !!{tag}")]
    TagMismatch { found: &'static str, text: String, tag: String },
    #[error("unsupported map key of type: %!s(<nil>), key: <nil>")]
    NullKey,
    #[error("yaml: invalid map key")]
    CollectionKey,
}

fn describe_syntax_error(error: &ScanError) -> String {
    use ErrorKind::*;

    let line = error.marker().line();
    // Go counts lines from zero in errors of structure, and from one in errors within a token.
    let line_from_zero = line.saturating_sub(1);
    let (go_line, problem) = match error.kind() {
        ExpectedBlockMappingKey | InvalidIndentation => (line_from_zero, "did not find expected key"),
        ExpectedBlockSequenceEntry => (line_from_zero, "did not find expected '-' indicator"),
        ExpectedNodeContent => (line_from_zero, "did not find expected node content"),
        ExpectedFlowSequenceSeparator => (line_from_zero, "did not find expected ',' or ']'"),
        ExpectedFlowMappingSeparator => (line_from_zero, "did not find expected ',' or '}'"),
        UnclosedFlowCollection { open: '[' } | MismatchedFlowCollectionEnd { open: '[', .. } => {
            (line, "did not find expected ',' or ']'")
        }
        UnclosedFlowCollection { .. } | MismatchedFlowCollectionEnd { .. } => {
            (line, "did not find expected ',' or '}'")
        }
        MappingValueNotAllowed | InvalidColonPlacement => (line, "mapping values are not allowed in this context"),
        BlockSequenceEntryNotAllowed => (line, "block sequence entries are not allowed in this context"),
        SimpleKeyExpected | InvalidSimpleKey => (line, "could not find expected ':'"),
        UnexpectedCharacter { .. } | TabNotAllowed | TabInBlockIndentation => {
            (line, "found character that cannot start any token")
        }
        TabInIndentation | TabInPlainScalar => (line, "found a tab character that violates indentation"),
        UnclosedQuotedScalar => (line, "found unexpected end of stream"),
        UnknownQuotedScalarEscape => (line, "found unknown escape character"),
        RecursionLimitExceeded => (line, "exceeded max depth"),
        _ => (line, &*error.info()),
    };
    // Go names no line for an error in the first.
    if line > 1 {
        format!("line {go_line}: {problem}")
    } else {
        problem.to_owned()
    }
}
