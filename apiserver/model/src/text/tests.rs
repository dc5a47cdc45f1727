//! The expected values and messages are kube-apiserver 1.34's.

use serde_json::json;

use super::*;
use crate::{coerce, table};

fn yaml(text: &str) -> Result<Value, String> {
    from_yaml(text.as_bytes()).map(|document| document.value).map_err(|error| error.0)
}

#[test]
fn the_last_duplicate_wins_and_is_reported() {
    let json = from_json(br#"{"a":[{"k":1,"k":2}]}"#).unwrap();
    assert_eq!(json.value, json!({"a": [{"k": 2}]}));
    assert_eq!(json.strict_errors.messages, [r#"duplicate field "a[0].k""#]);
    let yaml = from_yaml(b"a:\n- k: 1\n  k: 2\n").unwrap();
    assert_eq!(yaml.value, json.value);
    assert_eq!(yaml.strict_errors.joined(), "yaml: unmarshal errors:\n  line 3: key \"k\" already set in map");
}

#[test]
fn unknown_and_duplicate_fields_are_named_in_the_order_written() {
    let body = br#"{"z":1,"data":{"k":"1","k":"2"},"a":{"b":1,"b":2},"metadata":{"ownerReferences":[{"x":1}]},"a":2}"#;
    let Document { mut value, mut strict_errors } = from_json_body(body).unwrap();
    strict_errors.keep_order_of(body.to_vec().into());
    coerce(&mut value, table::named("core.v1.ConfigMap").unwrap(), &mut strict_errors).unwrap();
    let expected = [
        r#"unknown field "z""#,
        r#"duplicate field "data.k""#,
        r#"unknown field "a""#,
        r#"unknown field "metadata.ownerReferences[0].x""#,
    ];
    assert_eq!(strict_errors.messages, expected);
}

#[test]
fn a_large_whole_number_is_written_in_digits_and_read_back_the_same() {
    let numbers = json!([1e20, -1e19, 1e19, 1e21, 0.5]);
    assert_eq!(to_json(&numbers), "[100000000000000000000,-10000000000000000000,1e+19,1e+21,0.5]");
    assert_eq!(from_json(to_json(&numbers).as_bytes()).unwrap().value, numbers);
}

#[test]
fn broken_unicode_in_json_is_replaced() {
    let read = |bytes| from_json(bytes).unwrap().value;
    assert_eq!(read(b"\"a\xe9\xe2\x82b\""), "a\u{fffd}\u{fffd}\u{fffd}b");
    assert_eq!(read(br#""\ud800x\udc00\\ud800\ud83d\ude00""#), "\u{fffd}x\u{fffd}\\ud800\u{1f600}");
}

#[test]
fn syntax_errors_in_json_have_the_words_of_go() {
    for (text, message) in [
        ("", "unexpected end of JSON input"),
        ("{\n\"a\":1,}", "invalid character '}' looking for beginning of object key string"),
        (r#"{"a" 1}"#, "invalid character '1' after object key"),
        ("{} x", "invalid character 'x' after top-level value"),
        ("[tru]", "invalid character ']' in literal true (expecting 'e')"),
        ("\"\n\"", r"invalid character '\n' in string literal"),
        ("'a'", r"invalid character '\'' looking for beginning of value"),
    ] {
        assert_eq!(from_json(text.as_bytes()).err().unwrap().0, message);
    }
}

#[test]
fn yaml_scalars_are_resolved_as_go_does_it() {
    for (scalars, expected) in [
        ("yes, N, False, fALSE, 'no', ~, nuLL", json!([true, false, false, "fALSE", "no", null, "nuLL"])),
        ("0644, 09, 0o17, 0b11, -0X1F, 1_000, +1, -0", json!([420, 9, 15, 3, -31, 1000, 1, 0])),
        ("1., .5, 12e3, .1_0, ._5, 123e456, -inf", json!([1, 0.5, 12000, 0.1, "._5", "123e456", "-inf"])),
        ("9007199254740993, 100000000000000000000", json!([9_007_199_254_740_993_i64, 1e20])),
        ("1:30, 2019-11-05, 1.2.3, <<", json!(["1:30", "2019-11-05", "1.2.3", "<<"])),
        (
            "!own 34, !!str 34, !!int '3', !!float 1, !!binary aGk=, ! 12",
            json!(["34", "34", 3, 1, "hi", "12"]),
        ),
    ] {
        assert_eq!(yaml(&format!("[{scalars}]")), Ok(expected));
    }
    let keys = json!({"true": 1, "16": 2, "1.5": 3, "1e+07": 4, "on": 5, "empty": null});
    assert_eq!(yaml("\u{feff}on: 1\r\n0x10: 2\r\n1.50: 3\r\n1e7: 4\r\n'on': 5\r\nempty:\r\n"), Ok(keys));
    assert_eq!(yaml("é: 'a'# x\nb: [1]# y\nc: |\n  z"), Ok(json!({"é": "a", "b": [1], "c": "z"})));
    assert_eq!(yaml(r#"{"a": 1.0}"#), Ok(json!({"a": 1})));
    assert_eq!(from_yaml(b"\xff\xfea\0:\0 \x001\0").unwrap().value, json!({"a": 1}));
}

#[test]
fn aliases_and_merge_keys_are_expanded() {
    let merged = |text| yaml(&format!("a: &a {{k: 1, l: 1}}\nb: &b {{k: 2}}\nc: {text}")).unwrap()["c"].take();
    assert_eq!(merged("{<<: *a, k: 3}"), json!({"k": 3, "l": 1}));
    assert_eq!(merged("{<<: [*b, *a]}"), json!({"k": 2, "l": 1}));
    assert_eq!(merged("{<<: *b, <<: *a}"), json!({"k": 1, "l": 1}));
    assert_eq!(merged("{'<<': *b}"), json!({"<<": {"k": 2}}));
    assert_eq!(merged(&format!("[{}]", "*b,".repeat(5000)))[4999], json!({"k": 2}));
}

#[test]
fn errors_in_yaml_have_the_words_of_go() {
    for (text, message) in [
        ("a: b: c", "mapping values are not allowed in this context"),
        ("a:\n  b: 1\n c: 2", "line 2: did not find expected key"),
        ("a:\n  b: @", "line 2: found character that cannot start any token"),
        ("a: *x", "unknown anchor 'x' referenced"),
        ("a: &x [*x]", "anchor 'x' value contains itself"),
        ("<<: 3", "map merge requires map or sequence of maps as the value"),
        ("a: !!int x", "cannot decode !!str `x` as a !!int"),
    ] {
        assert_eq!(yaml(text), Err(format!("yaml: {message}")));
    }
}

#[test]
fn the_first_document_that_is_not_empty_counts() {
    assert_eq!(yaml("---\n# a\n---\nk: 1\n---\nk: ["), Ok(json!({"k": 1})));
    assert_eq!(yaml("# nothing"), Ok(Value::Null));
}

#[test]
fn written_yaml_keeps_strings_as_strings() {
    let long = "word ".repeat(60);
    let numbers = ["0644", "09", "1e3", "0X1f", "0o17", "0B1", "1_000", "1_", "-_1", ".1_0", "1.", ".inf", "1_e1"];
    let others = ["yes", "n", "null", "", " a\n b\n\n", "a: b", "\u{1b}", "\u{7f}", "\u{90}", "a\n\u{1}", &long];
    for text in numbers.into_iter().chain(others).chain(["<<"]) {
        let value = json!({text: [text]});
        assert_eq!(yaml(&to_yaml(&value).unwrap()), Ok(value));
    }
}

#[test]
fn small_input_cannot_make_huge_work() {
    let mut billion_laughs = "a0: &a0 [x, x, x, x, x, x, x, x]\n".to_owned();
    let mut nested_aliases = "a0: &a0 []\n".to_owned();
    for level in 1..120 {
        billion_laughs += &format!("a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(8));
        nested_aliases += &format!("a{level}: &a{level} [*a{}]\n", level - 1);
    }
    let wide = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 16), "*a,".repeat(200));
    let deep = "[".repeat(5000) + &"]".repeat(5000);
    for text in [&billion_laughs, &nested_aliases, &wide, &deep] {
        assert!(yaml(text).is_err());
    }
    assert!(from_json(deep.as_bytes()).is_err());
}

#[test]
fn a_body_has_limits_that_a_stored_object_has_not() {
    for (item, count, unit) in [("{}", 100_000, "objects"), ("0", 500_000, "values")] {
        let list = |count| format!("[{}]", vec![item; count].join(","));
        assert!(from_json_body(list(count).as_bytes()).is_ok());
        let too_long = list(count + 1);
        let message = format!("the document holds more than {count} {unit}");
        assert_eq!(from_json_body(too_long.as_bytes()).err().unwrap().0, message);
        assert!(from_json(too_long.as_bytes()).is_ok());
    }
    assert!(yaml(&"- {}\n".repeat(100_001)).unwrap_err().contains("100000 objects"));
}
