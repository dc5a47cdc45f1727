//! Replaces an invalid `:authority` in a block of HPACK (RFC 7541), leaving all else as it is.
//!
//! A client adds the value to its dynamic table and refers to it by index afterwards. Both ends evict entries by their
//! decoded length, so the replacement has the same length, and the two tables stay in step.

use httlib_huffman::DecoderSpeed;
use http::uri::Authority;

const AUTHORITY: &[u8] = b":authority";
/// In the static table, where its value is empty.
const AUTHORITY_INDEX: usize = 1;
const FIRST_DYNAMIC_INDEX: usize = 62;
/// Any number of these make a valid host name.
const FILLER: u8 = b'x';

/// The first bits of each kind of field, and of a string in Huffman's code.
const INDEXED: u8 = 0x80;
const INSERTED: u8 = 0x40;
const TABLE_SIZE: u8 = 0x20;
const HUFFMAN: u8 = 0x80;

/// The block is not HPACK.
#[derive(Debug, PartialEq)]
pub(super) struct Malformed;

pub(super) struct Mended {
    pub block: Vec<u8>,
    /// Whether the client spelled out an authority that needed no mending.
    pub had_valid_authority: bool,
}

/// Follows one connection's header blocks, of which it must be given every one from the first.
#[derive(Default)]
pub(super) struct Mender {
    /// Bit N says whether the Nth newest entry of the dynamic table is an `:authority`. Indexes count from the newest
    /// entry, so eviction changes none. The table's 4,096 bytes hold at most 128 entries.
    authorities: u128,
}

impl Mender {
    pub fn mend(&mut self, mut rest: &[u8]) -> Result<Mended, Malformed> {
        let mut mended = Mended { block: Vec::with_capacity(rest.len()), had_valid_authority: false };
        while let Some(&first) = rest.first() {
            let field = rest;
            if first & INDEXED != 0 {
                // An empty authority is invalid, while none at all is fine.
                if integer(&mut rest, 7)? == AUTHORITY_INDEX {
                    continue;
                }
            } else if first & (INSERTED | TABLE_SIZE) == TABLE_SIZE {
                integer(&mut rest, 5)?;
            } else {
                let is_authority = self.read_name(&mut rest, first & INSERTED != 0)?;
                let name = &field[..field.len() - rest.len()];
                let value = Literal::read(&mut rest)?;
                if is_authority {
                    let value = value.decode()?;
                    if Authority::try_from(&value[..]).is_err() {
                        mended.block.extend_from_slice(name);
                        put_filler(&mut mended.block, value.len());
                        continue;
                    }
                    mended.had_valid_authority = true;
                }
            }
            mended.block.extend_from_slice(&field[..field.len() - rest.len()]);
        }
        Ok(mended)
    }

    /// Reads a literal field up to its value, and tells whether it is an `:authority`.
    fn read_name(&mut self, rest: &mut &[u8], is_inserted: bool) -> Result<bool, Malformed> {
        let is_authority = match integer(rest, if is_inserted { 6 } else { 4 })? {
            0 => Literal::read(rest)?.decode()? == AUTHORITY,
            index @ ..FIRST_DYNAMIC_INDEX => index == AUTHORITY_INDEX,
            index => {
                let age = u32::try_from(index - FIRST_DYNAMIC_INDEX).map_err(|_| Malformed)?;
                self.authorities.checked_shr(age).ok_or(Malformed)? & 1 == 1
            }
        };
        if is_inserted {
            self.authorities = self.authorities << 1 | u128::from(is_authority);
        }
        Ok(is_authority)
    }
}

/// A string as it was sent.
struct Literal<'a> {
    bytes: &'a [u8],
    is_huffman: bool,
}

impl<'a> Literal<'a> {
    fn read(rest: &mut &'a [u8]) -> Result<Self, Malformed> {
        let is_huffman = rest.first().ok_or(Malformed)? & HUFFMAN != 0;
        let len = integer(rest, 7)?;
        Ok(Self { bytes: rest.split_off(..len).ok_or(Malformed)?, is_huffman })
    }

