//! What a fuzzer's bytes stand for.

/// Inputs are divided by a mark and not by lengths, so that a piece can grow without spoiling the rest.
const MARK: &[u8] = b"\xfe--\xfe";

pub fn join(pieces: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<u8> {
    pieces.into_iter().map(|piece| piece.as_ref().to_vec()).collect::<Vec<_>>().join(MARK)
}

pub fn split(mut bytes: &[u8]) -> Vec<Vec<u8>> {
    let mut pieces = Vec::new();
    while let Some(at) = bytes.windows(MARK.len()).position(|window| window == MARK) {
        pieces.push(bytes[..at].to_vec());
        bytes = &bytes[at + MARK.len()..];
    }
    pieces.push(bytes.to_vec());
    pieces
}

pub enum Change<'a> {
    Accidents(&'a [[u8; 6]]),
    Forgery(Vec<Vec<u8>>),
}

/// Also gives which of the valid samples is meant.
pub fn parse<'a, 'b, T>(input: &'a [u8], samples: &'b [T]) -> (&'b T, Change<'a>) {
    let (first, rest) = input.split_first().unwrap_or((&0, &[]));
    let accidents = rest.as_chunks().0;
    let change = match first & 1 {
        0 => Change::Accidents(&accidents[..accidents.len().min(8)]),
        _ => Change::Forgery(split(rest)),
    };
    (&samples[usize::from(first >> 1) % samples.len()], change)
}

/// For each sample's pieces: no accident, one that is harmless, and a forgery. That differs from the sample in a word,
/// so it is accepted only if the repair works.
pub fn seeds(samples: impl Iterator<Item = Vec<Vec<u8>>>) -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for (first, pieces) in (0..).step_by(2).zip(samples) {
        let mut forged = [vec![first + 1], join(pieces)].concat();
        let words: Vec<_> = (0..forged.len()).filter(|at| forged[*at..].starts_with(b"apple")).collect();
        assert!(!words.is_empty());
        words.into_iter().for_each(|word| forged[word + 4] = b'y');
        seeds.extend([vec![first], vec![first, 0, 0, 40, 0, 0, 0], forged]);
    }
    seeds
}

/// No accident writes bytes of the fuzzer's choosing: it sees what is compared, and would copy in a true checksum.
pub fn befall(files: &mut [Option<Vec<u8>>], accidents: &[[u8; 6]]) {
    for &[kind, file, low, high, a, b] in accidents {
        let source = files[usize::from(kind >> 3) % files.len()].clone().unwrap_or_default();
        let slot = &mut files[usize::from(file) % files.len()];
        let Some(bytes) = slot.as_mut().filter(|bytes| !bytes.is_empty()) else {
            continue;
        };
        let at = usize::from(u16::from_le_bytes([low, high])) % bytes.len();
        let from = source.iter().skip(usize::from(u16::from_le_bytes([a, b])) % (source.len() + 1));
        match kind % 8 {
            _ if is_flip(kind) => bytes[at] ^= a,
            3 => bytes[at..].iter_mut().take(usize::from(a) * 4).for_each(|byte| *byte = 0),
            4 => bytes[at..].iter_mut().zip(from).for_each(|(byte, stray)| *byte = *stray),
            5 => bytes.extend(from),
            6 => bytes.truncate(at),
            _ => *slot = None,
        }
    }
}

/// Whether this kind of accident changes one byte at most.
pub fn is_flip(kind: u8) -> bool {
    kind % 8 < 3
}
