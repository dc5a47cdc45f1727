//! ServiceAccount: every pod runs as an account that exists, and gets its token and pull secrets.

use std::sync::Arc;
use std::time::Duration;

use keelson_auth::authz::{Reference, references};
use keelson_model::status::Result;
use keelson_model::{ValueExt, names};
use keelson_registry::Attempt;
use keelson_storage::{Entry, Resource};
use serde_json::{Value, json};

use crate::builtin::common::{Ruling, containers, each_mut, is_mirror, push, recent, refuse};

const VOLUME_PREFIX: &str = "kube-api-access-";
const MOUNT_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const SUFFIX_CHARACTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
/// A new namespace gets its default account from a controller. A pod that comes first waits about 1.3 s for it.
const PAUSES_MS: [u64; 8] = [5, 10, 20, 40, 80, 160, 320, 640];

pub async fn assign(accounts: &Resource, attempt: &Attempt<'_>, pod: &mut Value) -> Result<()> {
    if is_mirror(pod) {
        return check_mirror(pod).map_err(|why| refuse(attempt, pod, why));
    }
    if pod["spec"]["serviceAccountName"].text().is_empty() {
        pod["spec"].set("serviceAccountName", "default");
        pod["spec"].set("serviceAccount", "default");
    }
    let entry = find(accounts, attempt, pod).await?;
    let account = entry.shared();
    let spec = &mut pod["spec"];
    let automount = |object: &Value| object["automountServiceAccountToken"].as_bool();
    if automount(spec).or_else(|| automount(account)) != Some(false) {
        mount_token(spec);
    }
    if spec.get("imagePullSecrets").is_none_or(|secrets| secrets.items().is_empty()) {
        spec.set("imagePullSecrets", account["imagePullSecrets"].clone());
    }
    check_secrets(account, &pod["spec"], false).map_err(|why| refuse(attempt, pod, why))
}

/// For a new pod, and for one that gains ephemeral containers.
pub async fn check(accounts: &Resource, attempt: &Attempt<'_>, pod: &Value) -> Result<()> {
    let debugging = attempt.old.is_some();
    let verdict = if is_mirror(pod) && !debugging {
        check_mirror(pod)
    } else if pod["spec"]["serviceAccountName"].text().is_empty() {
        Err(format!("no service account specified for pod {}/{}", attempt.namespace, attempt.name))
    } else {
        check_secrets(find(accounts, attempt, pod).await?.shared(), &pod["spec"], debugging)
    };
    verdict.map_err(|why| refuse(attempt, pod, why))
}

async fn find(accounts: &Resource, attempt: &Attempt<'_>, pod: &Value) -> Result<Arc<Entry>> {
    let namespace = attempt.namespace;
    let name = pod["spec"]["serviceAccountName"].text();
    let mut pauses = PAUSES_MS.into_iter().filter(|_| name == "default");
    loop {
        if let Some(account) = recent(accounts, namespace, name).await? {
            return Ok(account);
        }
        let Some(pause) = pauses.next() else {
            let why = match names::path_segment(name) {
                Ok(()) => format!("serviceaccount {name:?} not found"),
                Err(faults) => format!("invalid resource name {name:?}: [{}]", faults.joined(" ")),
            };
            return Err(refuse(attempt, pod, format!("error looking up service account {namespace}/{name}: {why}")));
        };
        tokio::time::sleep(Duration::from_millis(pause)).await;
    }
}

