//! A definition in one of Kubernetes' own groups must say who approved it.

use keelson_model::ValueExt;
use keelson_model::status::FieldErrors;
use serde_json::Value;

const POLICY: &str = "https://github.com/kubernetes/enhancements/pull/1111";
const ANNOTATION: &str = "api-approved.kubernetes.io";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Approval {
    Approved,
    Unapproved,
    Missing,
    Invalid,
}

impl Approval {
    /// `None` for a group that needs no approval.
    pub fn of(definition: &Value) -> Option<Self> {
        let group = format!(".{}", definition["spec"]["group"].text());
        let text = annotation(definition);
        let has_host = text.split_once("://").is_some_and(|(_, rest)| rest.starts_with(|first| !"/?".contains(first)));
        (group.ends_with(".k8s.io") || group.ends_with(".kubernetes.io")).then(|| match text {
            "" => Self::Missing,
            _ if text.starts_with("unapproved") => Self::Unapproved,
            _ if has_host && !text.starts_with('/') && keelson_cel::has_format("uri", text) => Self::Approved,
            _ => Self::Invalid,
        })
    }

    /// The reason and the message of its condition.
    pub fn explain(self, definition: &Value) -> (&'static str, String) {
        let needed = format!("protected groups must have approval annotation {ANNOTATION:?}");
        match self {
            Self::Approved => ("ApprovedAnnotation", format!("approved in {}", annotation(definition))),
            Self::Unapproved => ("UnapprovedAnnotation", format!("not approved: {:?}", annotation(definition))),
            Self::Missing => ("MissingAnnotation", format!("{needed}, see {POLICY}")),
            Self::Invalid => (
                "InvalidAnnotation",
                format!("{needed} with either a URL or a reason starting with \"unapproved\", see {POLICY}"),
            ),
        }
    }
}

pub fn check(definition: &Value, old: Option<&Value>, errors: &mut FieldErrors) {
    let field = format_args!("metadata.annotations[{ANNOTATION}]");
    match Approval::of(definition) {
        state if state == old.and_then(Approval::of) => {}
        Some(state @ Approval::Missing) => errors.required(field, &state.explain(definition).1),
        Some(state @ Approval::Invalid) => errors.invalid(field, annotation(definition), &state.explain(definition).1),
        _ => {}
    }
}

fn annotation(definition: &Value) -> &str {
    definition["metadata"]["annotations"][ANNOTATION].text()
}
