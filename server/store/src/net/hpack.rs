//! Replaces an invalid `:authority` in a header block of HPACK (RFC 7541), and leaves all else as it is.
//!
//! A client adds the value to its dynamic table, and refers to that entry by index afterwards. Both ends evict entries
//! by their decoded length. The replacement therefore has the same length, which keeps the two tables in step.

use httlib_huffman::DecoderSpeed;
use http::uri::Authority;

const AUTHORITY: &[u8] = b":authority";
/// The entry of the static table for `:authority`. Its value there is empty.
const AUTHORITY_INDEX: usize = 1;
/// The index of the dynamic table's newest entry. The static table has the indexes below it.
const FIRST_DYNAMIC_INDEX: usize = 62;
/// What a replacement consists of. Any number of these make a valid host name.
const FILLER: u8 = b'x';

/// The first bit of a field whose name and value are both in a table.
const INDEXED: u8 = 0x80;
/// The first bits of a literal field that is added to the dynamic table.
const INCREMENTAL_INDEXING: u8 = 0x40;
/// The first bits of a change to the dynamic table's size.
const TABLE_SIZE_UPDATE: u8 = 0x20;
/// The first bit of a string in Huffman's code.
const HUFFMAN: u8 = 0x80;

/// The bytes do not follow HPACK, or HTTP/2's framing of a header block.
#[derive(Debug, PartialEq)]
pub(super) struct Malformed;

/// A header block without any invalid authority.
pub(super) struct Rewritten {
    pub block: Vec<u8>,
    /// Whether the client sent a valid authority as a literal.
    pub had_valid_authority: bool,
}

/// Rewrites one connection's header blocks. It must be given every block in order, from the first.
#[derive(Default)]
pub(super) struct Rewriter {
    /// Bit N says whether the Nth newest entry of the dynamic table is an `:authority`. Indexes count from the newest
    /// entry, so eviction changes none. The table's 4,096 bytes hold at most 128 entries.
    dynamic_authorities: u128,
}

/// What matters about one field of a block.
enum Field {
    /// The static table's `:authority`, with its empty value.
    EmptyAuthority,
    /// An `:authority` with a literal value. `name_len` counts the field's bytes before that value.
    Authority {
        name_len: usize,
        value: Vec<u8>,
    },
    Other,
}

impl Rewriter {
    pub fn rewrite(&mut self, block: &[u8]) -> Result<Rewritten, Malformed> {
        let mut rewritten = Rewritten { block: Vec::with_capacity(block.len()), had_valid_authority: false };
        let mut rest = block;
        while !rest.is_empty() {
            let start = block.len() - rest.len();
            let field = self.read_field(&mut rest)?;
            let field_bytes = &block[start..block.len() - rest.len()];
            match field {
                // An empty authority is invalid, while none at all is fine.
                Field::EmptyAuthority => {}
                Field::Authority { name_len, value } if Authority::try_from(&value[..]).is_err() => {
                    rewritten.block.extend_from_slice(&field_bytes[..name_len]);
                    put_filler(&mut rewritten.block, value.len());
                }
                Field::Authority { .. } => {
                    rewritten.had_valid_authority = true;
                    rewritten.block.extend_from_slice(field_bytes);
                }
                Field::Other => rewritten.block.extend_from_slice(field_bytes),
            }
        }
        Ok(rewritten)
    }

    /// Reads one field, or one change to the table's size, from the front of `rest`.
    fn read_field(&mut self, rest: &mut &[u8]) -> Result<Field, Malformed> {
        let first = *rest.first().ok_or(Malformed)?;
        if first & INDEXED != 0 {
            let index = read_integer(rest, 7)?;
            return Ok(if index == AUTHORITY_INDEX {
                Field::EmptyAuthority
            } else {
                Field::Other
            });
        }
        if first & (INCREMENTAL_INDEXING | TABLE_SIZE_UPDATE) == TABLE_SIZE_UPDATE {
            read_integer(rest, 5)?;
            return Ok(Field::Other);
        }

        let len_before = rest.len();
        let is_authority = self.read_name(rest)?;
        let name_len = len_before - rest.len();
        let value = Literal::read(rest)?;
        if !is_authority {
            return Ok(Field::Other);
        }
        Ok(Field::Authority { name_len, value: value.decode()? })
    }

    /// Reads a literal field up to its value, and tells whether it is an `:authority`.
    fn read_name(&mut self, rest: &mut &[u8]) -> Result<bool, Malformed> {
        let is_inserted = rest.first().ok_or(Malformed)? & INCREMENTAL_INDEXING != 0;
        let prefix_bits = if is_inserted { 6 } else { 4 };
        let is_authority = match read_integer(rest, prefix_bits)? {
            // The name follows as a string.
            0 => Literal::read(rest)?.decode()? == AUTHORITY,
            index @ ..FIRST_DYNAMIC_INDEX => index == AUTHORITY_INDEX,
            index => {
                let age = u32::try_from(index - FIRST_DYNAMIC_INDEX).map_err(|_| Malformed)?;
                self.dynamic_authorities.checked_shr(age).ok_or(Malformed)? & 1 == 1
            }
        };
        if is_inserted {
            self.dynamic_authorities = self.dynamic_authorities << 1 | u128::from(is_authority);
        }
        Ok(is_authority)
    }
}

/// A string as it was sent, with or without Huffman's code.
struct Literal<'a> {
    bytes: &'a [u8],
    is_huffman: bool,
}

impl<'a> Literal<'a> {
    fn read(rest: &mut &'a [u8]) -> Result<Self, Malformed> {
        let is_huffman = rest.first().ok_or(Malformed)? & HUFFMAN != 0;
        let len = read_integer(rest, 7)?;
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
fn read_integer(rest: &mut &[u8], prefix_bits: u32) -> Result<usize, Malformed> {
    let prefix_mask = (1 << prefix_bits) - 1;
    let mut number = usize::from(*rest.split_off_first().ok_or(Malformed)?) & prefix_mask;
    if number < prefix_mask {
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

/// Appends a string of `len` fillers, without Huffman's code. Its length is an integer with a prefix of seven bits.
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
        let mut rewriter = Rewriter::default();
        let mut check = |name: &[&[u8]], is_authority: bool| {
            let name = name.concat();
            for value in [plain("a%2Fb"), huffman("a%2Fb")] {
                let expected = if is_authority { plain("xxxxx") } else { value.clone() };
                let rewritten = rewriter.rewrite(&[&name[..], &value].concat()).unwrap();
                assert_eq!(rewritten.block, [&name[..], &expected].concat(), "{name:?}");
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
        assert_eq!(Rewriter::default().rewrite(&[0x83, 0x81, 0x86]).unwrap().block, [0x83, 0x86]);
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
    fn rewriting_random_bytes_twice_changes_nothing_more() {
        let seed = fastrand::u64(..);
        println!("seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        for _ in 0..50_000 {
            let len = random.u8(..12);
            let mut block = vec![0x41, len | (random.u8(..) & HUFFMAN)];
            block.extend((0..len + random.u8(..4)).map(|_| random.u8(..)));
            if let Ok(once) = Rewriter::default().rewrite(&block) {
                assert_eq!(Rewriter::default().rewrite(&once.block).unwrap().block, once.block);
            }
        }
    }
}
