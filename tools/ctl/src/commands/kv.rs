//! `get`, `put` and `del`, alone or as the lines of a transaction.

use std::io::Read;

use bytes::Bytes;
use clap::Args;
use keelson_api::pb::range_request::{SortOrder, SortTarget};
use keelson_api::{methods, pb};

use crate::cli;
use crate::failure::{BAD_ARGUMENTS, Failure, Result, UNSUPPORTED, fail};
use crate::output::{Format, Lines, Output};
use crate::quoting::quote;
use crate::store::Store;

/// As a key, the first of all; as the end of a range, no end.
pub const OPEN: Bytes = Bytes::from_static(b"\0");

#[derive(Args)]
pub struct Keys {
    #[arg(value_parser = cli::bytes())]
    pub key: Bytes,
    /// Take every key from KEY up to this one, which is left out
    #[arg(value_parser = cli::bytes())]
    pub range_end: Option<Bytes>,
    /// Take every key that begins with KEY
    #[arg(long)]
    pub prefix: bool,
    /// Take every key from KEY on
    #[arg(long)]
    pub from_key: bool,
}

impl Keys {
    /// The `key` and `range_end` of a request.
    pub fn range(&self) -> Result<(Bytes, Bytes)> {
        let key = self.key.clone();
        match (self.prefix, self.from_key, &self.range_end) {
            (false, false, end) => Ok((key, end.clone().unwrap_or_default())),
            (true, false, None) => Ok(prefix_range(key)),
            (false, true, None) => Ok((if key.is_empty() { OPEN } else { key }, OPEN)),
            _ => fail(BAD_ARGUMENTS, "give only one of a range end, --prefix and --from-key"),
        }
    }
}

pub fn prefix_range(prefix: Bytes) -> (Bytes, Bytes) {
    let end = match prefix.iter().rposition(|&byte| byte != 0xff) {
        Some(last) => [&prefix[..last], &[prefix[last] + 1]].concat().into(),
        None => OPEN,
    };
    (if prefix.is_empty() { OPEN } else { prefix }, end)
}

/// Reads `--consistency`.
pub fn is_serializable(consistency: &str) -> Result<bool> {
    match consistency {
        "l" => Ok(false),
        "s" => Ok(true),
        _ => fail(UNSUPPORTED, format!("unknown consistency flag {consistency:?}")),
    }
}

#[derive(Args)]
pub struct Get {
    #[command(flatten)]
    keys: Keys,
    /// l asks a quorum; s takes one member's word, which may be stale
    #[arg(long, default_value = "l")]
    consistency: String,
    /// ASCEND or DESCEND
    #[arg(long)]
    order: Option<String>,
    /// CREATE, KEY, MODIFY, VALUE or VERSION
    #[arg(long)]
    sort_by: Option<String>,
    /// Return at most this many keys
    #[arg(long, default_value_t, allow_negative_numbers = true)]
    limit: i64,
    /// Read as of this revision
    #[arg(long, default_value_t, allow_negative_numbers = true)]
    rev: i64,
    /// Leave out the values
    #[arg(long)]
    keys_only: bool,
    /// Only count the keys
    #[arg(long)]
    count_only: bool,
    /// Print no keys
    #[arg(long)]
    print_value_only: bool,
    /// Skip keys created before this revision
    #[arg(long, default_value_t, value_name = "REV")]
    min_create_rev: i64,
    /// Skip keys created after this revision
    #[arg(long, default_value_t, value_name = "REV")]
    max_create_rev: i64,
    /// Skip keys last changed before this revision
    #[arg(long, default_value_t, value_name = "REV")]
    min_mod_rev: i64,
    /// Skip keys last changed after this revision
    #[arg(long, default_value_t, value_name = "REV")]
    max_mod_rev: i64,
}

impl Get {
    pub fn request(&self) -> Result<pb::RangeRequest> {
        let (key, range_end) = self.keys.range()?;
        if self.keys_only && self.count_only {
            return fail(BAD_ARGUMENTS, "give only one of --keys-only and --count-only");
        }
        let order = match &*self.order.as_deref().unwrap_or_default().to_uppercase() {
            "" => SortOrder::None,
            "ASCEND" => SortOrder::Ascend,
            "DESCEND" => SortOrder::Descend,
            other => return fail(UNSUPPORTED, format!("bad sort order {other}")),
        };
        let target = match &*self.sort_by.as_deref().unwrap_or_default().to_uppercase() {
            "" | "KEY" => SortTarget::Key,
            "CREATE" => SortTarget::Create,
            "MODIFY" => SortTarget::Mod,
            "VALUE" => SortTarget::Value,
            "VERSION" => SortTarget::Version,
            other => return fail(UNSUPPORTED, format!("bad sort target {other}")),
        };
        // Keys come in this order anyway, and asking for it makes etcd read the whole range whatever the limit.
        let natural = (order, target) == (SortOrder::Ascend, SortTarget::Key);
        Ok(pb::RangeRequest {
            key,
            range_end,
            limit: self.limit,
            revision: self.rev,
            sort_order: if natural { SortOrder::None } else { order }.into(),
            sort_target: target.into(),
            serializable: is_serializable(&self.consistency)?,
            keys_only: self.keys_only,
            count_only: self.count_only,
            min_mod_revision: self.min_mod_rev,
            max_mod_revision: self.max_mod_rev,
            min_create_revision: self.min_create_rev,
            max_create_revision: self.max_create_rev,
        })
    }

