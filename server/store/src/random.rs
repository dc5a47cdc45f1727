//! Random numbers that are fit for keys and IDs.

pub(crate) fn bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has randomness");
    bytes
}

/// A random number that is not zero, since zero stands for no ID.
pub(crate) fn id() -> u64 {
    u64::from_le_bytes(bytes()).max(1)
}
