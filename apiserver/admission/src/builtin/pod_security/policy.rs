//! Which standard a namespace is held to in each mode, by its labels and the server's defaults.

use std::fmt;

use keelson_model::status::FieldErrors;
use serde_json::Value;

/// The version `latest`, which is above every real one.
const LATEST: u64 = u64::MAX;

/// The levels of the Pod Security Standards, from the most permissive to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Privileged,
    Baseline,
    Restricted,
}

impl Level {
    fn name(self) -> &'static str {
        match self {
            Self::Privileged => "privileged",
            Self::Baseline => "baseline",
            Self::Restricted => "restricted",
        }
    }

    fn parse(text: &str) -> Option<Self> {
        [Self::Privileged, Self::Baseline, Self::Restricted]
            .into_iter()
            .find(|level| level.name() == text)
    }
}

/// A level as one version of Kubernetes defined it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Standard {
    pub level: Level,
    /// The `x` of `v1.x`.
    pub minor_version: u64,
}

impl Standard {
    /// Whether the standard allows everything. Its version then makes no difference.
    pub fn is_privileged(self) -> bool {
        self.level == Level::Privileged
    }

    pub fn is_equivalent_to(self, other: Self) -> bool {
        self == other || (self.is_privileged() && other.is_privileged())
    }

    /// This standard with whatever `labels` say about `mode`. An invalid level counts as privileged, and an invalid
    /// version as the latest.
    fn overridden_by(mut self, labels: &Value, mode: Mode, errors: &mut FieldErrors) -> Self {
        let mut report =
            |label: &str, text: &str, rule| errors.invalid(format!("metadata.labels[{label}]"), text, rule);
        if let Some(text) = labels[mode.level_label()].as_str() {
            self.level = Level::parse(text).unwrap_or_else(|| {
                report(mode.level_label(), text, "must be one of privileged, baseline, restricted");
                Level::Privileged
            });
        }
        if let Some(text) = labels[mode.version_label()].as_str() {
            self.minor_version = parse_minor_version(text).unwrap_or_else(|| {
                report(mode.version_label(), text, r#"must be "latest" or "v1.x""#);
                LATEST
            });
        }
        self
    }
}

impl fmt::Display for Standard {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let level = self.level.name();
        match self.minor_version {
            LATEST => write!(formatter, "{level}:latest"),
            minor => write!(formatter, "{level}:v1.{minor}"),
        }
    }
}

/// Parses `latest` or `v1.x`, where `x` has no sign and no leading zero.
fn parse_minor_version(text: &str) -> Option<u64> {
    if text == "latest" {
        return Some(LATEST);
    }
    let digits = text.strip_prefix("v1.")?;
    let minor: u64 = digits.parse().ok()?;
    (minor.to_string() == digits).then_some(minor)
}

/// What happens to a pod that violates a standard.
#[derive(Clone, Copy)]
pub enum Mode {
    Enforce,
    Audit,
    Warn,
}

impl Mode {
    pub const ALL: [Self; 3] = [Self::Enforce, Self::Audit, Self::Warn];

    pub fn name(self) -> &'static str {
        match self {
            Self::Enforce => "enforce",
            Self::Audit => "audit",
            Self::Warn => "warn",
        }
    }

    pub fn level_label(self) -> &'static str {
        match self {
            Self::Enforce => "pod-security.kubernetes.io/enforce",
            Self::Audit => "pod-security.kubernetes.io/audit",
            Self::Warn => "pod-security.kubernetes.io/warn",
        }
    }

    pub fn version_label(self) -> &'static str {
        match self {
            Self::Enforce => "pod-security.kubernetes.io/enforce-version",
            Self::Audit => "pod-security.kubernetes.io/audit-version",
            Self::Warn => "pod-security.kubernetes.io/warn-version",
        }
    }
}

/// The standard of each mode.
#[derive(Clone, Copy)]
pub struct Policy {
    pub enforce: Standard,
    pub audit: Standard,
    pub warn: Standard,
}

impl Policy {
    pub const PRIVILEGED: Self = {
        let privileged = Standard { level: Level::Privileged, minor_version: LATEST };
        Self { enforce: privileged, audit: privileged, warn: privileged }
    };

    pub fn standard(self, mode: Mode) -> Standard {
        match mode {
            Mode::Enforce => self.enforce,
            Mode::Audit => self.audit,
            Mode::Warn => self.warn,
        }
    }

    /// Returns the policy of `namespace`, for which `self` has the defaults, and the errors in its labels.
    pub fn for_namespace(self, namespace: &Value) -> (Self, FieldErrors) {
        let labels = &namespace["metadata"]["labels"];
        let (mut policy, errors) = self.overridden_by(labels);
        let Some(enforce_label) = labels[Mode::Enforce.level_label()].as_str() else {
            return (policy, errors);
        };
        match Level::parse(enforce_label) {
            // A misspelled level must not open the namespace.
            None => policy.enforce.level = Level::Restricted,
            // Warnings follow a stricter enforced level unless they are set, so that a workload is warned of what will
            // stop its pods.
            Some(level) if level > policy.warn.level && labels[Mode::Warn.level_label()].is_null() => {
                policy.warn.level = level;
                if labels[Mode::Warn.version_label()].is_null() {
                    policy.warn.minor_version = policy.enforce.minor_version;
                }
            }
            Some(_) => {}
        }
        (policy, errors)
    }

    /// Applies each of `labels` to its own mode, and returns the errors in them.
    pub fn overridden_by(self, labels: &Value) -> (Self, FieldErrors) {
        let mut errors = FieldErrors::default();
        let policy = Self {
            enforce: self.enforce.overridden_by(labels, Mode::Enforce, &mut errors),
            audit: self.audit.overridden_by(labels, Mode::Audit, &mut errors),
            warn: self.warn.overridden_by(labels, Mode::Warn, &mut errors),
        };
        (policy, errors)
    }
}