    fn decode(&self) -> Result<Vec<u8>, Malformed> {
        if !self.is_huffman {
            return Ok(self.bytes.to_vec());
        }
        let mut decoded = Vec::new();
        httlib_huffman::decode(self.bytes, &mut decoded, DecoderSpeed::OneBit).map_err(|_| Malformed)?;
        Ok(decoded)
    }
}

/// Reads a number that begins in the low `prefix_bits` of a byte, and may go on in groups of seven bits.
fn integer(rest: &mut &[u8], prefix_bits: u32) -> Result<usize, Malformed> {
    let full = (1 << prefix_bits) - 1;
    let mut number = usize::from(*rest.split_off_first().ok_or(Malformed)?) & full;
    if number < full {
        return Ok(number);
    }
    for shift in [0, 7, 14, 21] {
        let byte = *rest.split_off_first().ok_or(Malformed)?;
        number += usize::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Ok(number);
        }
    }
    Err(Malformed)
}

/// Appends a plain string of `len` fillers.
fn put_filler(block: &mut Vec<u8>, len: usize) {
    block.push(len.min(0x7f) as u8);
    if let Some(mut rest) = len.checked_sub(0x7f) {
        while rest > 0x7f {
            block.push(0x80 | rest as u8);
            rest >>= 7;
        }
        block.push(rest as u8);
    }
    block.resize(block.len() + len, FILLER);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plain(text: &str) -> Vec<u8> {
        [&[text.len() as u8], text.as_bytes()].concat()
    }

    fn huffman(text: &str) -> Vec<u8> {
        let mut coded = Vec::new();
        httlib_huffman::encode(text.as_bytes(), &mut coded).unwrap();
        [&[HUFFMAN | coded.len() as u8], &coded[..]].concat()
    }

    #[test]
    fn an_authority_is_found_however_it_is_named_and_nothing_else_is_touched() {
        let mut mender = Mender::default();
        let mut check = |name: &[&[u8]], is_authority: bool| {
            let name = name.concat();
            for value in [plain("a%2Fb"), huffman("a%2Fb")] {
                let expected = if is_authority { plain("xxxxx") } else { value.clone() };
                let mended = mender.mend(&[&name[..], &value].concat()).unwrap();
                assert_eq!(mended.block, [&name[..], &expected].concat(), "{name:?}");
            }
        };
        check(&[&[0x01]], true);
        check(&[&[0x11]], true);
        check(&[&[0x3f, 0xe1, 0x1f, 0x83, 0x01]], true);
        check(&[&[0x00], &huffman(":authority")], true);
        check(&[&[0x04]], false);
        // Each of these adds two entries to the table.
        check(&[&[0x41]], true);
        check(&[&[0x40], &plain(":authority")], true);
        check(&[&[0x40], &plain("token")], false);
        // The names at the indexes 63, 64 and 67.
        check(&[&[0x0f, 48]], false);
        check(&[&[0x0f, 49]], true);
        check(&[&[0x0f, 52]], true);
    }

    #[test]
    fn an_empty_authority_is_left_out() {
        assert_eq!(Mender::default().mend(&[0x83, 0x81, 0x86]).unwrap().block, [0x83, 0x86]);
    }

    #[test]
    fn a_filler_of_any_length_reads_back() {
        for len in [0, 1, 126, 127, 128, 254, 255, 256, 16_510, 16_511, 70_000] {
            let mut block = Vec::new();
            put_filler(&mut block, len);
            assert_eq!(Literal::read(&mut &block[..]).unwrap().bytes, vec![FILLER; len]);
        }
    }

    #[test]
    fn mending_random_bytes_twice_changes_nothing_more() {
        let seed = fastrand::u64(..);
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..50_000 {
            let len = random.u8(..12);
            let mut block = vec![0x41, len | (random.u8(..) & HUFFMAN)];
            block.extend((0..len + random.u8(..4)).map(|_| random.u8(..)));
            if let Ok(once) = Mender::default().mend(&block) {
                assert_eq!(Mender::default().mend(&once.block).unwrap().block, once.block);
            }
        }
    }
}
