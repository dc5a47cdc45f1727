//! What the checks found, as text and as JSON.

use std::fmt::Display;
use std::time::Duration;

use keelson_text::shell_quote;

use crate::failure::{FAILED, Result, fail};
use crate::output::json::Object;
use crate::output::{Output, printable};

/// A check's further problems are only counted, so that one check cannot bury the others.
const MAX_PROBLEMS_PER_CHECK: usize = 1000;

#[derive(Default)]
pub struct Report {
    /// The servers that answered.
    pub read: Vec<String>,
    /// The parts of the cluster that were not checked, because the user did not name them.
    pub left_out: Vec<String>,
    problems: Vec<Problem>,
    problems_not_shown: u64,
    incomplete: Vec<Incomplete>,
}

pub struct Problem {
    /// The name of the check that found the problem.
    pub check: &'static str,
    /// The object, member or certificate that has the problem.
    pub subject: String,
    /// What is wrong, in whole sentences.
    pub problem: String,
    /// What the user should do, in whole sentences.
    pub fix: String,
}

/// A check that could not run, or could not finish.
struct Incomplete {
    check: &'static str,
    cause: String,
}

impl Report {
    pub fn add(&mut self, problem: Problem) {
        let from_same_check = self.problems.iter().filter(|other| other.check == problem.check).count();
        if from_same_check < MAX_PROBLEMS_PER_CHECK {
            self.problems.push(problem);
        } else {
            self.problems_not_shown += 1;
        }
    }

    pub fn add_incomplete(&mut self, check: &'static str, cause: impl Display) {
        self.incomplete.push(Incomplete { check, cause: cause.to_string() });
    }

    /// Prints the report, and then fails unless every check ran and found nothing.
    pub fn print(self, out: Output) -> Result {
        out.print(&self.to_json(), |lines| {
            // Names come from the cluster, and must not be able to forge lines even in a pipe.
            lines.push_texts(self.lines().iter().map(|line| printable(line.as_bytes(), &[])));
        })?;
        if !self.problems.is_empty() || !self.incomplete.is_empty() {
            return fail(FAILED, "");
        }
        Ok(())
    }

    fn to_json(&self) -> Object {
        let problems = self.problems.iter().map(|problem| {
            Object::default()
                .field("check", &problem.check.to_owned())
                .field("subject", &problem.subject)
                .field("problem", &problem.problem)
                .field("fix", &problem.fix)
        });
        let incomplete = self.incomplete.iter().map(|incomplete| {
            Object::default().field("check", &incomplete.check.to_owned()).field("cause", &incomplete.cause)
        });
        Object::default()
            .field("read", &self.read)
            .field("left_out", &self.left_out)
            .field("problems", &Vec::from_iter(problems))
            .field("problems_not_shown", &self.problems_not_shown)
            .field("incomplete", &Vec::from_iter(incomplete))
    }

    fn lines(&self) -> Vec<String> {
        let mut lines = Vec::from_iter(self.read.iter().map(|server| format!("Read {server}")));
        lines.extend(self.left_out.iter().map(|part| format!("Left out {part}")));
        for Problem { check, subject, problem, fix } in &self.problems {
            lines.push(String::new());
            lines.push(format!("[{check}] {subject}"));
            lines.push(format!("  {problem}"));
            lines.push(format!("  Fix: {fix}"));
        }
        lines.push(String::new());
        for Incomplete { check, cause } in &self.incomplete {
            lines.push(format!("[{check}] could not be checked: {cause}"));
        }
        lines.push(self.summary());
        lines
    }

    fn summary(&self) -> String {
        let hidden = self.problems_not_shown;
        match self.problems.len() as u64 + hidden {
            0 if self.incomplete.is_empty() => "No problems found.".into(),
            0 => "No problems found in what could be checked.".into(),
            1 => "1 problem found.".into(),
            count if hidden == 0 => format!("{count} problems found."),
            count => format!("{count} problems found, of which {hidden} are not shown."),
        }
    }
}

/// A length of time in its largest whole unit, such as "3 days".
pub fn format_duration(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let (count, unit) = match seconds {
        86_400.. => (seconds / 86_400, "day"),
        3600.. => (seconds / 3600, "hour"),
        60.. => (seconds / 60, "minute"),
        _ => (seconds, "second"),
    };
    let plural = if count == 1 { "" } else { "s" };
    format!("{count} {unit}{plural}")
}

/// The arguments that name an object to kubectl. They are quoted, because the user may paste them into a shell and the
/// name of a role can hold almost anything.
pub fn kubectl_name(resource: &str, namespace: &str, name: &str) -> String {
    let mut arguments = format!("{} {}", shell_quote(resource), shell_quote(name));
    if !namespace.is_empty() {
        arguments += &format!(" -n {}", shell_quote(namespace));
    }
    arguments
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_one_word() {
        assert_eq!(kubectl_name("role", "team", "system:a"), "role system:a -n team");
        assert_eq!(kubectl_name("clusterrole", "", "a'; $(b)"), r#"clusterrole "a'; "'$(b)'"#);
    }

    #[test]
    fn a_flood_of_one_kind_hides_no_other() {
        let mut report = Report::default();
        for check in std::iter::repeat_n("many", MAX_PROBLEMS_PER_CHECK + 5).chain(["one"]) {
            report.add(Problem { check, subject: "s".into(), problem: "p".into(), fix: "f".into() });
        }
        assert!(report.lines().contains(&"[one] s".into()));
        assert_eq!(report.lines().pop().unwrap(), "1006 problems found, of which 5 are not shown.");
    }
}
