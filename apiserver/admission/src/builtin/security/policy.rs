//! Which standard a namespace is held to in each mode, by its labels and the server's defaults.

use std::fmt;

use keelson_model::status::FieldErrors;
use serde_json::Value;

pub const MODES: [&str; 3] = ["enforce", "audit", "warn"];
/// For each mode, the labels of its level and its version.
pub const LABELS: [[&str; 2]; 3] = [
    ["pod-security.kubernetes.io/enforce", "pod-security.kubernetes.io/enforce-version"],
    ["pod-security.kubernetes.io/audit", "pod-security.kubernetes.io/audit-version"],
    ["pod-security.kubernetes.io/warn", "pod-security.kubernetes.io/warn-version"],
];
const LATEST: u64 = u64::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Privileged,
    Baseline,
    Restricted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standard {
    pub level: Level,
    /// The minor version of Kubernetes whose rules count.
    pub minor: u64,
}

/// In the order of `MODES`.
#[derive(Clone, Copy)]
pub struct Policy(pub [Standard; 3]);

impl Standard {
    /// `None` if it allows everything, whatever its version.
    pub fn binding(self) -> Option<Self> {
        Some(self).filter(|standard| standard.level != Level::Privileged)
    }
}

impl fmt::Display for Standard {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let level = ["privileged", "baseline", "restricted"][self.level as usize];
        match self.minor {
            LATEST => write!(formatter, "{level}:latest"),
            minor => write!(formatter, "{level}:v1.{minor}"),
        }
    }
}

impl Policy {
    pub const OPEN: Self = Self([Standard { level: Level::Privileged, minor: LATEST }; 3]);

    /// These defaults, overridden by a namespace's labels. Warnings follow what is enforced, unless they are set.
    pub fn under(self, labels: &Value) -> (Self, FieldErrors) {
        let (Self([mut enforce, audit, mut warn]), errors) = self.with(labels);
        let has = |label: &str| !labels[label].is_null();
        match labels[LABELS[0][0]].as_str().map(level) {
            // A slip of the pen must not open a namespace.
            Some(None) => enforce.level = Level::Restricted,
            Some(Some(level)) if level > warn.level && !has(LABELS[2][0]) => {
                warn = Standard { level, minor: if has(LABELS[2][1]) { warn.minor } else { enforce.minor } };
            }
            _ => {}
        }
        (Self([enforce, audit, warn]), errors)
    }

    pub fn with(mut self, labels: &Value) -> (Self, FieldErrors) {
        let mut errors = FieldErrors::default();
        for (standard, [level_label, version_label]) in self.0.iter_mut().zip(LABELS) {
            let mut fault =
                |label: &str, text: &str, why| errors.invalid(format!("metadata.labels[{label}]"), text, why);
            if let Some(text) = labels[level_label].as_str() {
                standard.level = level(text).unwrap_or_else(|| {
                    fault(level_label, text, "must be one of privileged, baseline, restricted");
                    Level::Privileged
                });
            }
            if let Some(text) = labels[version_label].as_str() {
                standard.minor = minor(text).unwrap_or_else(|| {
                    fault(version_label, text, r#"must be "latest" or "v1.x""#);
                    LATEST
                });
            }
        }
        (self, errors)
    }
}

fn level(text: &str) -> Option<Level> {
    match text {
        "privileged" => Some(Level::Privileged),
        "baseline" => Some(Level::Baseline),
        "restricted" => Some(Level::Restricted),
        _ => None,
    }
}

fn minor(text: &str) -> Option<u64> {
    let Some(digits) = text.strip_prefix("v1.") else {
        return (text == "latest").then_some(LATEST);
    };
    digits.parse().ok().filter(|minor: &u64| minor.to_string() == digits)
}
