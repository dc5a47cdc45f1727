//! `get`, `put` and `del`, alone or as the lines of a transaction.

use std::io::Read;

use bytes::Bytes;
use clap::Args;
use keelson_api::pb::range_request::{SortOrder, SortTarget};
use keelson_api::{methods, pb};

use crate::cli;
use crate::failure::{BAD_ARGUMENTS, Failure, Result, UNSUPPORTED, fail};
use crate::keys::{KeyArgs, KeyRange};
use crate::output::{Format, Lines, Output};
use crate::process::stdin;
use crate::quoting::quote;
use crate::store::Store;

/// Parses `--consistency`, where `l` means linearizable and `s` means serializable.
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
    keys: KeyArgs,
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
        let KeyRange { key, range_end } = self.keys.range()?;
        if self.keys_only && self.count_only {
            return fail(BAD_ARGUMENTS, "give only one of --keys-only and --count-only");
        }
        let mut order = parse_sort_order(self.order.as_deref())?;
        let target = parse_sort_target(self.sort_by.as_deref())?;
        // Keys come in this order anyway, and asking for it makes etcd read the whole range whatever the limit.
        if order == SortOrder::Ascend && target == SortTarget::Key {
            order = SortOrder::None;
        }
        Ok(pb::RangeRequest {
            key,
            range_end,
            limit: self.limit,
            revision: self.rev,
            sort_order: order.into(),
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
            return print_fields(&response, out);
        }
        out.print(&response, |lines| {
            if self.count_only {
                lines.push_text(response.count.to_string());
            }
            for kv in &response.kvs {
                if self.print_value_only {
                    lines.push_value(&kv.value);
                } else {
                    lines.push_key_value(kv);
                }
            }
        })
    }
}

fn parse_sort_order(flag: Option<&str>) -> Result<SortOrder> {
    match flag.unwrap_or_default().to_uppercase().as_str() {
        "" => Ok(SortOrder::None),
        "ASCEND" => Ok(SortOrder::Ascend),
        "DESCEND" => Ok(SortOrder::Descend),
        other => fail(UNSUPPORTED, format!("bad sort order {other}")),
    }
}

fn parse_sort_target(flag: Option<&str>) -> Result<SortTarget> {
    match flag.unwrap_or_default().to_uppercase().as_str() {
        "" | "KEY" => Ok(SortTarget::Key),
        "CREATE" => Ok(SortTarget::Create),
        "MODIFY" => Ok(SortTarget::Mod),
        "VALUE" => Ok(SortTarget::Value),
        "VERSION" => Ok(SortTarget::Version),
        other => fail(UNSUPPORTED, format!("bad sort target {other}")),
    }
}

/// Prints a range in the format `fields`.
fn print_fields(response: &pb::RangeResponse, out: Output) -> Result {
    let mut lines = out.lines();
    let mut field = |name: &str, value: &dyn std::fmt::Display| lines.push_text(format!("\"{name}\" : {value}"));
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
    lines.print()
}

#[derive(Args)]
pub struct Put {
    #[arg(value_parser = cli::bytes_parser())]
    key: Bytes,
    /// Read from standard input if it is not given. Put `--` before one that begins with `-`
    #[arg(value_parser = cli::bytes_parser())]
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
        let lease = cli::parse_lease_id(&lease).map_err(|cause| Failure::new(BAD_ARGUMENTS, cause))?;
        Ok(pb::PutRequest { key, value, lease, prev_kv, ignore_value, ignore_lease })
    }

    pub async fn run(mut self, store: &Store, out: Output) -> Result {
        if self.value.is_none() && !self.ignore_value {
            let mut value = Vec::new();
            stdin().read_to_end(&mut value)?;
            // Empty input is more often a broken pipeline than an empty value, so it counts as no value.
            if !value.is_empty() {
                self.value = Some(value.into());
            }
        }
        let response = store.call(&methods::PUT, self.request()?).await?;
        out.print(&response, |lines| push_put_lines(&response, lines))
    }
}

pub fn push_put_lines(response: &pb::PutResponse, lines: &mut Lines) {
    lines.push_text("OK");
    lines.push_key_values(&response.prev_kv);
}

#[derive(Args)]
pub struct Del {
    #[command(flatten)]
    keys: KeyArgs,
    /// Print what was deleted
    #[arg(long)]
    prev_kv: bool,
    /// Accepted for scripts that pass it; a range end alone deletes the range.
    #[arg(long, hide = true)]
    range: bool,
}

impl Del {
    pub fn request(&self) -> Result<pb::DeleteRangeRequest> {
        let KeyRange { key, range_end } = self.keys.range()?;
        Ok(pb::DeleteRangeRequest { key, range_end, prev_kv: self.prev_kv })
    }

    pub async fn run(self, store: &Store, out: Output) -> Result {
        let response = store.call(&methods::DELETE_RANGE, self.request()?).await?;
        out.print(&response, |lines| push_delete_lines(&response, lines))
    }
}

pub fn push_delete_lines(response: &pb::DeleteRangeResponse, lines: &mut Lines) {
    lines.push_text(response.deleted.to_string());
    lines.push_key_values(&response.prev_kvs);
}
