//! `member` and `move-leader`: who is in the cluster, and who leads it.

use clap::Subcommand;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use keelson_api::{methods, pb};

use crate::cli;
use crate::failure::{BAD_ARGUMENTS, Failure, Result};
use crate::output::json::{self, Object};
use crate::output::{Format, Lines, Output};
use crate::store::Store;

#[derive(Subcommand)]
pub enum Verb {
    /// Add a member, and print the variables to start it with
    Add {
        name: String,
        /// Where its peers will reach it
        #[arg(long, required = true, value_delimiter = ',')]
        peer_urls: Vec<String>,
        /// Add it without a vote, until it has caught up and is promoted
        #[arg(long)]
        learner: bool,
    },
    /// Remove a member
    Remove {
        #[arg(value_parser = cli::parse_member_id)]
        id: u64,
    },
    /// Change a member's peer URLs
    Update {
        #[arg(value_parser = cli::parse_member_id)]
        id: u64,
        /// Where its peers will reach it
        #[arg(long, required = true, value_delimiter = ',')]
        peer_urls: Vec<String>,
    },
    /// Give a learner a vote
    Promote {
        #[arg(value_parser = cli::parse_member_id)]
        id: u64,
    },
    /// Print each member's id, status, name, peer URLs, client URLs and whether it is a learner
    List {
        /// l asks a quorum; s takes one member's word, which may be stale
        #[arg(long, default_value = "l")]
        consistency: String,
    },
}

impl Verb {
    pub async fn run(self, store: &Store, out: Output) -> Result {
        match self {
            Self::Add { name, peer_urls, learner } => {
                let request = pb::MemberAddRequest { peer_ur_ls: peer_urls, is_learner: learner };
                let response = store.call(&methods::MEMBER_ADD, request).await?;
                out.print(&response, |lines| push_added_lines(&name, &response, lines))
            }
            Self::Remove { id } => {
                let response = store.call(&methods::MEMBER_REMOVE, pb::MemberRemoveRequest { id }).await?;
                out.print_message(&response, describe_change(id, "removed from", response.header))
            }
            Self::Update { id, peer_urls } => {
                let request = pb::MemberUpdateRequest { id, peer_ur_ls: peer_urls };
                let response = store.call(&methods::MEMBER_UPDATE, request).await?;
                out.print_message(&response, describe_change(id, "updated in", response.header))
            }
            Self::Promote { id } => {
                let response = store.call(&methods::MEMBER_PROMOTE, pb::MemberPromoteRequest { id }).await?;
                out.print_message(&response, describe_change(id, "promoted in", response.header))
            }
            Self::List { consistency } => {
                let linearizable = !super::kv::is_serializable(&consistency)?;
                let list = store.call(&methods::MEMBER_LIST, pb::MemberListRequest { linearizable }).await?;
                if out.hex && out.format == Format::Json {
                    return out.print_line(json::to_string(&with_hex_ids(&list)));
                }
                let titles = ["id", "status", "name", "peer addrs", "client addrs", "is learner"];
                out.print_rows(&list, &titles, &list.members.iter().map(member_cells).collect::<Vec<_>>())
            }
        }
    }
}

fn describe_change(id: u64, action: &str, header: Option<pb::ResponseHeader>) -> String {
    format!("Member {id:16x} {action} cluster {:16x}", header.unwrap_or_default().cluster_id)
}

/// The simple output of `member add`, which ends with the variables that the new member must start with.
fn push_added_lines(name: &str, response: &pb::MemberAddResponse, lines: &mut Lines) {
    let added = response.member.clone().unwrap_or_default();
    let mut initial_cluster = Vec::new();
    for member in &response.members {
        // The store learns a member's name only when that member starts.
        let name = if member.id == added.id { name } else { &member.name };
        initial_cluster.extend(member.peer_ur_ls.iter().map(|url| format!("{name}={url}")));
    }
    lines.push_text(describe_change(added.id, "added to", response.header));
    lines.push_text("");
    for (variable, value) in [
        ("NAME", name),
        ("INITIAL_CLUSTER", &initial_cluster.join(",")),
        ("INITIAL_ADVERTISE_PEER_URLS", &added.peer_ur_ls.join(",")),
        ("INITIAL_CLUSTER_STATE", "existing"),
    ] {
        lines.push_text(format!("ETCD_{variable}={}", crate::quoting::quote(value.as_bytes())));
    }
}

