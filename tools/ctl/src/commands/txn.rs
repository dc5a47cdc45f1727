//! `txn`: comparisons, then what to do if they hold, then what to do if not. An empty line ends each list.

use std::io::BufRead;

use clap::{Args, Parser};
use keelson_api::pb::compare::{CompareResult, CompareTarget, TargetUnion};
use keelson_api::pb::request_op::Request;
use keelson_api::pb::response_op::Response;
use keelson_api::{methods, pb};

use super::kv;
use crate::failure::{BAD_INPUT, Failure, Result, fail};
use crate::output::{Lines, Output};
use crate::process::stdin;
use crate::store::Store;
use crate::{cli, quoting};

#[derive(Args)]
pub struct Txn {
    /// Prompt for each list
    #[arg(long, short)]
    interactive: bool,
}

// One line of the second or the third list.
#[derive(Parser)]
#[command(name = "txn", no_binary_name = true)]
enum Operation {
    Get(kv::Get),
    Put(kv::Put),
    Del(kv::Del),
}

impl Txn {
    pub async fn run(self, store: &Store, out: Output) -> Result {
        let prompt = |text: &str| if self.interactive { out.print_line(text) } else { Ok(()) };
        let request = read_request(&mut stdin(), prompt)?;
        let response = store.call(&methods::TXN, request).await?;
        out.print(&response, |lines| push_txn_lines(&response, lines))
    }
}

fn push_txn_lines(response: &pb::TxnResponse, lines: &mut Lines) {
    lines.push_text(if response.succeeded { "SUCCESS" } else { "FAILURE" });
    for response in response.responses.iter().filter_map(|operation| operation.response.as_ref()) {
        lines.push_text("");
        match response {
            Response::ResponseRange(response) => lines.push_key_values(&response.kvs),
            Response::ResponsePut(response) => kv::push_put_lines(response, lines),
            Response::ResponseDeleteRange(response) => kv::push_delete_lines(response, lines),
            Response::ResponseTxn(response) => push_txn_lines(response, lines),
        }
    }
}

/// Reads the three lists, and calls `prompt` before each.
fn read_request(input: &mut impl BufRead, prompt: impl Fn(&str) -> Result) -> Result<pb::TxnRequest> {
    prompt("compares:")?;
    let compare = read_list(input, |line| {
        parse_comparison(line)
            .ok_or_else(|| Failure::new(BAD_INPUT, format!("malformed comparison: {}", line.escape_ascii())))
    })?;
    prompt("success requests (get, put, del):")?;
    let success = read_list(input, parse_operation)?;
    prompt("failure requests (get, put, del):")?;
    let failure = read_list(input, parse_operation)?;
    Ok(pb::TxnRequest { compare, success, failure })
}

/// Parses one item from each line, up to an empty line.
fn read_list<T>(input: &mut impl BufRead, parse: impl Fn(&[u8]) -> Result<T>) -> Result<Vec<T>> {
    let mut list = Vec::new();
    loop {
        let mut line = Vec::new();
        input.read_until(b'\n', &mut line)?;
        // Input that was cut short must not run as a shorter transaction.
        if !line.ends_with(b"\n") {
            return fail(BAD_INPUT, "EOF: each of a transaction's three lists must end with an empty line");
        }
        match line.trim_ascii() {
            [] => return Ok(list),
            line => list.push(parse(line)?),
        }
    }
}

