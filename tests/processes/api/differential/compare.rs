//! How two answers differ, and the tally of a kind's differences.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use keelson_model::ValueExt;
use keelson_model::time::Time;
use serde_json::Value;

use super::messages::{Cause, Refusal};
use super::servers::Answer;
use super::{ANY_KIND, KNOWN, setting};

/// Stands for the object's own UID, which a Job also has in its labels.
pub const UID: &str = "11111111-1111-1111-1111-111111111111";
const NOW: &str = "2001-01-01T00:00:00Z";
const TOKEN_VOLUME: &str = "kube-api-access-";
const MAX_SHOWN: usize = 200;

/// What differs, and then what helps to understand it.
type Line = (String, String);

/// The tally of one kind's cases.
#[derive(Default)]
pub struct Report {
    cases: usize,
    accepted: usize,
    /// The requests that upstream refused, and how many of those we refused in the very same words.
    pub refused: usize,
    pub same_words: usize,
    /// By what differs, without its numbers: how often, and the shortest example.
    differences: BTreeMap<String, (usize, String)>,
}

impl Report {
    pub fn is_clean(&self) -> bool {
        self.differences.is_empty()
    }

    /// Counts one case. `answers` are upstream's and ours, and `case` describes the request.
    pub fn add(&mut self, plural: &str, answers: &[Answer; 2], case: impl Fn() -> String) {
        self.cases += 1;
        self.accepted += usize::from(answers[0].code < 300);
        let lines = differences(answers);
        if answers[0].code >= 400 {
            self.refused += 1;
            self.same_words += usize::from(lines.is_empty());
        }
        let known = |(what, detail): &Line| {
            // Upstream hides this field of an ExternalName Service from every answer but that of `status`.
            let leaked = what == "at .spec.internalTrafficPolicy"
                && answers[1].body["spec"]["type"] == "ExternalName"
                && detail.ends_with("we have null")
                && case().starts_with("update/status");
            let line = format!("{what} {detail}");
            let is_listed = |(kind, text): &(&str, &str)| (*kind == plural || *kind == ANY_KIND) && line.contains(text);
            // We read an empty list as an absent one, where upstream shows it, or counts it as set.
            let is_shown_empty = what.starts_with("words of") && shows_empty_as_absent(answers);
            let is_set_empty =
                what.starts_with("only upstream") && detail.contains("cannot be set") && case().contains("[]");
            leaked || is_shown_empty || is_set_empty || KNOWN.iter().any(is_listed)
        };
        for (what, detail) in lines.into_iter().filter(|line| !known(line)) {
            let example = format!("{what} {detail:.900}\n        {}", case());
            let general = what.replace(|character: char| character.is_ascii_digit(), "");
            let (count, shortest) = self.differences.entry(general).or_insert((0, example.clone()));
            *count += 1;
            if example.len() < shortest.len() {
                *shortest = example;
            }
        }
    }

    /// Records a failure that is not a difference between two answers.
    pub fn fail(&mut self, what: String) {
        self.differences.insert(what.clone(), (1, what));
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cases, accepted, refused, same_words, differences } = self;
        write!(formatter, "{cases} cases, {accepted} accepted, {same_words} of {refused} refused alike")?;
        write!(formatter, ", {} differences", differences.len())?;
        let mut shown = self.differences.values().take(MAX_SHOWN);
        shown.try_for_each(|(count, example)| write!(formatter, "\n  {count:>4}x {example:.1500}"))
    }
}

/// How upstream's answer and ours differ. The list is empty if they agree.
pub fn differences(answers: &[Answer; 2]) -> Vec<Line> {
    let [upstream, ours] = answers;
    let mut lines = Vec::new();
    // On some invalid objects upstream fails inside itself and drops the connection. We must call them invalid.
    if upstream.code == 0 && ours.code == 422 {
        return lines;
    }
    if upstream.code < 300 && upstream.code == ours.code {
        let [theirs, mine] = [upstream, ours].map(|answer| normalized(&answer.body));
        visit_differences("", &theirs, &mine, &mut |path, theirs, mine| {
            lines.push((format!("at {path}"), format!("upstream has {theirs}, we have {mine}")));
        });
        if setting("WARNINGS").is_some() {
            compare_warnings(
                answers
                    .each_ref()
                    .map(|answer| answer.warnings.iter().map(|text| (text.clone(), String::new())).collect()),
                &mut lines,
            );
        }
    } else if [upstream, ours].iter().all(|answer| answer.code < 300 || answer.code == 422) {
        compare_refusals(&Refusal::of(&upstream.body), &Refusal::of(&ours.body), &mut lines);
    } else if upstream.code == ours.code {
        compare_messages(&Refusal::of(&upstream.body), &Refusal::of(&ours.body), &mut lines);
    }
    if (upstream.code != ours.code || ours.code == 0) && lines.is_empty() {
        let [theirs, mine] = [upstream, ours].map(|answer| answer.body["message"].text());
        let name = |answer: &Answer| {
            ::http::StatusCode::from_u16(answer.code)
                .ok()
                .and_then(|code| code.canonical_reason())
                .unwrap_or("nothing")
        };
        lines.push((
            format!("upstream says {}, we say {}:", name(upstream), name(ours)),
            format!("{theirs:.200} | {mine:.200}"),
        ));
    }
    lines
}

