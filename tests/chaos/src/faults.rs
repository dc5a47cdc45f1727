//! The faults, and how each is injected and ended.
//!
//! A fault lasts until it has had its effect, and then for a short random time more. So on a slow machine a campaign
//! takes longer, but tests no less.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use fastrand::Rng;
use futures_util::future::join_all;
use keelson_api::{methods, pb};
use rustix::process::Signal;
use tokio::time::{sleep, timeout};

use crate::counts::Count;
use crate::journal::with_timeout;
use crate::proxy::{Cut, Link};
use crate::{Campaign, Settings};

/// A minority misses at least this many writes, so that a store that keeps little log has to send it a snapshot.
const MISSED_WRITES: u64 = 15;
const METRICS_TIMEOUT: Duration = Duration::from_secs(5);

/// A kind of fault. Unless a kind says otherwise, it strikes a minority of random size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Fault {
    /// Kills followers with SIGKILL, and starts them again.
    KillFollowers,
    /// Kills a minority that includes the leader.
    KillLeader,
    /// Kills the smallest majority.
    KillMajority,
    /// Kills every member at once.
    KillAll,
    /// Freezes followers with SIGSTOP, and lets them continue.
    StopFollowers,
    /// Freezes a minority that includes the leader.
    StopLeader,
    /// Resets either the connections that the victims open, or those that are opened to them.
    RefuseOneWay,
    /// Resets all connections between the victims and the others.
    RefuseBothWays,
    /// Holds back either what the victims send, or what is sent to them.
    BlackHoleOneWay,
    /// Holds back all bytes between the victims and the others.
    BlackHoleBothWays,
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let value = self.to_possible_value().expect("every kind has a name on the command line");
        formatter.write_str(value.get_name())
    }
}

/// The faults of a campaign, in order. No kind repeats until every kind has had its turn, so that even a short campaign
/// has them all.
pub(crate) fn schedule(settings: &Settings, rng: &mut Rng) -> Vec<Fault> {
    let kinds = if settings.kinds.is_empty() {
        Fault::value_variants()
    } else {
        &settings.kinds
    };
    let mut rng = rng.fork();
    let mut faults = Vec::new();
    while faults.len() < settings.faults {
        let mut shuffled = kinds.to_vec();
        rng.shuffle(&mut shuffled);
        faults.append(&mut shuffled);
    }
    faults.truncate(settings.faults);
    faults
}

/// The members that a fault strikes, and the others.
struct Sides {
    victims: Vec<usize>,
    survivors: Vec<usize>,
}

impl Sides {
    fn choose(fault: Fault, mut members: Vec<usize>, leader: usize, rng: &mut Rng) -> Self {
        // The victims are taken from the front of the list. The leader goes to the front, or to the back to be spared.
        members.swap(0, leader);
        rng.shuffle(&mut members[1..]);
        let spares_leader = match fault {
            Fault::KillFollowers | Fault::StopFollowers => true,
            Fault::KillLeader | Fault::StopLeader => false,
            _ => one_in(3, rng),
        };
        if spares_leader {
            members.rotate_left(1);
        }

        let majority = members.len() / 2 + 1;
        let victim_count = match fault {
            Fault::KillAll => members.len(),
            Fault::KillMajority => majority,
            _ => rng.usize(1..=members.len() - majority),
        };
        let survivors = members.split_off(victim_count);
        Self { victims: members, survivors }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    OneWay,
    BothWays,
}

/// Returns true once in `chances` calls, on average.
pub(crate) fn one_in(chances: u8, rng: &mut Rng) -> bool {
    rng.u8(..chances) == 0
}

async fn sleep_random_millis(milliseconds: Range<u64>, rng: &mut Rng) {
    sleep(Duration::from_millis(rng.u64(milliseconds))).await;
}

impl Campaign<'_> {
    /// Injects one fault, and ends it.
    pub(crate) async fn inject(&mut self, fault: Fault, mut rng: Rng) -> Result<()> {
        let rng = &mut rng;
        let leader = self.wait_for_leader_among(&self.all_members()).await?;
        let sides = Sides::choose(fault, self.all_members(), leader, rng);
        self.journal.log(format!("{fault} of {:?}, with m{leader} leading", sides.victims));

        match fault {
            Fault::KillFollowers | Fault::KillLeader | Fault::KillMajority | Fault::KillAll => {
                self.kill_and_restart(&sides, rng).await?;
            }
            Fault::StopFollowers | Fault::StopLeader => {
                self.members.signal(&sides.victims, Signal::STOP)?;
                self.check_minority_is_isolated(&sides, rng).await?;
                self.members.signal(&sides.victims, Signal::CONT)?;
            }
            Fault::RefuseOneWay => self.partition(Cut::Refuse, Direction::OneWay, &sides, rng).await?,
            Fault::RefuseBothWays => self.partition(Cut::Refuse, Direction::BothWays, &sides, rng).await?,
            Fault::BlackHoleOneWay => self.partition(Cut::BlackHole, Direction::OneWay, &sides, rng).await?,
            Fault::BlackHoleBothWays => self.partition(Cut::BlackHole, Direction::BothWays, &sides, rng).await?,
        }
        self.journal.log("over".into());
        self.journal.state().counts.add_fault(fault);

        // Sometimes the next fault finds the victims still catching up.
        if !one_in(3, rng) {
            self.wait_for_writes_on(&[sides.victims, sides.survivors].concat()).await?;
        }
        Ok(())
    }