/// Parses `TARGET("KEY") OPERATOR "VALUE"`, such as `mod("a") > "7"`.
fn parse_comparison(line: &[u8]) -> Option<pb::Compare> {
    let parenthesis = line.iter().position(|&byte| byte == b'(')?;
    let target_name = &line[..parenthesis];
    let mut rest = line[parenthesis + 1..].trim_ascii_start();
    let key = quoting::unquote(&mut rest)?.into();
    rest = rest.strip_prefix(b")")?;

    let operator_length = rest.iter().position(|&byte| byte == b'"')?;
    let result = match rest.split_off(..operator_length)?.trim_ascii() {
        b"=" => CompareResult::Equal,
        b"!=" => CompareResult::NotEqual,
        b"<" => CompareResult::Less,
        b">" => CompareResult::Greater,
        _ => return None,
    };

    let value = quoting::unquote(&mut rest)?;
    if !rest.is_empty() {
        return None;
    }
    let number = |radix| i64::from_str_radix(str::from_utf8(&value).ok()?, radix).ok();
    let (target, operand) = match target_name {
        b"ver" | b"version" => (CompareTarget::Version, TargetUnion::Version(number(10)?)),
        b"c" | b"create" => (CompareTarget::Create, TargetUnion::CreateRevision(number(10)?)),
        b"m" | b"mod" => (CompareTarget::Mod, TargetUnion::ModRevision(number(10)?)),
        b"val" | b"value" => (CompareTarget::Value, TargetUnion::Value(value.into())),
        b"lease" => (CompareTarget::Lease, TargetUnion::Lease(number(16)?)),
        _ => return None,
    };
    Some(pb::Compare {
        result: result.into(),
        target: target.into(),
        key,
        target_union: Some(operand),
        ..Default::default()
    })
}

/// Parses a `get`, a `put` or a `del`, with the arguments that it has on the command line.
fn parse_operation(line: &[u8]) -> Result<pb::RequestOp> {
    let invalid = format!("invalid txn request: {}", line.escape_ascii());
    let Some(words) = quoting::split_words(line) else {
        return fail(BAD_INPUT, invalid);
    };
    let operation = match cli::parse(words) {
        Ok(Some(operation)) => operation,
        Ok(None) => return fail(BAD_INPUT, invalid),
        Err(cause) => return fail(BAD_INPUT, format!("{invalid}\n{}", cause.message)),
    };
    let request = match operation {
        Operation::Get(get) => Request::RequestRange(get.request()?),
        Operation::Put(put) => Request::RequestPut(put.request()?),
        Operation::Del(del) => Request::RequestDeleteRange(del.request()?),
    };
    Ok(pb::RequestOp { request: Some(request) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<pb::TxnRequest> {
        read_request(&mut text.as_bytes(), |_| Ok(()))
    }

    #[test]
    fn three_lists_make_a_transaction() {
        let request = parse("mod(\"a) b\") != \"7\"\n\nput k \"x y\" --lease 1f\n\ndel p/ --prefix\n\n").unwrap();
        let compare = pb::Compare {
            result: CompareResult::NotEqual.into(),
            target: CompareTarget::Mod.into(),
            key: "a) b".into(),
            target_union: Some(TargetUnion::ModRevision(7)),
            ..Default::default()
        };
        let put = pb::PutRequest { key: "k".into(), value: "x y".into(), lease: 31, ..Default::default() };
        let delete = pb::DeleteRangeRequest { key: "p/".into(), range_end: "p0".into(), prev_kv: false };
        assert_eq!(request.compare, [compare]);
        assert_eq!(request.success, [pb::RequestOp { request: Some(Request::RequestPut(put)) }]);
        assert_eq!(request.failure, [pb::RequestOp { request: Some(Request::RequestDeleteRange(delete)) }]);
    }

    #[test]
    fn cut_or_malformed_input_is_refused() {
        let cut = ["", "\nput a 1\n", "\nput a 1\n\n", "\n\nput a 1"].map(String::from);
        let comparisons =
            ["x", "mod(\"a\") = \"x\"", "mod(\"a\") >= \"1\"", "size(\"a\") = \"1\"", "m(\"a\") = \"1\" x"];
        let operations = ["watch a", "put \"a 1", "get"];
        let malformed = comparisons.map(|line| format!("{line}\n\n\n\n"));
        for text in cut.iter().chain(&malformed).chain(&operations.map(|line| format!("\n{line}\n\n\n"))) {
            assert_eq!(parse(text).err().map(|failure| failure.code), Some(BAD_INPUT), "{text:?}");
        }
    }
}