/// Whether upstream's message shows an empty list or map of the request, which we read as an absent one.
fn shows_empty_as_absent(answers: &[Answer; 2]) -> bool {
    let [theirs, ours] = answers.each_ref().map(|answer| {
        let message = answer.body["message"].text();
        [":[]", ": []", ":{}", ": {}"].iter().map(|empty| message.matches(empty).count()).sum::<usize>()
    });
    theirs > ours
}

fn compare_refusals(theirs: &Refusal, ours: &Refusal, lines: &mut Vec<Line>) {
    let only_in = |one: &Refusal, other: &Refusal| -> Vec<Cause> {
        one.causes.iter().filter(|cause| !other.causes.contains(cause)).cloned().collect()
    };
    let mut only_ours = only_in(ours, theirs);
    for cause in only_in(theirs, ours) {
        let Cause { field, reason, message } = &cause;
        match only_ours.iter().position(|our| our.field == *field && our.reason == *reason) {
            Some(index) => lines.push((
                format!("words of {field:.200}"),
                excerpts_at_difference(message, &only_ours.remove(index).message),
            )),
            None => lines.push((format!("only upstream: {field:.200} {reason}"), format!("({message})"))),
        }
    }
    for Cause { field, reason, message } in only_ours {
        lines.push((format!("only we: {field:.200} {reason}"), format!("({message})")));
    }
    if !lines.is_empty() {
        return;
    }
    match theirs.causes.iter().zip(&ours.causes).find(|(their, our)| their != our) {
        Some((their, our)) => {
            let what = format!("order: upstream has {} before {}", their.field, our.field);
            lines.push((what, format!("({:.150}) ({:.150})", their.message, our.message)));
        }
        None => compare_messages(theirs, ours, lines),
    }
}

fn compare_messages(theirs: &Refusal, ours: &Refusal, lines: &mut Vec<Line>) {
    if theirs.message != ours.message {
        let ending: String = theirs.message.chars().rev().take(20).collect();
        let what = format!("message that ends in {:?}", ending.chars().rev().collect::<String>());
        lines.push((what, excerpts_at_difference(&theirs.message, &ours.message)));
    }
}

/// Both texts, from shortly before their first difference.
fn excerpts_at_difference(theirs: &str, ours: &str) -> String {
    let common = theirs.bytes().zip(ours.bytes()).take_while(|(one, other)| one == other).count();
    let start = theirs.floor_char_boundary(common.saturating_sub(60));
    let excerpt = |text: &str| format!("{:.400}", text[start..].replace('\n', "\\n"));
    format!("upstream: {} | we: {}", excerpt(theirs), excerpt(ours))
}

fn compare_warnings([theirs, mine]: [BTreeMap<String, String>; 2], lines: &mut Vec<Line>) {
    for (who, one, other) in [("upstream", &theirs, &mine), ("we", &mine, &theirs)] {
        let alone = one.iter().filter(|(what, _)| !other.contains_key(*what));
        lines.extend(alone.map(|(what, detail)| (format!("only {who}: {what}"), detail.clone())));
    }
}

/// A case in words: what was done to `parent` before it was sent.
pub fn describe(verb: &str, parent: &Value, sent: &Value) -> String {
    let mut case = format!("{verb} of {}", parent["metadata"]["name"]);
    visit_differences("", parent, sent, &mut |path, was, now| {
        case += &format!("; {path}: {:.60} -> {:.500}", was.to_string(), now.to_string())
    });
    case
}

