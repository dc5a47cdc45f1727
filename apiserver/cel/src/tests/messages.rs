//! Corner cases whose results and messages are those of kube-apiserver 1.34.

use serde_json::json;

use super::{compile_error, run, sample};

#[test]
fn corner_cases_are_true_as_upstream() {
    let (environment, value) = sample();
    for source in [
        "google.protobuf.Int64Value{value: 7} == 7 && google.protobuf.Int64Value{} != null",
        "google.protobuf.StringValue{} == '' && google.protobuf.BytesValue{} == b''",
        "google.protobuf.FloatValue{value: 0.1} != 0.1 && google.protobuf.UInt32Value{value: 1u} == 1u",
        "google.protobuf.Duration{seconds: 90} == duration('1m30s')",
        "google.protobuf.Timestamp{seconds: 5, nanos: 1} > timestamp(5)",
        "google.protobuf.Value{} == null && google.protobuf.Value{number_value: 1.0} == 1.0",
        "google.protobuf.ListValue{values: [1]} == [1.0] && type(google.protobuf.Struct{fields: {'a': 1}}.a) == double",
        "google.protobuf.Value{null_value: google.protobuf.NullValue.NULL_VALUE} == null",
        "timestamp('2021-06-01T12:00:30Z').getSeconds('Local') == 30",
        "dyn(self.n).orValue(1) == 3 && dyn(self.n).or(optional.of(1)) == dyn(3)",
        r"'die straße'.find(r'\p{L}{4,600}') == 'straße'",
    ] {
        assert_eq!(run(&environment, source, &value).result, Ok(json!(true)), "{source}");
    }
}

#[test]
fn failures_have_upstreams_words() {
    let (environment, value) = sample();
    for (source, ending) in [
        ("url('front page')", r#"from string: parse "front page": invalid URI for request"#),
        ("url('')", r#"parse "": empty url"#),
        ("url(':a')", "missing protocol scheme"),
        ("url('http://a:b')", r#"invalid port ":b" after host"#),
        ("url('http://a b')", r#"invalid character " " in host name"#),
        ("url('/%za b')", r#"invalid URL escape "%za""#),
        ("ip('a b')", r#"ParseAddr("a b"): unable to parse IP"#),
        ("ip('1.2.3')", r#"ParseAddr("1.2.3"): IPv4 address too short"#),
        ("cidr('a b')", r#"netip.ParsePrefix("a b"): no '/'"#),
        ("semver('a b')", "No Major.Minor.Patch elements found"),
        ("semver('1.x.0')", r#"Invalid character(s) found in minor number "x""#),
        ("'%d'.format([dyn('a')])", "decimal clause can only be used on integers, was given string"),
        ("quantity('1Kii')", "unable to parse quantity's suffix"),
        ("'abc'.substring(2, 1)", "invalid substring range. start: 2, end: 1"),
        ("'a'.find('a' + '[')", "Illegal regex: error parsing regexp: missing closing ]: `[`"),
        ("dyn('a').all(x, true)", "got 'types.String', expected iterable type"),
        ("timestamp(0).getHours('europe/oslo')", "unknown time zone europe/oslo"),
        ("google.protobuf.Int32Value{value: 9999999999}", "Int32Value.value value type: integer overflow"),
    ] {
        let message = run(&environment, source, &value).result.unwrap_err().to_string();
        assert!(message.ends_with(ending), "{source}: {message}");
    }
}

#[test]
fn compile_errors_have_upstreams_words() {
    let headlines = |source| {
        let message = compile_error(source);
        message
            .lines()
            .filter_map(|line| line.strip_prefix("ERROR: <input>:"))
            .collect::<Vec<_>>()
            .join(" & ")
    };
    for (source, expected) in [
        ("self.x1 == self.y1", "1:5: undefined field 'x1' & 1:16: undefined field 'y1'"),
        ("(self.n > 1", "1:12: Syntax error: missing ')' at '<EOF>'"),
        ("self.n > 1)", "1:11: Syntax error: extraneous input ')' expecting <EOF>"),
        ("self.n > 1 and true", "1:12: Syntax error: mismatched input 'and' expecting <EOF>"),
        ("[1,2", "1:5: Syntax error: mismatched input '<EOF>' expecting {']', ','}"),
        ("self.", "1:6: Syntax error: no viable alternative at input '.'"),
        ("self.n = 1", "1:8: Syntax error: token recognition error at: '= '"),
        (r"self.s == 'a\d'", r"1:11: Syntax error: token recognition error at: ''a\d'"),
        ("self.s.matches('(')", "1:16: invalid matches argument"),
    ] {
        assert_eq!(headlines(source), expected);
    }
    assert!(headlines("self.n >").ends_with("NUM_FLOAT, NUM_INT, NUM_UINT, STRING, BYTES, IDENTIFIER}"));
}
