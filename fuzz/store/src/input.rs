//! What a fuzzer's bytes stand for.
//!
//! In an input for files, the first byte's lowest bit chooses the kind, and its other bits one of the valid samples. An
//! even byte is followed by corruptions of six bytes each. An odd byte is followed by the pieces of a forgery.

/// Pieces are divided by this separator and not by lengths, so that one can grow without spoiling the rest.
const SEPARATOR: &[u8] = b"\xfe--\xfe";
const MAX_CORRUPTIONS: usize = 8;
/// Every sample holds this word, which the seeds of forgeries change.
pub const MARKER_WORD: &str = "apple";

/// Makes one input of several pieces.
pub fn join(pieces: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<u8> {
    let pieces: Vec<_> = pieces.into_iter().map(|piece| piece.as_ref().to_vec()).collect();
    pieces.join(SEPARATOR)
}

/// Undoes [`join`]. There is always at least one piece.
pub fn split(mut bytes: &[u8]) -> Vec<Vec<u8>> {
    let mut pieces = Vec::new();
    while let Some(end) = bytes.windows(SEPARATOR.len()).position(|window| window == SEPARATOR) {
        pieces.push(bytes[..end].to_vec());
        bytes = &bytes[end + SEPARATOR.len()..];
    }
    pieces.push(bytes.to_vec());
    pieces
}

/// What is done to a sample's files.
pub enum Change {
    Corruptions(Vec<Corruption>),
    /// The pieces that take the files' place. What a piece is depends on the target.
    Forgery(Vec<Vec<u8>>),
}

/// Gives the sample that `input` chooses, and what it does to it.
pub fn parse<'a, T>(input: &[u8], samples: &'a [T]) -> (&'a T, Change) {
    let (&first, rest) = input.split_first().unwrap_or((&0, &[]));
    let sample = &samples[usize::from(first / 2) % samples.len()];
    if first % 2 == 1 {
        return (sample, Change::Forgery(split(rest)));
    }
    let (encoded, _) = rest.as_chunks();
    let corruptions = encoded.iter().take(MAX_CORRUPTIONS).map(Corruption::decode).collect();
    (sample, Change::Corruptions(corruptions))
}

/// Three seeds for each sample, which is given as its pieces: no corruption, a harmless one, and a forgery. The forgery
/// differs from the sample in one word, so it is accepted only if the repair of checksums works.
pub fn seeds(samples: impl Iterator<Item = Vec<Vec<u8>>>) -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for (number, pieces) in (0u8..).zip(samples) {
        let corrupt_sample = 2 * number;
        let forge_sample = 2 * number + 1;
        seeds.push(vec![corrupt_sample]);
        // This flips no bits in byte 40 of the first file.
        seeds.push(vec![corrupt_sample, 0, 0, 40, 0, 0, 0]);

        let mut forgery = [vec![forge_sample], join(pieces)].concat();
        let is_word_at = |offset: &usize| forgery[*offset..].starts_with(MARKER_WORD.as_bytes());
        let words: Vec<_> = (0..forgery.len()).filter(is_word_at).collect();
        assert!(!words.is_empty());
        for word in words {
            forgery[word + MARKER_WORD.len() - 1] = b'y';
        }
        seeds.push(forgery);
    }
    seeds
}

/// Something that a faulty disk does to one file.
///
/// None of them writes bytes of the fuzzer's choosing. The fuzzer sees what the code compares, and would copy in a true
/// checksum.
pub struct Corruption {
    effect: Effect,
    /// These two are taken modulo the number of files, and modulo the file's length.
    file: usize,
    offset: usize,
}

enum Effect {
    FlipBits {
        mask: u8,
    },
    Zero {
        len: usize,
    },
    /// A misdirected write, which covers the file from the offset on as far as either reaches.
    Overwrite(Source),
    Append(Source),
    Truncate,
    Remove,
}

/// The bytes of one of the files, from an offset to its end.
struct Source {
    file: usize,
    offset: usize,
}

impl Corruption {
    fn decode(encoded: &[u8; 6]) -> Self {
        let &[kind, file, offset_low, offset_high, operand, operand_high] = encoded;
        let source = Source { file: usize::from(kind / 8), offset: u16::from_le_bytes([operand, operand_high]).into() };
        let effect = match kind % 8 {
            0..3 => Effect::FlipBits { mask: operand },
            3 => Effect::Zero { len: usize::from(operand) * 4 },
            4 => Effect::Overwrite(source),
            5 => Effect::Append(source),
            6 => Effect::Truncate,
            _ => Effect::Remove,
        };
        Self { effect, file: file.into(), offset: u16::from_le_bytes([offset_low, offset_high]).into() }
    }

    pub fn changes_at_most_one_byte(&self) -> bool {
        matches!(self.effect, Effect::FlipBits { .. })
    }

    /// A file that is `None` has been removed.
    pub fn apply(&self, files: &mut [Option<Vec<u8>>]) {
        let stray = match &self.effect {
            Effect::Overwrite(source) | Effect::Append(source) => source.read(files),
            _ => Vec::new(),
        };
        let file = &mut files[self.file % files.len()];
        let Some(bytes) = file.as_mut().filter(|bytes| !bytes.is_empty()) else {
            return;
        };
        let offset = self.offset % bytes.len();
        let room = bytes.len() - offset;

        match self.effect {
            Effect::FlipBits { mask } => bytes[offset] ^= mask,
            Effect::Zero { len } => bytes[offset..][..len.min(room)].fill(0),
            Effect::Overwrite(_) => {
                let len = stray.len().min(room);
                bytes[offset..][..len].copy_from_slice(&stray[..len]);
            }
            Effect::Append(_) => bytes.extend(stray),
            Effect::Truncate => bytes.truncate(offset),
            Effect::Remove => *file = None,
        }
    }
}

impl Source {
    fn read(&self, files: &[Option<Vec<u8>>]) -> Vec<u8> {
        let bytes = files[self.file % files.len()].as_deref().unwrap_or_default();
        bytes[self.offset % (bytes.len() + 1)..].to_vec()
    }
}

/// For a target that has only one file. A file that is removed counts as empty.
pub fn corrupt_one_file(file: &[u8], corruptions: &[Corruption]) -> Vec<u8> {
    let mut files = [Some(file.to_vec())];
    for corruption in corruptions {
        corruption.apply(&mut files);
    }
    let [file] = files;
    file.unwrap_or_default()
}
