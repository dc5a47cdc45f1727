//! The words of a refusal, without what depends on the server, the moment or the order of a Go map.

use std::sync::LazyLock;

use keelson_model::ValueExt;
use regex::Regex;
use serde_json::Value;

/// UIDs, recent times, resource versions, allocated addresses and the names of token volumes.
static RUN_DEPENDENT: LazyLock<Regex> = LazyLock::new(|| {
    let uid = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}";
    let time = "20[2-9][0-9]-[0-9-]{5}T[0-9:.]{8,}Z";
    let address = r#""10\.96\.[0-9]+\.[0-9]+""#;
    Regex::new(&format!(r#"{uid}|{time}|{address}|"resourceVersion":"[0-9]+"|kube-api-access-[a-z0-9]{{5}}"#)).unwrap()
});

/// One entry of `details.causes` in a Status.
#[derive(Clone, PartialEq)]
pub struct Cause {
    pub field: String,
    pub reason: String,
    pub message: String,
}

/// A Status, with everything that depends on the run masked.
pub struct Refusal {
    pub message: String,
    /// Each once. Upstream checks some things twice, and its message too names them once.
    pub causes: Vec<Cause>,
}

impl Refusal {
    pub fn of(status: &Value) -> Self {
        let name = status["details"]["name"].text();
        let steady = |text: &Value| {
            let text = RUN_DEPENDENT.replace_all(text.text(), "…");
            match generated_suffix(name) {
                Some(suffix) => text.replace(suffix, "…"),
                None => text.into_owned(),
            }
        };
        let mut causes = Vec::new();
        for cause in status["details"]["causes"].items() {
            let cause = Cause {
                field: steady(&cause["field"]),
                reason: steady(&cause["reason"]),
                message: steady(&cause["message"]),
            };
            if !causes.contains(&cause) {
                causes.push(cause);
            }
        }
        Self { message: steady(&status["message"]), causes }
    }

    /// The pairs of causes that `other` has the other way round, each in our order. `None` if the two differ in more.
    pub fn swapped_in(&self, other: &Self) -> Option<Vec<[Cause; 2]>> {
        let positions: Vec<_> = self.causes.iter().map(|cause| other.position(cause)).collect::<Option<_>>()?;
        if self.causes.len() != other.causes.len() || self.message.len() != other.message.len() {
            return None;
        }
        let mut pairs = Vec::new();
        for later in 0..positions.len() {
            for earlier in (0..later).filter(|earlier| positions[*earlier] > positions[later]) {
                pairs.push([self.causes[earlier].clone(), self.causes[later].clone()]);
            }
        }
        Some(pairs)
    }

    pub fn position(&self, cause: &Cause) -> Option<usize> {
        self.causes.iter().position(|item| item == cause)
    }
}

/// The last five characters of a name, if they are all from the alphabet that names are generated from.
fn generated_suffix(name: &str) -> Option<&str> {
    let suffix = name.get(name.len().checked_sub(5)?..)?;
    suffix.chars().all(|letter| "bcdfghjklmnpqrstvwxz2456789".contains(letter)).then_some(suffix)
}
