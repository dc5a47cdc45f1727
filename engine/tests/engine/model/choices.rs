//! Turns bytes into choices. Once the bytes run out every choice is zero.

use keelson_raft::Index;

use super::plain::{Command, LEASES, Op, Verb};

pub struct Choices<'a> {
    bytes: &'a [u8],
    keys: usize,
    /// Makes values differ from one another.
    serial: u64,
}

impl<'a> Choices<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        let mut choices = Self { bytes, keys: 0, serial: 0 };
        choices.keys = choices.pick(&[2, 5, 12, 12, 40, 40, 40, 400]);
        choices
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn below(&mut self, bound: usize) -> usize {
        let mut byte = || usize::from(*self.bytes.split_off_first().unwrap_or(&0));
        (if bound > 256 { byte() << 8 | byte() } else { byte() }) % bound
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == odds - 1
    }

    pub fn pick<T: Copy>(&mut self, among: &[T]) -> T {
        among[self.below(among.len())]
    }

    /// Both ends are included.
    pub fn between(&mut self, low: u64, high: u64) -> u64 {
        low + self.below((high - low + 1) as usize) as u64
    }

    /// Both ends are included.
    pub fn index_between(&mut self, low: Index, high: Index) -> Index {
        Index(self.between(low.0, high.0))
    }

    pub fn key(&mut self) -> String {
        format!("k{}", self.below(self.keys))
    }

    pub fn range_end(&mut self) -> String {
        match self.below(4) {
            0 | 1 => String::new(),
            2 => self.key(),
            _ => "\0".into(),
        }
    }

    fn value(&mut self) -> Vec<u8> {
        self.serial += 1;
        let len = if self.one_in(60) {
            5000
        } else {
            self.pick(&[0, 1, 9, 40, 40, 200, 200, 700])
        };
        let mut value = self.serial.to_le_bytes().repeat(len / 8 + 1);
        value.truncate(len);
        value
    }

    pub fn command(&mut self) -> Command {
        let mut ops: Vec<_> = (0..self.pick(&[1, 1, 1, 0, 2, 4])).map(|_| self.op()).collect();
        // Enough versions that a sweep or a swap of addresses takes several steps.
        if self.keys > 100 && self.one_in(30) {
            self.serial += 1;
            ops.extend((0..self.keys).map(|key| Op::new(Verb::Put, format!("k{key}"), self.serial.to_le_bytes(), 0)));
        }
        Command { ops, compact: self.one_in(10).then(|| self.pick(&[0, 0, 1, 3, 20])) }
    }

    fn op(&mut self) -> Op {
        let key = self.key();
        let lease = self.pick(&LEASES);
        match self.below(20) {
            0..12 => Op::new(Verb::Put, key, self.value(), lease),
            12..15 => Op::new(Verb::Touch, key, "", lease),
            15..18 => Op::new(Verb::Delete, key, self.range_end(), 0),
            18 => Op::new(Verb::Revoke, "", "", lease),
            _ => Op::new(Verb::Skip, key, self.value(), 0),
        }
    }
}
