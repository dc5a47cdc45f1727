//! Turns bytes into choices, so that a seed or a fuzzer can steer a run.

use keelson_engine::Revision;
use keelson_raft::Index;

use super::command::{Command, LEASES, Op, Verb};

/// A source of choices. Once its bytes run out, every choice is the first.
pub struct Choices<'a> {
    bytes: &'a [u8],
    /// How many different keys the run uses.
    key_count: usize,
    /// Rises with each value, so that values differ from one another.
    serial: u64,
}

impl<'a> Choices<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let mut choices = Self { bytes, key_count: 0, serial: 0 };
        choices.key_count = choices.pick(&[2, 5, 12, 12, 40, 40, 40, 400]);
        choices
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// A number below `bound`, made of one byte, or of two if the bound is large.
    pub fn below(&mut self, bound: usize) -> usize {
        let mut number = self.next_byte();
        if bound > 256 {
            number = (number << 8) | self.next_byte();
        }
        number % bound
    }

    fn next_byte(&mut self) -> usize {
        self.bytes.split_off_first().map_or(0, |byte| usize::from(*byte))
    }

    /// With odds above one, this is false once the bytes have run out.
    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == odds - 1
    }

    pub fn pick<T: Copy>(&mut self, among: &[T]) -> T {
        among[self.below(among.len())]
    }

    /// Picks each option in proportion to the weight beside it.
    pub fn pick_weighted<T: Copy>(&mut self, options: &[(usize, T)]) -> T {
        let mut rest = self.below(options.iter().map(|(weight, _)| weight).sum());
        for &(weight, option) in options {
            if rest < weight {
                return option;
            }
            rest -= weight;
        }
        unreachable!("the choice is below the sum of the weights")
    }

    /// Both ends are included, here and in the next two.
    pub fn between(&mut self, low: u64, high: u64) -> u64 {
        low + self.below((high - low + 1) as usize) as u64
    }

    pub fn index_between(&mut self, low: Index, high: Index) -> Index {
        low.plus(self.between(0, high.distance_from(low)))
    }

    pub fn revision_between(&mut self, low: Revision, high: Revision) -> Revision {
        low.plus(self.between(0, high.distance_from(low) as u64) as i64)
    }

    pub fn key(&mut self) -> String {
        format!("k{}", self.below(self.key_count))
    }

    /// No end, another key, or no bound.
    pub fn range_end(&mut self) -> String {
        match self.below(4) {
            0 | 1 => String::new(),
            2 => self.key(),
            _ => "\0".into(),
        }
    }

    /// Now and then the value is larger than most runs' segments.
    fn value(&mut self) -> Vec<u8> {
        self.serial += 1;
        let len = if self.one_in(60) {
            5000
        } else {
            self.pick(&[0, 1, 9, 40, 40, 200, 200, 700])
        };
        self.serial.to_le_bytes().into_iter().cycle().take(len).collect()
    }

    pub fn command(&mut self) -> Command {
        let op_count = self.pick(&[1, 1, 1, 0, 2, 4]);
        let mut ops: Vec<_> = (0..op_count).map(|_| self.op()).collect();
        // Putting every key makes enough versions that a sweep or a relocation takes several calls.
        if self.key_count > 100 && self.one_in(30) {
            self.serial += 1;
            let value = self.serial.to_le_bytes();
            ops.extend((0..self.key_count).map(|number| Op::new(Verb::Put, format!("k{number}"), value, 0)));
        }
        let compact = if self.one_in(10) {
            Some(self.pick(&[0, 0, 1, 3, 20]))
        } else {
            None
        };
        Command { ops, compact }
    }

    fn op(&mut self) -> Op {
        use Verb::{Delete, Put, Revoke, Skip, Touch};
        let key = self.key();
        let lease = self.pick(&LEASES);
        match self.pick_weighted(&[(12, Put), (3, Touch), (3, Delete), (1, Revoke), (1, Skip)]) {
            Put => Op::new(Put, key, self.value(), lease),
            Touch => Op::new(Touch, key, "", lease),
            Delete => Op::new(Delete, key, self.range_end(), 0),
            Revoke => Op::new(Revoke, "", "", lease),
            Skip => Op::new(Skip, key, self.value(), 0),
        }
    }
}
