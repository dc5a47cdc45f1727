//! PodSecurity: holds pods to the standard that their namespace's labels name, and warns about templates.

mod checks;
mod policy;

use std::collections::{BTreeMap, HashSet};

use keelson_model::ValueExt;
use keelson_model::status::Result;
use keelson_registry::Attempt;
use serde::Deserialize;
use serde_json::Value;

use crate::builtin::common::{Ruling, all_recent, content, recent, refuse, require, stored};
use checks::violations;
use policy::{LABELS, MODES, Policy, Standard};

/// How many pods are looked at when a namespace's level is raised.
const MAX_PODS_CHECKED: usize = 3000;
const GROUP: &str = "pod-security.admission.config.k8s.io";

pub struct PodSecurity {
    defaults: Policy,
    exempt: Exemptions,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Settings {
    api_version: String,
    kind: String,
    defaults: Option<BTreeMap<String, String>>,
    exemptions: Option<Exemptions>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Exemptions {
    usernames: Option<Vec<String>>,
    namespaces: Option<Vec<String>>,
    runtime_classes: Option<Vec<String>>,
}

impl PodSecurity {
    pub fn new(settings: Settings) -> Ruling<Self> {
        let Settings { api_version, kind, defaults, exemptions } = settings;
        let known = ["v1", "v1beta1", "v1alpha1"].iter().any(|version| api_version == format!("{GROUP}/{version}"));
        let absent = kind.is_empty() && defaults.is_none() && exemptions.is_none();
        let fault = |why: &str| format!("the configuration of PodSecurity: {why}");
        let wanted = format!("must be a PodSecurityConfiguration of {GROUP}/v1");
        require(absent || known && kind == "PodSecurityConfiguration", fault(&wanted))?;
        let mut labels = Value::Null;
        for (key, value) in defaults.into_iter().flatten() {
            let label = format!("pod-security.kubernetes.io/{key}");
            require(LABELS.as_flattened().contains(&label.as_str()), fault(&format!("defaults.{key} is unknown")))?;
            labels.set(&label, Some(value).filter(|value| !value.is_empty()));
        }
        let (defaults, errors) = Policy::OPEN.with(&labels);
        if let Some(cause) = errors.items().first() {
            return Err(fault(&format!("defaults: {}", cause["message"].text())));
        }
        let exempt = exemptions.unwrap_or_default();
        let names = [&exempt.usernames, &exempt.namespaces, &exempt.runtime_classes];
        require(!names.iter().any(|names| lists(names, "")), fault("an exemption must not be empty"))?;
        Ok(Self { defaults, exempt })
    }

    /// An update that changes no image is let through, so that a pod from before the policy can still be managed.
    pub async fn check_pod(&self, attempt: &Attempt<'_>, pod: &Value) -> Result<()> {
        match self.judge_pod(attempt, pod, false).await {
            // Another server may just have relaxed the namespace.
            Err(_) => self.judge_pod(attempt, pod, true).await,
            allowed => allowed,
        }
    }

    async fn judge_pod(&self, attempt: &Attempt<'_>, pod: &Value, live: bool) -> Result<()> {
        let Some(Policy([enforce, audit, warn])) = self.policy(attempt, live).await? else {
            return Ok(());
        };
        let open = [enforce, audit, warn].iter().all(|standard| standard.binding().is_none());
        if !open && (attempt.old.is_some_and(|old| same_images(pod, old)) || self.exempts_class(attempt, pod)) {
            return Ok(());
        }
        annotate(attempt, "enforce-policy", enforce.to_string());
        let refusal = describe(enforce, pod);
        advise(attempt, audit, Some(warn).filter(|warn| refusal.is_none() && *warn != enforce), pod);
        refusal.map_or(Ok(()), |text| Err(refuse(attempt, pod, format!("violates {text}"))))
    }

    /// A workload is never refused: its pods will be.
    pub async fn check_template(&self, attempt: &Attempt<'_>, template: &Value) -> Result<()> {
        if let Some(Policy([_, audit, warn])) = self.policy(attempt, false).await?
            && audit.binding().or(warn.binding()).is_some()
            && !template.is_null()
            && !self.exempts_class(attempt, template)
        {
            advise(attempt, audit, Some(warn), template);
        }
        Ok(())
    }

    pub async fn check_namespace(&self, attempt: &Attempt<'_>, namespace: &Value) -> Result<()> {
        let labels = &namespace["metadata"]["labels"];
        let (policy, errors) = self.defaults.under(labels);
        let before = attempt.old.map(|old| self.defaults.under(&old["metadata"]["labels"]));
        if before.as_ref().is_none_or(|before| before.1.items() != errors.items()) {
            errors.finish(attempt.resource.by_kind(attempt.name))?;
        }
        let enforce = policy.0[0];
        if let Some((Policy([was, ..]), _)) = before
            && (enforce.binding().is_none() || enforce.minor == was.minor && enforce.level <= was.level)
        {
            return Ok(());
        }
        if lists(&self.exempt.namespaces, attempt.name) {
            let bindings = policy.0.map(Standard::binding);
            let labelled = (0..MODES.len()).filter(|mode| LABELS[*mode].iter().any(|label| !labels[label].is_null()));
            let ignored: Vec<_> =
                labelled.filter_map(|mode| Some(format!("{}={}", MODES[mode], bindings[mode]?))).collect();
            if !ignored.is_empty() && bindings != self.defaults.0.map(Standard::binding) {
                let name = attempt.name;
                let ignored = ignored.join(", ");
                let text = format!(
                    "namespace {name:?} is exempt from Pod Security, and the policy ({ignored}) will be ignored"
                );
                attempt.caller.recorder.warn(text);
            }
        } else if attempt.old.is_some() {
            self.survey(attempt, enforce).await?;
        }
        Ok(())
    }

    /// Warns about the pods that a namespace has, and that its new standard would have refused.
    async fn survey(&self, attempt: &Attempt<'_>, standard: Standard) -> Result<()> {
        let recorder = &attempt.caller.recorder;
        let Ok(pods) = all_recent(&*stored(attempt.catalog(), "v1", "pods")?, attempt.name).await else {
            recorder.warn("failed to list pods while checking new PodSecurity enforce level");
            return Ok(());
        };
        // One pod of each controller comes before their replicas, which would say the same.
        let mut controllers = HashSet::new();
        let (firsts, replicas): (Vec<_>, Vec<_>) = pods.iter().partition(|pod| {
            let metadata: Value = serde_json::from_slice(pod.metadata_json()).unwrap_or_default();
            let controller = metadata["ownerReferences"].items().iter().find(|owner| owner["controller"] == true);
            controller.is_none_or(|owner| controllers.insert(owner["uid"].text().to_owned()))
        });
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for entry in firsts.into_iter().chain(replicas).take(MAX_PODS_CHECKED) {
            let pod = entry.object()?;
            let reasons: Vec<_> = violations(standard, &pod).iter().map(|violation| violation.reason).collect();
            if !reasons.is_empty() && !lists(&self.exempt.runtime_classes, pod["spec"]["runtimeClassName"].text()) {
                groups.entry(reasons.join(", ")).or_default().push(entry.name());
            }
            tokio::task::consume_budget().await;
        }
        if pods.len() > MAX_PODS_CHECKED {
            let total = pods.len();
            recorder.warn(format!(
                "new PodSecurity enforce level only checked against the first {MAX_PODS_CHECKED} of {total} existing pods"
            ));
        }
        if !groups.is_empty() {
            let name = attempt.name;
            recorder.warn(format!(
                "existing pods in namespace {name:?} violate the new PodSecurity enforce level \"{standard}\""
            ));
        }
        let line = |(reasons, names): (String, Vec<&str>)| {
            let first = names.iter().min().copied().unwrap_or_default();
            match names.len() - 1 {
                0 => format!("{first}: {reasons}"),
                1 => format!("{first} (and 1 other pod): {reasons}"),
                others => format!("{first} (and {others} other pods): {reasons}"),
            }
        };
        let mut lines: Vec<_> = groups.into_iter().map(line).collect();
        lines.sort();
        lines.into_iter().for_each(|line| recorder.warn(line));
        Ok(())
    }

    /// `None` if the request is exempt.
    async fn policy(&self, attempt: &Attempt<'_>, live: bool) -> Result<Option<Policy>> {
        let by_namespace = lists(&self.exempt.namespaces, attempt.namespace);
        if by_namespace || lists(&self.exempt.usernames, &attempt.caller.user.name) {
            annotate(attempt, "exempt", if by_namespace { "namespace" } else { "user" }.to_owned());
            return Ok(None);
        }
        let namespaces = attempt.catalog().namespaces();
        let namespace = match live {
            true => namespaces.live("", attempt.namespace).await?,
            false => recent(namespaces, "", attempt.namespace).await?,
        };
        let (policy, errors) = self.defaults.under(&content(&namespace)["metadata"]["labels"]);
        if let Some(cause) = errors.items().first() {
            annotate(
                attempt,
                "error",
                format!("Failed to parse policy: {}: {}", cause["field"].text(), cause["message"].text()),
            );
        }
        Ok(Some(policy))
    }

    fn exempts_class(&self, attempt: &Attempt, pod: &Value) -> bool {
        let exempt = lists(&self.exempt.runtime_classes, pod["spec"]["runtimeClassName"].text());
        if exempt {
            annotate(attempt, "exempt", "runtimeClass".to_owned());
        }
        exempt
    }
}

fn lists(names: &Option<Vec<String>>, name: &str) -> bool {
    names.iter().flatten().any(|each| each == name)
}

fn same_images(pod: &Value, old: &Value) -> bool {
    ["containers", "initContainers", "ephemeralContainers"].iter().all(|list| {
        let [new, old] =
            [pod, old].map(|pod| pod["spec"][list].items().iter().map(|each| (&each["name"], &each["image"])));
        new.eq(old)
    })
}

fn describe(standard: Standard, pod: &Value) -> Option<String> {
    let found: Vec<_> = violations(standard, pod)
        .iter()
        .map(|each| format!("{} ({})", each.reason, each.detail))
        .collect();
    found.first().map(|_| format!("PodSecurity \"{standard}\": {}", found.join(", ")))
}

fn advise(attempt: &Attempt, audit: Standard, warn: Option<Standard>, pod: &Value) {
    if let Some(text) = describe(audit, pod) {
        annotate(attempt, "audit-violations", format!("would violate {text}"));
    }
    if let Some(text) = warn.and_then(|warn| describe(warn, pod)) {
        attempt.caller.recorder.warn(format!("would violate {text}"));
    }
}

fn annotate(attempt: &Attempt, key: &str, value: String) {
    attempt.caller.recorder.annotate(["pod-security.kubernetes.io/", key].concat(), value);
}
