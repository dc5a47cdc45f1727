//! A definition in a group under `k8s.io` or `kubernetes.io` must have an annotation that says where it was approved.

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::Value;

const POLICY: &str = "https://github.com/kubernetes/enhancements/pull/1111";
const ANNOTATION: &str = "api-approved.kubernetes.io";

/// What a definition's annotation says.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Approval {
    /// The annotation is a URL.
    Approved,
    /// The annotation begins with `unapproved`, which is allowed.
    Unapproved,
    Missing,
    Invalid,
}

impl Approval {
    /// `None` for a group that needs no approval.
    pub fn of(definition: &Value) -> Option<Self> {
        let group = format!(".{}", definition["spec"]["group"].text());
        if !group.ends_with(".k8s.io") && !group.ends_with(".kubernetes.io") {
            return None;
        }
        Some(match annotation(definition) {
            "" => Self::Missing,
            text if text.starts_with("unapproved") => Self::Unapproved,
            text if is_url_with_host(text) => Self::Approved,
            _ => Self::Invalid,
        })
    }

    /// The reason in the definition's condition.
    pub fn reason(self) -> &'static str {
        match self {
            Self::Approved => "ApprovedAnnotation",
            Self::Unapproved => "UnapprovedAnnotation",
            Self::Missing => "MissingAnnotation",
            Self::Invalid => "InvalidAnnotation",
        }
    }

    /// The message in the definition's condition, and in a validation error.
    pub fn message(self, definition: &Value) -> String {
        let rule = format!("protected groups must have approval annotation {ANNOTATION:?}");
        match self {
            Self::Approved => format!("approved in {}", annotation(definition)),
            Self::Unapproved => format!("not approved: {:?}", annotation(definition)),
            Self::Missing => format!("{rule}, see {POLICY}"),
            Self::Invalid => format!("{rule} with either a URL or a reason starting with \"unapproved\", see {POLICY}"),
        }
    }
}

/// Refuses a missing or invalid annotation, unless the stored definition has the same fault.
pub fn validate(definition: &Value, old: Option<&Value>, errors: &mut FieldErrors) {
    let Some(approval) = Approval::of(definition) else { return };
    if old.and_then(Approval::of) == Some(approval) {
        return;
    }
    let field = format_args!("metadata.annotations[{ANNOTATION}]");
    match approval {
        Approval::Missing => errors.required(field, approval.message(definition)),
        Approval::Invalid => errors.invalid(field, annotation(definition), approval.message(definition)),
        Approval::Approved | Approval::Unapproved => {}
    }
}

fn is_url_with_host(text: &str) -> bool {
    let has_host = text
        .split_once("://")
        .is_some_and(|(_, rest)| !rest.is_empty() && !rest.starts_with(['/', '?']));
    has_host && !text.starts_with('/') && keelson_cel::has_format("uri", text)
}

fn annotation(definition: &Value) -> &str {
    definition["metadata"]["annotations"][ANNOTATION].text()
}
