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
use crate::store::Store;
use crate::{cli, quoting};

#[derive(Args)]
pub struct Txn {
    /// Prompt for each list
    #[arg(long, short)]
    interactive: bool,
}

#[derive(Parser)]
#[command(name = "txn", no_binary_name = true)]
enum Operation {
    Get(kv::Get),
    Put(kv::Put),
    Del(kv::Del),
}

impl Txn {
    pub async fn run(self, store: &Store, out: Output) -> Result {
        let request = read(&mut super::input(), |prompt| if self.interactive { out.line(prompt) } else { Ok(()) })?;
        let response = store.call(&methods::TXN, request).await?;
        out.show(&response, |lines| txn_lines(&response, lines))
    }
}

fn txn_lines(response: &pb::TxnResponse, lines: &mut Lines) {
    lines.text(if response.succeeded { "SUCCESS" } else { "FAILURE" });
    for response in response.responses.iter().filter_map(|operation| operation.response.as_ref()) {
        lines.text("");
        match response {
            Response::ResponseRange(response) => response.kvs.iter().for_each(|kv| lines.key_value(kv)),
            Response::ResponsePut(response) => kv::put_lines(response, lines),
            Response::ResponseDeleteRange(response) => kv::delete_lines(response, lines),
            Response::ResponseTxn(response) => txn_lines(response, lines),
        }
    }
}

fn read(input: &mut impl BufRead, prompt: impl Fn(&str) -> Result) -> Result<pb::TxnRequest> {
    prompt("compares:")?;
    let compare = read_list(input, |line| {
        comparison(line)
            .ok_or_else(|| Failure::new(BAD_INPUT, format!("malformed comparison: {}", line.escape_ascii())))
    })?;
    prompt("success requests (get, put, del):")?;
    let success = read_list(input, operation)?;
    prompt("failure requests (get, put, del):")?;
    Ok(pb::TxnRequest { compare, success, failure: read_list(input, operation)? })
}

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

/// Reads `TARGET("KEY") OPERATOR "VALUE"`.
fn comparison(line: &[u8]) -> Option<pb::Compare> {
    let open = line.iter().position(|&byte| byte == b'(')?;
    let mut rest = line[open + 1..].trim_ascii_start();
    let key = quoting::unquote(&mut rest)?.into();
    rest = rest.strip_prefix(b")")?;
    let result = match rest.split_off(..rest.iter().position(|&byte| byte == b'"')?)?.trim_ascii() {
        b"=" => CompareResult::Equal,
        b"!=" => CompareResult::NotEqual,
        b"<" => CompareResult::Less,
        b">" => CompareResult::Greater,
        _ => return None,
    };
    let value = quoting::unquote(&mut rest)?;
    let number = |radix| i64::from_str_radix(str::from_utf8(&value).ok()?, radix).ok();
    let (target, operand) = match &line[..open] {
        b"ver" | b"version" => (CompareTarget::Version, TargetUnion::Version(number(10)?)),
        b"c" | b"create" => (CompareTarget::Create, TargetUnion::CreateRevision(number(10)?)),
        b"m" | b"mod" => (CompareTarget::Mod, TargetUnion::ModRevision(number(10)?)),
        b"val" | b"value" => (CompareTarget::Value, TargetUnion::Value(value.into())),
        b"lease" => (CompareTarget::Lease, TargetUnion::Lease(number(16)?)),
        _ => return None,
    };
    let result = result.into();
    let target = target.into();
    let target_union = Some(operand);
    rest.is_empty().then(|| pb::Compare { result, target, key, target_union, ..Default::default() })
}

fn operation(line: &[u8]) -> Result<pb::RequestOp> {
    let invalid = || Failure::new(BAD_INPUT, format!("invalid txn request: {}", line.escape_ascii()));
    let parsed = cli::parse(quoting::words(line).ok_or_else(invalid)?);
    let parsed =
        parsed.map_err(|cause| Failure::new(BAD_INPUT, format!("{}\n{}", invalid().message, cause.message)))?;
    let request = match parsed.ok_or_else(invalid)? {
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
        read(&mut text.as_bytes(), |_| Ok(()))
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