/// Reports each place where two values differ.
fn visit_differences(path: &str, left: &Value, right: &Value, report: &mut impl FnMut(&str, &Value, &Value)) {
    match (left, right) {
        _ if left == right => {}
        (Value::Object(ones), Value::Object(others)) => {
            for key in ones.keys().chain(others.keys()).collect::<BTreeSet<_>>() {
                match (ones.get(key), others.get(key)) {
                    (None, Some(Value::Null)) => report(&format!("{path}.{key}"), &"nothing".into(), &Value::Null),
                    (Some(Value::Null), None) => report(&format!("{path}.{key}"), &Value::Null, &"nothing".into()),
                    _ => visit_differences(&format!("{path}.{key}"), &left[key], &right[key], report),
                }
            }
        }
        (Value::Array(ones), Value::Array(others)) if ones.len() == others.len() => {
            for index in 0..ones.len() {
                visit_differences(&format!("{path}[{index}]"), &ones[index], &others[index], report);
            }
        }
        _ => report(path, left, right),
    }
}

/// An object without what depends on the server or the moment.
pub fn normalized(object: &Value) -> Value {
    let mut object = object.clone();
    let Some(metadata) = object.get_mut("metadata") else {
        return object;
    };
    let [uid, ..] = ["uid", "resourceVersion", "managedFields"].map(|key| metadata.take_field(key));
    let generated = metadata.get("generateName").and_then(|prefix| {
        let name = metadata["name"].text();
        (name.len() > 5 && prefix.text().starts_with(&name[..name.len() - 5])).then(|| name.to_owned())
    });
    if let Some(details) = object.get_mut("details") {
        details.take_field("uid");
    }
    // Upstream stores definitions as JSON, which tells an empty list from none. Protobuf does not.
    if object["kind"] == "CustomResourceDefinition" && object["status"]["conditions"] == Value::Array(Vec::new()) {
        object["status"]["conditions"] = Value::Null;
    }
    let now = Time::now().seconds();
    visit_strings(&mut object, &mut |text| {
        if uid == *text {
            *text = UID.to_owned();
        } else if Time::parse(text).is_some_and(|time| (time.seconds() - now).abs() < 24 * 3600) {
            *text = NOW.to_owned();
        } else if text.starts_with(TOKEN_VOLUME) || generated.as_ref() == Some(text) {
            text.replace_range(text.len() - 5.., "xxxxx");
        }
    });
    object
}

pub fn visit_strings(value: &mut Value, visit: &mut impl FnMut(&mut String)) {
    match value {
        Value::String(text) => visit(text),
        Value::Array(items) => items.iter_mut().for_each(|item| visit_strings(item, visit)),
        Value::Object(fields) => fields.values_mut().for_each(|field| visit_strings(field, visit)),
        _ => {}
    }
}

#[test]
fn a_difference_in_a_default_a_cause_its_words_their_order_or_a_code_is_seen() {
    use serde_json::json;
    let count = |answers: [(u16, Value); 2]| {
        differences(&answers.map(|(code, body)| Answer { code, body, warnings: Vec::new() })).len()
    };
    let object = |uid: &str, replicas| (201, json!({"metadata": {"uid": uid}, "owner": uid, "replicas": replicas}));
    let refusal = |reason| (422, json!({"details": {"causes": [{"field": "spec", "reason": reason}]}}));
    assert_eq!([count([object("a", 1), object("b", 1)]), count([object("a", 1), object("a", 2)])], [0, 1]);
    assert_eq!([count([refusal("A"), refusal("A")]), count([refusal("A"), refusal("B")])], [0, 2]);
    assert_eq!([count([object("a", 1), refusal("A")]), count([(400, json!({})), refusal("A")])], [1, 1]);

    let worded = |messages: &[&str]| {
        let causes: Vec<_> = messages.iter().map(|message| json!({"field": "spec", "message": message})).collect();
        (422, json!({"details": {"causes": causes}}))
    };
    assert_eq!(count([worded(&["a", "a", "b"]), worded(&["a", "b"])]), 0);
    assert_eq!(count([worded(&["a", "b"]), worded(&["a", "c"])]), 1);
    assert_eq!(count([worded(&["a", "b"]), worded(&["b", "a"])]), 1);
    assert_eq!(count([(403, json!({"message": "a"})), (403, json!({"message": "b"}))]), 1);

    let dropped = |ours| count([(0, Value::Null), (ours, json!({}))]);
    assert_eq!([422, 201, 500, 0].map(dropped), [0, 1, 1, 1]);
}