fn mount_token(spec: &mut Value) {
    let volumes = spec.get("volumes").map_or(&[][..], ValueExt::items);
    let existing = volumes.iter().map(|volume| volume["name"].text()).find(|name| name.starts_with(VOLUME_PREFIX));
    let suffix = (0..5).map(|_| char::from(SUFFIX_CHARACTERS[fastrand::usize(..SUFFIX_CHARACTERS.len())]));
    let name = existing.map_or_else(|| VOLUME_PREFIX.chars().chain(suffix).collect(), str::to_owned);
    let has_volume = existing.is_some();
    let mut mounted = false;
    for list in ["initContainers", "containers"] {
        for container in each_mut(spec, list) {
            let mounts = &mut container["volumeMounts"];
            if !mounts.items().iter().any(|mount| mount["mountPath"] == MOUNT_PATH) {
                push(mounts, json!({"name": name, "readOnly": true, "mountPath": MOUNT_PATH}));
                mounted = true;
            }
        }
    }
    if mounted && !has_volume {
        let volume = json!({"name": name, "projected": {"defaultMode": 0o644, "sources": [
            {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
            {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
            {"downwardAPI": {"items": [
                {"path": "namespace", "fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}},
            ]}},
        ]}});
        push(&mut spec["volumes"], volume);
    }
}

fn check_mirror(pod: &Value) -> Ruling {
    let mut sources = pod["spec"]["volumes"].items().iter().flat_map(|volume| volume["projected"]["sources"].items());
    let fault = if !pod["spec"]["serviceAccountName"].text().is_empty() {
        "reference service accounts"
    } else if references(pod).into_iter().any(|each| each.0 == Reference::Secret) {
        "reference secrets"
    } else if sources.any(|source| !source["serviceAccountToken"].is_null()) {
        "use ServiceAccountToken volume projections"
    } else {
        return Ok(());
    };
    Err(format!("a mirror pod may not {fault}"))
}

/// An account can confine its pods to the secrets that it lists. With `debugging`, only ephemeral containers count.
fn check_secrets(account: &Value, spec: &Value, debugging: bool) -> Ruling {
    let enforced = account["metadata"]["annotations"]["kubernetes.io/enforce-mountable-secrets"].text();
    if !matches!(enforced, "1" | "t" | "T" | "true" | "True" | "TRUE") {
        return Ok(());
    }
    let lists = |list: &str, name: &Value| account[list].items().iter().any(|each| each["name"].text() == name.text());
    let account = account["metadata"]["name"].text();
    let refusal = |what: String, name: &Value, kind: &str| {
        let name = name.text();
        Err(format!(
            "{what}=\"{name}\" is not allowed because service account {account} does not reference that {kind}"
        ))
    };
    let unless_debugging = |list: &str| if debugging { &[][..] } else { spec[list].items() };
    for secret in unless_debugging("volumes").iter().filter_map(|volume| volume.get("secret")) {
        if !lists("secrets", &secret["secretName"]) {
            return refusal("volume with secret.secretName".into(), &secret["secretName"], "secret");
        }
    }
    let [inits, regulars] = ["initContainers", "containers"].map(|list| spec[list].items().len());
    for (index, container) in containers(spec).enumerate().filter(|each| debugging == (each.0 >= inits + regulars)) {
        let role = if debugging {
            "ephemeral "
        } else {
            ["", "init "][usize::from(index < inits)]
        };
        let who = format!("{role}container {}", container["name"].text());
        for variable in container["env"].items() {
            if let Some(secret) = variable["valueFrom"].get("secretKeyRef")
                && !lists("secrets", &secret["name"])
            {
                let what = format!("{who} with envVar {} referencing secret.secretName", variable["name"].text());
                return refusal(what, &secret["name"], "secret");
            }
        }
        let mut whole = container["envFrom"].items().iter().filter_map(|source| source.get("secretRef"));
        if let Some(secret) = whole.find(|secret| !lists("secrets", &secret["name"])) {
            return refusal(format!("{who} with envFrom referencing secret.secretName"), &secret["name"], "secret");
        }
    }
    let mut pulls = unless_debugging("imagePullSecrets").iter().enumerate();
    match pulls.find(|(_, secret)| !lists("imagePullSecrets", &secret["name"])) {
        Some((index, secret)) => refusal(format!("imagePullSecrets[{index}].name"), &secret["name"], "imagePullSecret"),
        None => Ok(()),
    }
}
