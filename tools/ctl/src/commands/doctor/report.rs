//! What the checks found, as text and as JSON.

use std::time::Duration;

use crate::failure::{FAILED, Result, fail};
use crate::output::json::Object;
use crate::output::{Output, printable};

/// Of one check. The rest are only counted.
const MAX_PROBLEMS: usize = 1000;

#[derive(Default)]
pub struct Report {
    /// The servers that answered.
    pub read: Vec<String>,
    /// The parts of a cluster that were not named.
    pub left_out: Vec<String>,
    problems: Vec<Problem>,
    not_shown: u64,
    /// The checks that could not run, and why.
    incomplete: Vec<(&'static str, String)>,
}

pub struct Problem {
    pub check: &'static str,
    pub subject: String,
    pub problem: String,
    pub fix: String,
}

impl Report {
    pub fn add(&mut self, problem: Problem) {
        match self.problems.iter().filter(|other| other.check == problem.check).count() {
            MAX_PROBLEMS.. => self.not_shown += 1,
            _ => self.problems.push(problem),
        }
    }

    pub fn attempt(&mut self, check: &'static str, outcome: std::result::Result<(), String>) {
        self.incomplete.extend(outcome.err().map(|cause| (check, cause)));
    }

    /// Fails unless every check ran and found nothing.
    pub fn print(self, out: Output) -> Result {
        let problem = |each: &Problem| {
            let object = Object::default().field("check", &each.check.to_owned()).field("subject", &each.subject);
            object.field("problem", &each.problem).field("fix", &each.fix)
        };
        let gap = |(check, cause): &(&str, String)| {
            Object::default().field("check", &check.to_string()).field("cause", cause)
        };
        let json = Object::default()
            .field("read", &self.read)
            .field("left_out", &self.left_out)
            .field("problems", &Vec::from_iter(self.problems.iter().map(problem)))
            .field("problems_not_shown", &self.not_shown)
            .field("incomplete", &Vec::from_iter(self.incomplete.iter().map(gap)));
        // Names come from the cluster, and must not forge lines even in a pipe.
        out.show(&json, |lines| self.lines().iter().for_each(|line| lines.text(printable(line.as_bytes(), &[]))))?;
        if self.problems.is_empty() && self.incomplete.is_empty() {
            Ok(())
        } else {
            fail(FAILED, "")
        }
    }

    fn lines(&self) -> Vec<String> {
        let mut lines = Vec::from_iter(self.read.iter().map(|server| format!("Read {server}")));
        lines.extend(self.left_out.iter().map(|part| format!("Left out {part}")));
        for Problem { check, subject, problem, fix } in &self.problems {
            lines.extend([
                String::new(),
                format!("[{check}] {subject}"),
                format!("  {problem}"),
                format!("  Fix: {fix}"),
            ]);
        }
        lines.push(String::new());
        lines.extend(self.incomplete.iter().map(|(check, cause)| format!("[{check}] could not be checked: {cause}")));
        lines.push(match (self.problems.len() as u64 + self.not_shown, self.not_shown) {
            (0, _) if self.incomplete.is_empty() => "No problems found.".into(),
            (0, _) => "No problems found in what could be checked.".into(),
            (1, _) => "1 problem found.".into(),
            (count, 0) => format!("{count} problems found."),
            (count, hidden) => format!("{count} problems found, of which {hidden} are not shown."),
        });
        lines
    }
}

/// A length of time in its largest whole unit.
pub fn roughly(time: Duration) -> String {
    let units = [(86_400, "day"), (3600, "hour"), (60, "minute")];
    let (size, unit) = units.into_iter().find(|(size, _)| time.as_secs() >= *size).unwrap_or((1, "second"));
    let count = time.as_secs() / size;
    format!("{count} {unit}{}", if count == 1 { "" } else { "s" })
}

/// A word for a command that the user may paste. The names of roles can hold almost anything.
pub fn for_shell(word: &str) -> String {
    let is_plain = word.chars().all(|each| each.is_ascii_alphanumeric() || "-_.:/".contains(each));
    if is_plain {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// How kubectl is told of an object.
pub fn kubectl_name(resource: &str, namespace: &str, name: &str) -> String {
    let place = if namespace.is_empty() {
        String::new()
    } else {
        format!(" -n {}", for_shell(namespace))
    };
    format!("{} {}{place}", for_shell(resource), for_shell(name))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_word() {
        assert_eq!(kubectl_name("role", "team", "system:a"), "role system:a -n team");
        assert_eq!(kubectl_name("clusterrole", "", "a'; $(b)"), r"clusterrole 'a'\''; $(b)'");
    }

    #[test]
    fn a_flood_of_one_kind_hides_no_other() {
        let mut report = Report::default();
        for check in std::iter::repeat_n("many", MAX_PROBLEMS + 5).chain(["one"]) {
            report.add(Problem { check, subject: "s".into(), problem: "p".into(), fix: "f".into() });
        }
        assert!(report.lines().contains(&"[one] s".into()));
        assert_eq!(report.lines().pop().unwrap(), "1006 problems found, of which 5 are not shown.");
    }
}