    async fn kill_and_restart(&mut self, Sides { victims, survivors }: &Sides, rng: &mut Rng) -> Result<()> {
        self.count_snapshots(victims).await;
        self.kill_members(victims)?;
        if survivors.len() > victims.len() {
            self.wait_for_majority_progress(survivors).await?;
        }
        sleep_random_millis(0..300, rng).await;
        self.start_members(victims).await?;

        // Sometimes the victims are killed again while they are still starting.
        if one_in(4, rng) {
            sleep_random_millis(0..200, rng).await;
            self.kill_members(victims)?;
            self.journal.count(Count::KilledAgain);
            self.start_members(victims).await?;
        }
        Ok(())
    }

    async fn partition(&self, cut: Cut, direction: Direction, sides: &Sides, rng: &mut Rng) -> Result<()> {
        // A partial partition cuts the victims off from one survivor only, so the others still reach both sides.
        let is_partial = one_in(4, rng);
        let unreachable = if is_partial { &sides.survivors[..1] } else { &sides.survivors };
        let mut outward = Vec::new();
        let mut inward = Vec::new();
        for &victim in &sides.victims {
            for &survivor in unreachable {
                outward.push(Link { from: victim, to: survivor });
                inward.push(Link { from: survivor, to: victim });
            }
        }
        let prefers_outward = rng.bool();
        let links = match direction {
            Direction::OneWay if prefers_outward => outward,
            Direction::OneWay => inward,
            Direction::BothWays => [outward, inward].concat(),
        };

        self.journal.log(format!("cut {links:?}"));
        self.proxy.cut(&links, cut);
        if direction == Direction::OneWay || is_partial {
            // Raft promises no progress under such a partition, so there is nothing to wait for.
            sleep_random_millis(400..1200, rng).await;
        } else {
            self.check_minority_is_isolated(sides, rng).await?;
        }
        self.proxy.heal();
        Ok(())
    }

    /// Waits until the survivors have made progress alone, and checks that no victim acknowledged a write meanwhile.
    async fn check_minority_is_isolated(&self, sides: &Sides, rng: &mut Rng) -> Result<()> {
        let since = self.journal.now();
        self.wait_for_majority_progress(&sides.survivors).await?;
        sleep_random_millis(0..200, rng).await;
        for &victim in &sides.victims {
            let has_written = self.journal.has_acknowledged_write(victim, since);
            ensure!(!has_written, "m{victim} acknowledged a write while it was cut off");
        }
        Ok(())
    }

    /// Waits until a majority has a leader, and has acknowledged [`MISSED_WRITES`] writes without the other members.
    async fn wait_for_majority_progress(&self, majority: &[usize]) -> Result<()> {
        let target = self.journal.state().acknowledged_writes + MISSED_WRITES;
        self.wait_for_writes_on(majority).await?;
        self.wait_for_leader_among(majority).await?;
        self.retry(async || {
            ensure!(self.journal.state().acknowledged_writes >= target, "the majority stopped");
            Ok(())
        })
        .await
    }

    /// Waits until one of these members says that it leads, in the newest term that any of them knows. Returns it.
    pub(crate) async fn wait_for_leader_among(&self, members: &[usize]) -> Result<usize> {
        let leader = self
            .retry(async || {
                let statuses = join_all(members.iter().map(|&member| self.raft_status(member))).await;
                let newest = statuses.into_iter().flatten().max_by_key(|status| (status.term, status.is_leader));
                newest.filter(|status| status.is_leader).with_context(|| format!("none of {members:?} leads"))
            })
            .await?;

        let mut state = self.journal.state();
        let is_new_term = state.leader_terms.insert(leader.term);
        // The cluster's first election is not caused by a fault.
        if is_new_term && state.leader_terms.len() > 1 {
            state.counts.add(Count::Elections, 1);
        }
        Ok(leader.member)
    }

    async fn raft_status(&self, member: usize) -> Option<RaftStatus> {
        let call = self.journal.clients[member].call(&methods::STATUS, pb::StatusRequest {});
        let status = with_timeout(call).await.ok()?;
        Some(RaftStatus { member, term: status.raft_term, is_leader: status.header?.member_id == status.leader })
    }

    /// Adds the snapshots that these members' processes have installed. It is called once for each process, just
    /// before its end. A process that is not serving yet goes uncounted.
    pub(crate) async fn count_snapshots(&self, members: &[usize]) {
        let scrapes = members.iter().map(|&member| timeout(METRICS_TIMEOUT, self.members.snapshots_installed(member)));
        for result in join_all(scrapes).await {
            if let Ok(Ok(installed)) = result {
                self.journal.state().counts.add(Count::Snapshots, installed);
            }
        }
    }

    fn kill_members(&mut self, members: &[usize]) -> Result<()> {
        for &member in members {
            self.proxy.set_pid(member, None);
            self.journal.state().pids[member] = None;
        }
        self.members.kill(members)
    }

    pub(crate) async fn start_members(&mut self, members: &[usize]) -> Result<()> {
        for &member in members {
            self.retry(async || self.members.check_ports_are_free(member)).await?;
            let pid = self.members.start(member)?;
            self.proxy.set_pid(member, Some(pid));
            self.journal.state().pids[member] = Some(pid);
            self.journal.log(format!("m{member} is server {pid}"));
        }
        Ok(())
    }
}

/// What a member says of itself.
struct RaftStatus {
    member: usize,
    term: u64,
    is_leader: bool,
}
