//! Makes the checksums of forged files true again.
//!
//! It follows `docs/internals/format.md` and shares no code with the engine, so it checks that page too.

const FILE_HEADER_BYTES: usize = 24;
const FILE_CHECKSUM_OFFSET: usize = 20;
pub const BLOCK_HEADER_BYTES: usize = 8;
const BATCH_HEADER_BYTES: usize = 56;
const BATCH_LENGTH_OFFSET: usize = 8;
const BATCH_COUNT_OFFSET: usize = 12;
const RECORD_HEADER_BYTES: usize = 8;
/// The top two bits beside a record's length are its kind.
const RECORD_LENGTH_MASK: usize = (1 << 30) - 1;
/// Lengths and checksums are all this wide.
const FIELD_BYTES: usize = 4;

/// Repairs the manifest, an index file or a log segment.
pub fn repair_file(name: &str, bytes: &mut [u8], salt: u32) {
    if bytes.len() < FILE_HEADER_BYTES + FIELD_BYTES {
        return;
    }
    write_field(bytes, FILE_CHECKSUM_OFFSET, crc(0, &bytes[..FILE_CHECKSUM_OFFSET]));

    if let Some(digits) = name.strip_prefix("log-") {
        let number: u32 = digits.parse().unwrap();
        repair_batches(bytes, crc(salt, &number.to_le_bytes()));
        return;
    }
    if name == "manifest" {
        // Its one block is the rest of the file, which a length that is too great is shortened to.
        write_field(bytes, FILE_HEADER_BYTES, u32::MAX);
    }
    repair_blocks(bytes, FILE_HEADER_BYTES);
}

/// Repairs the blocks from `offset` on. One that runs past the end is shortened to fit.
pub fn repair_blocks(bytes: &mut [u8], mut offset: usize) {
    while offset + BLOCK_HEADER_BYTES <= bytes.len() {
        let payload_start = offset + BLOCK_HEADER_BYTES;
        let claimed_len = read_field(bytes, offset).expect("the header is all there");
        let len = claimed_len.min(bytes.len() - payload_start);

        let seed = crc(0, &(offset as u64).to_le_bytes());
        let checksum = crc(seed, &bytes[payload_start..][..len]);
        write_field(bytes, offset, len as u32);
        write_field(bytes, offset + FIELD_BYTES, checksum);
        offset = payload_start + len;
    }
}

/// Repairs a log segment's batches, up to the first thing that is not shaped like one.
fn repair_batches(bytes: &mut [u8], seed: u32) {
    let mut offset = FILE_HEADER_BYTES;
    while let Some(next) = repair_batch(bytes, offset, seed) {
        offset = next;
    }
}

/// Returns where the next batch would begin.
fn repair_batch(bytes: &mut [u8], offset: usize, seed: u32) -> Option<usize> {
    let batch_len = read_field(bytes, offset + BATCH_LENGTH_OFFSET).filter(|len| *len > 0)?;
    repair_part(bytes, offset, BATCH_HEADER_BYTES, seed)?;

    let mut record = offset + BATCH_HEADER_BYTES;
    for _ in 0..read_field(bytes, offset + BATCH_COUNT_OFFSET)? {
        let record_len = RECORD_HEADER_BYTES + (read_field(bytes, record + FIELD_BYTES)? & RECORD_LENGTH_MASK);
        repair_part(bytes, record, record_len, seed)?;
        record += record_len;
    }
    Some(offset + batch_len)
}

/// Repairs a batch's header or a record, each of which begins with the checksum of its rest. It gives `None` if the
/// part runs past the end.
fn repair_part(bytes: &mut [u8], offset: usize, len: usize, seed: u32) -> Option<()> {
    let rest = bytes.get(offset + FIELD_BYTES..offset + len)?;
    let checksum = crc(seed.wrapping_add(offset as u32), rest);
    write_field(bytes, offset, checksum);
    Some(())
}

fn crc(seed: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(seed);
    hasher.update(bytes);
    hasher.finalize()
}

fn read_field(bytes: &[u8], offset: usize) -> Option<usize> {
    let field = bytes.get(offset..)?.first_chunk()?;
    Some(u32::from_le_bytes(*field) as usize)
}

fn write_field(bytes: &mut [u8], offset: usize, number: u32) {
    bytes[offset..offset + FIELD_BYTES].copy_from_slice(&number.to_le_bytes());
}
