//! `--feature-gates`. No gate can be changed, so a setting is taken only if this server already behaves as it asks.

use std::collections::BTreeMap;

use super::parse_bool;

/// Settings for all the gates of a stage that are not set by name.
const WHOLE_STAGES: [(&str, &str); 2] = [("AllAlpha", "alpha"), ("AllBeta", "beta")];
/// How many gates a refusal names.
const MAX_NAMED: usize = 10;

struct Gate {
    name: &'static str,
    stage: &'static str,
    value: bool,
    reach: Reach,
}

/// `gates.txt` explains these.
#[derive(PartialEq, Eq)]
enum Reach {
    Api,
    Locked,
    Other,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{0:?} must be NAME=true or NAME=false")]
    Malformed(String),
    #[error("component not registered: {0}")]
    UnknownComponent(String),
    #[error("unrecognized feature gate: {0}")]
    UnknownGate(String),
    #[error("cannot set feature gate {name} to {}, feature is locked to {value}", !value)]
    Locked { name: &'static str, value: bool },
    #[error("this server cannot behave as asked by {}", name_some(.0))]
    NotServed(Vec<String>),
}

fn name_some(settings: &[String]) -> String {
    match settings.split_at_checked(MAX_NAMED) {
        Some((named, rest)) if !rest.is_empty() => format!("{} and {} more", named.join(", "), rest.len()),
        _ => settings.join(", "),
    }
}

fn gates() -> impl Iterator<Item = Gate> {
    include_str!("gates.txt").lines().filter(|line| !line.starts_with('#')).map(|line| {
        let [name, stage, value, reach] = line.split(' ').collect::<Vec<_>>()[..] else {
            unreachable!("a line of gates.txt has four words")
        };
        let reach = match reach {
            "api" => Reach::Api,
            "locked" => Reach::Locked,
            "other" => Reach::Other,
            _ => unreachable!("gates.txt names one of the three reaches"),
        };
        Gate { name, stage, value: value == "true", reach }
    })
}

/// Each setting is `NAME=BOOL` or `kube:NAME=BOOL`. Of two for one gate, the later counts.
pub fn check(settings: &[String]) -> Result<(), Refusal> {
    let asked = parse(settings)?;
    let mut not_served = Vec::new();
    for gate in gates() {
        let whole_stage = WHOLE_STAGES.iter().find(|(_, stage)| *stage == gate.stage).map(|(name, _)| *name);
        let Some((&setter, &wanted)) = asked.get_key_value(gate.name).or_else(|| asked.get_key_value(whole_stage?))
        else {
            continue;
        };
        if wanted == gate.value {
            continue;
        }
        match gate.reach {
            Reach::Locked => return Err(Refusal::Locked { name: gate.name, value: gate.value }),
            Reach::Api if setter == gate.name => not_served.push(format!("{setter}={wanted}")),
            Reach::Api => not_served.push(format!("{}={wanted} (through {setter})", gate.name)),
            Reach::Other => {}
        }
    }
    if not_served.is_empty() {
        Ok(())
    } else {
        Err(Refusal::NotServed(not_served))
    }
}

fn parse(settings: &[String]) -> Result<BTreeMap<&str, bool>, Refusal> {
    let mut asked = BTreeMap::new();
    for setting in settings.iter().filter(|setting| !setting.trim().is_empty()) {
        let (component, pair) = setting.split_once(':').unwrap_or(("", setting));
        if !matches!(component.trim(), "" | "kube") {
            return Err(Refusal::UnknownComponent(component.to_owned()));
        }
        let malformed = || Refusal::Malformed(setting.clone());
        let (name, value) = pair.split_once('=').ok_or_else(malformed)?;
        let name = name.trim();
        if !gates().any(|gate| gate.name == name) && !WHOLE_STAGES.iter().any(|whole| whole.0 == name) {
            return Err(Refusal::UnknownGate(name.to_owned()));
        }
        asked.insert(name, parse_bool(value.trim()).ok_or_else(malformed)?);
    }
    Ok(asked)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(line: &str) -> Result<(), String> {
        check(&Vec::from_iter(line.split(',').map(str::to_owned))).map_err(|refusal| refusal.to_string())
    }

    #[test]
    fn what_is_served_and_what_concerns_others_is_accepted() {
        for line in [
            "ImageVolume=false,kube:MutatingAdmissionPolicy=True, SidecarContainers = 1,",
            "KubeletInUserNamespace=true,RotateKubeletServerCertificate=false,SchedulerAsyncPreemption=false",
            "AllAlpha=false",
            "ImageVolume=true,ImageVolume=false",
        ] {
            assert_eq!(verdict(line), Ok(()), "{line}");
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
            let refusal = verdict(line).unwrap_err();
            assert!(refusal.contains(cause), "{line}: {refusal}");
        }
    }

    #[test]
    fn a_gate_that_is_named_overrules_its_stage() {
        let kept = gates()
            .filter(|gate| gate.reach == Reach::Api)
            .map(|gate| format!("{}={}", gate.name, gate.value));
        let settings = Vec::from_iter(kept.chain(["AllAlpha=true".to_owned(), "AllBeta=false".to_owned()]));
        assert_eq!(check(&settings), Ok(()));
    }
}
