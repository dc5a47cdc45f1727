//! Makes checksums true again, by `docs/internals/format.md` and not by the engine's code.

const HEADER_BYTES: usize = 24;
const BATCH_HEADER_BYTES: usize = 56;

fn crc(seed: u32, bytes: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial(seed);
    hasher.update(bytes);
    hasher.finalize()
}

fn get(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}

fn set(bytes: &mut [u8], at: usize, number: u32) {
    bytes[at..at + 4].copy_from_slice(&number.to_le_bytes());
}

/// A file of a data directory.
pub fn file(name: &str, bytes: &mut [u8], salt: u32) {
    if bytes.len() < HEADER_BYTES + 4 {
        return;
    }
    set(bytes, 20, crc(0, &bytes[..20]));
    if let Some(number) = name.strip_prefix("log-") {
        batches(bytes, crc(salt, &number.parse::<u32>().unwrap().to_le_bytes()));
        return;
    }
    if name == "manifest" {
        // Its one block is the rest of the file.
        set(bytes, HEADER_BYTES, u32::MAX);
    }
    blocks(bytes, HEADER_BYTES);
}

/// A block that runs past the end is shortened to fit.
pub fn blocks(bytes: &mut [u8], mut at: usize) {
    while let Some((len, room)) = get(bytes, at).zip(bytes.len().checked_sub(at + 8)) {
        let len = len.min(room);
        set(bytes, at, len as u32);
        set(bytes, at + 4, crc(crc(0, &(at as u64).to_le_bytes()), &bytes[at + 8..][..len]));
        at += 8 + len;
    }
}

/// Stops at the first thing that is not shaped like a batch.
fn batches(bytes: &mut [u8], seed: u32) -> Option<()> {
    let seal = |bytes: &mut [u8], at: usize, len: usize| {
        let sum = crc(seed.wrapping_add(at as u32), bytes.get(at + 4..at + len)?);
        set(bytes, at, sum);
        Some(at + len)
    };
    let mut batch = HEADER_BYTES;
    loop {
        let len = get(bytes, batch + 8).filter(|len| *len > 0)?;
        let mut record = seal(bytes, batch, BATCH_HEADER_BYTES)?;
        for _ in 0..get(bytes, batch + 12)? {
            record = seal(bytes, record, 8 + get(bytes, record + 4)? % (1 << 30))?;
        }
        batch += len;
    }
}
