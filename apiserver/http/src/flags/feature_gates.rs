//! `--feature-gates`. No gate can be changed, so a setting is taken only if this server already behaves as it asks.

use std::collections::BTreeMap;

use keelson_text::go::parse_bool;

/// The keys that set every gate of a stage that is not set by name, each with its stage.
const STAGE_WILDCARDS: [(&str, &str); 2] = [("AllAlpha", "alpha"), ("AllBeta", "beta")];
/// How many gates an error names.
const MAX_NAMED_GATES: usize = 10;

/// A line of `gates.txt`.
struct Gate {
    name: &'static str,
    stage: &'static str,
    /// The value with which this server behaves.
    value: bool,
    scope: Scope,
}

/// What a gate affects, which decides whether its other value is accepted.
#[derive(PartialEq, Eq)]
enum Scope {
    /// The gate changes what API clients see.
    Api,
    /// Kubernetes itself allows no other value.
    Locked,
    /// The gate concerns other programs or kube-apiserver's internals, so either value is accepted.
    Other,
}

/// Why `--feature-gates` is refused.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{0:?} must be NAME=true or NAME=false")]
    Malformed(String),
    #[error("component not registered: {0}")]
    UnknownComponent(String),
    #[error("unrecognized feature gate: {0}")]
    UnknownGate(String),
    #[error("cannot set feature gate {name} to {}, feature is locked to {value}", !value)]
    Locked { name: &'static str, value: bool },
    #[error("this server cannot behave as asked by {}", abbreviate(.0))]
    NotServed(Vec<String>),
}

fn abbreviate(settings: &[String]) -> String {
    match settings.split_at_checked(MAX_NAMED_GATES) {
        Some((named, rest)) if !rest.is_empty() => format!("{} and {} more", named.join(", "), rest.len()),
        _ => settings.join(", "),
    }
}

fn gates() -> impl Iterator<Item = Gate> {
    include_str!("gates.txt").lines().filter(|line| !line.starts_with('#')).map(|line| {
        let [name, stage, value, scope] = line.split(' ').collect::<Vec<_>>()[..] else {
            unreachable!("a line of gates.txt has four words")
        };
        let scope = match scope {
            "api" => Scope::Api,
            "locked" => Scope::Locked,
            "other" => Scope::Other,
            _ => unreachable!("gates.txt names one of the three scopes"),
        };
        Gate { name, stage, value: value == "true", scope }
    })
}

/// Each setting is `NAME=BOOL` or `kube:NAME=BOOL`. Of two for one gate, the later counts.
pub fn validate(settings: &[String]) -> Result<(), Error> {
    let requested = parse(settings)?;
    let mut not_served = Vec::new();
    for gate in gates() {
        let wildcard = STAGE_WILDCARDS.iter().find(|(_, stage)| *stage == gate.stage).map(|(name, _)| *name);
        let setting = requested.get_key_value(gate.name).or_else(|| requested.get_key_value(wildcard?));
        let Some((&key, &value)) = setting else {
            continue;
        };
        if value == gate.value {
            continue;
        }
        match gate.scope {
            Scope::Locked => return Err(Error::Locked { name: gate.name, value: gate.value }),
            Scope::Api if key == gate.name => not_served.push(format!("{key}={value}")),
            Scope::Api => not_served.push(format!("{}={value} (through {key})", gate.name)),
            Scope::Other => {}
        }
    }
    if not_served.is_empty() {
        Ok(())
    } else {
        Err(Error::NotServed(not_served))
    }
}

fn parse(settings: &[String]) -> Result<BTreeMap<&str, bool>, Error> {
    let mut requested = BTreeMap::new();
    for setting in settings.iter().filter(|setting| !setting.trim().is_empty()) {
        let (component, pair) = setting.split_once(':').unwrap_or(("", setting));
        if !matches!(component.trim(), "" | "kube") {
            return Err(Error::UnknownComponent(component.to_owned()));
        }
        let malformed = || Error::Malformed(setting.clone());
        let (name, value) = pair.split_once('=').ok_or_else(malformed)?;
        let name = name.trim();
        if !gates().any(|gate| gate.name == name) && !STAGE_WILDCARDS.iter().any(|(wildcard, _)| *wildcard == name) {
            return Err(Error::UnknownGate(name.to_owned()));
        }
        requested.insert(name, parse_bool(value.trim()).ok_or_else(malformed)?);
    }
    Ok(requested)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn validate_line(line: &str) -> Result<(), String> {
        validate(&Vec::from_iter(line.split(',').map(str::to_owned))).map_err(|error| error.to_string())
    }

    #[test]
    fn what_is_served_and_what_concerns_others_is_accepted() {
        for line in [
            "ImageVolume=false,kube:MutatingAdmissionPolicy=True, SidecarContainers = 1,",
            "KubeletInUserNamespace=true,RotateKubeletServerCertificate=false,SchedulerAsyncPreemption=false",
            "AllAlpha=false",
            "ImageVolume=true,ImageVolume=false",
        ] {
            assert_eq!(validate_line(line), Ok(()), "{line}");
        }
    }

    #[test]
    fn anything_else_is_refused_by_name() {
        for (line, cause) in [
            ("ImageVolume=true", "asked by ImageVolume=true"),
            ("kube:WatchList=false", "asked by WatchList=false"),
            ("AllAlpha=true", "CBORServingAndStorage=true (through AllAlpha)"),
            ("AllBeta=true", "ImageVolume=true (through AllBeta)"),
            ("SidecarContainers=false", "feature is locked to true"),
            ("ImageVolumes=false", "unrecognized feature gate: ImageVolumes"),
            ("wardle:ImageVolume=false", "component not registered: wardle"),
            ("ImageVolume", "must be NAME=true"),
        ] {
            let error = validate_line(line).unwrap_err();
            assert!(error.contains(cause), "{line}: {error}");
        }
    }

    #[test]
    fn a_gate_that_is_named_overrules_its_stage() {
        let kept = gates()
            .filter(|gate| gate.scope == Scope::Api)
            .map(|gate| format!("{}={}", gate.name, gate.value));
        let settings = Vec::from_iter(kept.chain(["AllAlpha=true".to_owned(), "AllBeta=false".to_owned()]));
        assert_eq!(validate(&settings), Ok(()));
    }
}
