//! The faults. Each lasts until it has had its effect, and then a little longer, so a slow machine only takes longer.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use fastrand::Rng;
use futures_util::future::join_all;
use keelson_api::{methods, pb};
use rustix::process::Signal;
use tokio::time::sleep;

use crate::counts::Count;
use crate::journal::in_time;
use crate::proxy::Cut;
use crate::{Campaign, Settings};

/// What a minority misses at the least, so that a store that keeps little log has to send it a snapshot.
const MISSED_WRITES: u64 = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Fault {
    KillFollowers,
    KillLeader,
    KillMajority,
    KillAll,
    StopFollowers,
    StopLeader,
    RefuseOneWay,
    RefuseBothWays,
    BlackHoleOneWay,
    BlackHoleBothWays,
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_possible_value().map_or(Ok(()), |value| out.write_str(value.get_name()))
    }
}

/// Shuffled rounds of every kind, so that even a short campaign has them all.
pub(crate) fn deal(settings: &Settings, rng: &mut Rng) -> impl Iterator<Item = Fault> + use<> {
    let kinds = if settings.kinds.is_empty() {
        Fault::value_variants()
    } else {
        &settings.kinds
    }
    .to_vec();
    let mut rng = rng.fork();
    let shuffled = move |mut round: Vec<Fault>| {
        rng.shuffle(&mut round);
        round
    };
    std::iter::repeat(kinds).flat_map(shuffled).take(settings.faults)
}

async fn linger(rng: &mut Rng, milliseconds: std::ops::Range<u64>) {
    sleep(Duration::from_millis(rng.u64(milliseconds))).await;
}

impl Campaign<'_> {
    pub(crate) async fn inflict(&mut self, fault: Fault, mut rng: Rng) -> Result<()> {
        use Fault::*;
        let size = self.settings.members;
        let mut order = self.everyone();
        let leader = self.leader_among(&order).await?;
        order.swap(0, leader);
        rng.shuffle(&mut order[1..]);
        let spares_leader = match fault {
            KillFollowers | StopFollowers => true,
            KillLeader | StopLeader => false,
            _ => rng.u8(..3) == 0,
        };
        order.rotate_left(spares_leader.into());
        let (victims, rest) = order.split_at(match fault {
            KillAll => size,
            KillMajority => size / 2 + 1,
            _ => rng.usize(1..=(size - 1) / 2),
        });
        self.journal.note(format!("{fault} of {victims:?}, with m{leader} leading"));

        match fault {
            KillFollowers | KillLeader | KillMajority | KillAll => {
                self.count_snapshots(victims).await;
                self.kill(victims)?;
                if rest.len() > victims.len() {
                    self.carry_on(rest).await?;
                }
                linger(&mut rng, 0..300).await;
                self.start(victims).await?;
                if rng.u8(..4) == 0 {
                    linger(&mut rng, 0..200).await;
                    self.kill(victims)?;
                    self.journal.count(Count::KilledAgain, 1);
                    self.start(victims).await?;
                }
            }
            StopFollowers | StopLeader => {
                self.members.signal(victims, Signal::STOP)?;
                self.cut_off(victims, rest, &mut rng).await?;
                self.members.signal(victims, Signal::CONT)?;
            }
            RefuseOneWay | RefuseBothWays => {
                self.cut(Cut::Refuse, fault == RefuseOneWay, victims, rest, &mut rng).await?
            }
            BlackHoleOneWay | BlackHoleBothWays => {
                self.cut(Cut::BlackHole, fault == BlackHoleOneWay, victims, rest, &mut rng).await?;
            }
        }
        self.journal.note("over".into());
        *self.journal.state().counts.faults.entry(fault).or_default() += 1;

        // Sometimes the next fault finds the victims still catching up.
        if rng.u8(..3) > 0 {
            self.until_writes_on(&order).await?;
        }
        Ok(())
    }

    async fn cut(&self, cut: Cut, one_way: bool, victims: &[usize], rest: &[usize], rng: &mut Rng) -> Result<()> {
        // A partial cut leaves some members in touch with both sides.
        let far = if rng.u8(..4) == 0 { &rest[..1] } else { rest };
        let outward: Vec<_> = victims.iter().flat_map(|from| far.iter().map(|to| (*from, *to))).collect();
        let inward: Vec<_> = outward.iter().map(|&(from, to)| (to, from)).collect();
        let links = match (one_way, rng.bool()) {
            (true, true) => outward,
            (true, false) => inward,
            (false, _) => [outward, inward].concat(),
        };
        self.journal.note(format!("cut {links:?}"));
        self.proxy.cut(&links, cut);
        if one_way || far != rest {
            // Raft promises no progress here.
            linger(rng, 400..1200).await;
        } else {
            self.cut_off(victims, rest, rng).await?;
        }
        self.proxy.heal();
        Ok(())
    }

    /// Holds a fault that parts a minority from the rest.
    async fn cut_off(&self, victims: &[usize], rest: &[usize], rng: &mut Rng) -> Result<()> {
        let since = self.journal.now();
        self.carry_on(rest).await?;
        linger(rng, 0..200).await;
        for victim in victims {
            ensure!(!self.journal.has_written(*victim, since), "m{victim} acknowledged a write while it was cut off");
        }
        Ok(())
    }

    /// A majority must do without the others.
    async fn carry_on(&self, majority: &[usize]) -> Result<()> {
        let enough = self.journal.state().writes + MISSED_WRITES;
        self.until_writes_on(majority).await?;
        self.leader_among(majority).await?;
        self.until(async || (self.journal.state().writes >= enough).then_some(()).context("the majority stopped"))
            .await
    }

    /// Waits for one that says that it leads, in the newest term that any of them knows.
    pub(crate) async fn leader_among(&self, members: &[usize]) -> Result<usize> {
        let status = |at: &usize| in_time(self.journal.clients[*at].call(&methods::STATUS, pb::StatusRequest {}));
        let find = async || {
            let answers = members.iter().zip(join_all(members.iter().map(status)).await);
            let claims = answers.filter_map(|(at, answer)| {
                let status = answer.ok()?;
                Some((status.raft_term, status.header?.member_id == status.leader, *at))
            });
            claims.max().filter(|claim| claim.1).with_context(|| format!("none of {members:?} leads"))
        };
        let (term, _, leader) = self.until(find).await?;
        let state = &mut *self.journal.state();
        state.counts.add(Count::Elections, (state.terms.insert(term) && state.terms.len() > 1).into());
        Ok(leader)
    }

    /// Once for each process, at its end. One that is not serving yet goes uncounted.
    pub(crate) async fn count_snapshots(&self, members: &[usize]) {
        let ask = |at: &usize| tokio::time::timeout(Duration::from_secs(5), self.members.snapshots(*at));
        let installed = join_all(members.iter().map(ask)).await.into_iter().flatten().flatten().sum();
        self.journal.count(Count::Snapshots, installed);
    }

    fn kill(&mut self, members: &[usize]) -> Result<()> {
        for &member in members {
            self.proxy.set_pid(member, None);
            self.journal.state().servers[member] = None;
        }
        self.members.kill(members)
    }

    pub(crate) async fn start(&mut self, members: &[usize]) -> Result<()> {
        for &member in members {
            self.until(async || self.members.check_gone(member)).await?;
            let pid = self.members.start(member)?;
            self.proxy.set_pid(member, Some(pid));
            self.journal.state().servers[member] = Some(pid.into());
            self.journal.note(format!("m{member} is server {pid}"));
        }
        Ok(())
    }
}