    pub async fn run(self, store: &Store, out: Output) -> Result {
        if self.print_value_only && out.format != Format::Simple {
            return fail(BAD_ARGUMENTS, "print-value-only is only for `--write-out=simple`");
        }
        let response = store.call(&methods::RANGE, self.request()?).await?;
        if out.format == Format::Fields {
            return range_fields(&response, out.lines()).print();
        }
        out.show(&response, |lines| {
            if self.count_only {
                lines.text(response.count.to_string());
            }
            for kv in &response.kvs {
                if self.print_value_only {
                    lines.value(&kv.value)
                } else {
                    lines.key_value(kv)
                }
            }
        })
    }
}

fn range_fields(response: &pb::RangeResponse, mut lines: Lines) -> Lines {
    let mut field = |name: &str, value: &dyn std::fmt::Display| lines.text(format!("\"{name}\" : {value}"));
    let header = response.header.unwrap_or_default();
    field("ClusterID", &header.cluster_id);
    field("MemberID", &header.member_id);
    field("Revision", &header.revision);
    field("RaftTerm", &header.raft_term);
    for kv in &response.kvs {
        field("Key", &quote(&kv.key));
        field("CreateRevision", &kv.create_revision);
        field("ModRevision", &kv.mod_revision);
        field("Version", &kv.version);
        field("Value", &quote(&kv.value));
        field("Lease", &kv.lease);
    }
    field("More", &response.more);
    field("Count", &response.count);
    lines
}

#[derive(Args)]
pub struct Put {
    #[arg(value_parser = cli::bytes())]
    key: Bytes,
    /// Read from standard input if it is not given. Put `--` before one that begins with `-`
    #[arg(value_parser = cli::bytes())]
    value: Option<Bytes>,
    /// Attach the key to this lease (hexadecimal)
    #[arg(long, default_value = "0")]
    lease: String,
    /// Print what was replaced
    #[arg(long)]
    prev_kv: bool,
    /// Keep the key's value
    #[arg(long)]
    ignore_value: bool,
    /// Keep the key's lease
    #[arg(long)]
    ignore_lease: bool,
}

impl Put {
    pub fn request(self) -> Result<pb::PutRequest> {
        let Self { key, value, lease, prev_kv, ignore_value, ignore_lease } = self;
        let value = match (value, ignore_value) {
            (Some(value), false) => value,
            (None, true) => Bytes::new(),
            (Some(_), true) => {
                return fail(BAD_ARGUMENTS, "put command needs only 1 argument when 'ignore-value' is set");
            }
            (None, false) => {
                return fail(BAD_ARGUMENTS, "put command needs 1 argument and input from stdin or 2 arguments");
            }
        };
        let lease = cli::lease_id(&lease).map_err(|cause| Failure::new(BAD_ARGUMENTS, cause))?;
        Ok(pb::PutRequest { key, value, lease, prev_kv, ignore_value, ignore_lease })
    }

    pub async fn run(mut self, store: &Store, out: Output) -> Result {
        if self.value.is_none() && !self.ignore_value {
            let mut value = Vec::new();
            super::input().read_to_end(&mut value)?;
            // Empty input is more often a broken pipeline than a wish to erase the value.
            self.value = (!value.is_empty()).then(|| value.into());
        }
        let response = store.call(&methods::PUT, self.request()?).await?;
        out.show(&response, |lines| put_lines(&response, lines))
    }
}

pub fn put_lines(response: &pb::PutResponse, lines: &mut Lines) {
    lines.text("OK");
    response.prev_kv.iter().for_each(|kv| lines.key_value(kv));
}

#[derive(Args)]
pub struct Del {
    #[command(flatten)]
    keys: Keys,
    /// Print what was deleted
    #[arg(long)]
    prev_kv: bool,
    /// Accepted for scripts that pass it; a range end alone deletes the range.
    #[arg(long, hide = true)]
    range: bool,
}

impl Del {
    pub fn request(&self) -> Result<pb::DeleteRangeRequest> {
        let (key, range_end) = self.keys.range()?;
        Ok(pb::DeleteRangeRequest { key, range_end, prev_kv: self.prev_kv })
    }

    pub async fn run(self, store: &Store, out: Output) -> Result {
        let response = store.call(&methods::DELETE_RANGE, self.request()?).await?;
        out.show(&response, |lines| delete_lines(&response, lines))
    }
}

pub fn delete_lines(response: &pb::DeleteRangeResponse, lines: &mut Lines) {
    lines.text(response.deleted.to_string());
    response.prev_kvs.iter().for_each(|kv| lines.key_value(kv));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_ends_at_the_next_prefix() {
        let cases: [(&[u8], &[u8], &[u8]); 4] =
            [(b"a/", b"a/", b"a0"), (b"a\xff\xff", b"a\xff\xff", b"b"), (b"\xff", b"\xff", b"\0"), (b"", b"\0", b"\0")];
        for (prefix, key, end) in cases {
            assert_eq!(prefix_range(prefix.into()), (key.into(), end.into()));
        }
    }
}