fn member_cells(member: &pb::Member) -> Vec<String> {
    let status = if member.name.is_empty() { "unstarted" } else { "started" };
    vec![
        format!("{:x}", member.id),
        status.into(),
        member.name.clone(),
        member.peer_ur_ls.join(","),
        member.client_ur_ls.join(","),
        member.is_learner.to_string(),
    ]
}

/// The JSON of `member list --hex`. The capital S in `clientURLS` is etcdctl's.
fn with_hex_ids(list: &pb::MemberListResponse) -> Object {
    let header = list.header.unwrap_or_default();
    let header = Object::default()
        .field("cluster_id", &format!("{:x}", header.cluster_id))
        .field("member_id", &format!("{:x}", header.member_id))
        .field("raft_term", &header.raft_term);
    let member_json = |member: &pb::Member| {
        Object::default()
            .field("ID", &format!("{:x}", member.id))
            .field("name", &member.name)
            .field("peerURLs", &json::or_null(&member.peer_ur_ls))
            .field("clientURLS", &json::or_null(&member.client_ur_ls))
    };
    Object::default()
        .field("header", &header)
        .field("members", &list.members.iter().map(member_json).collect::<Vec<_>>())
}

/// Finds the leader among the endpoints and asks it to hand over, which no other member can do. Other endpoints may be
/// down.
pub async fn move_leader(target_id: u64, store: &Store, out: Output) -> Result {
    let endpoints = store.endpoints();
    let ask = async |endpoint: &String| {
        let member = store.for_endpoint(endpoint)?;
        let status = member.call(&methods::STATUS, pb::StatusRequest {}).await?;
        Ok::<_, Failure>((member, status))
    };
    let mut statuses: FuturesUnordered<_> = endpoints.iter().map(ask).collect();
    let mut failure = Failure::new(BAD_ARGUMENTS, format!("no leader endpoint given at [{}]", endpoints.join(" ")));
    while let Some(result) = statuses.next().await {
        match result {
            Ok((leader, status)) if status.header.is_some_and(|header| header.member_id == status.leader) => {
                let response = leader.call(&methods::MOVE_LEADER, pb::MoveLeaderRequest { target_id }).await?;
                return out.print_message(
                    &response,
                    format!("Leadership transferred from {:x} to {target_id:x}", status.leader),
                );
            }
            Ok(_) => {}
            Err(cause) => failure = cause,
        }
    }
    Err(failure)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn adding_prints_the_new_members_variables() {
        let old = pb::Member { id: 1, name: "a".into(), peer_ur_ls: vec!["http://a:1".into()], ..Default::default() };
        let new =
            pb::Member { id: 0xb, peer_ur_ls: vec!["http://b:1".into(), "http://b:2".into()], ..Default::default() };
        let response = pb::MemberAddResponse { header: None, member: Some(new.clone()), members: vec![old, new] };
        let mut lines = Output::new("simple", false).unwrap().lines();
        push_added_lines("b", &response, &mut lines);
        let expected = r#"Member                b added to cluster                0

ETCD_NAME="b"
ETCD_INITIAL_CLUSTER="a=http://a:1,b=http://b:1,b=http://b:2"
ETCD_INITIAL_ADVERTISE_PEER_URLS="http://b:1,http://b:2"
ETCD_INITIAL_CLUSTER_STATE="existing"
"#;
        assert_eq!(String::from_utf8(lines.bytes).unwrap(), expected);
    }
}
