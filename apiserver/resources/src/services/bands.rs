//! The order in which a range is handed out.
//!
//! People pick low numbers by hand, such as the tenth address for DNS. So the low band is given out only once the
//! rest is full, and each band from a random place on, so that racing servers seldom want the same number.

const SMALLEST_BAND: u64 = 16;

/// The size of the low band of a range that counts as `size`: one part in `parts`, within limits.
pub fn low_band(size: u64, parts: u64, largest: u64) -> u64 {
    if size <= SMALLEST_BAND {
        0
    } else {
        (size / parts).clamp(SMALLEST_BAND, largest)
    }
}

/// Every offset below `count`, those below `low` last.
pub fn order(count: u64, low: u64) -> impl Iterator<Item = u64> + Send {
    let low = low.min(count);
    [low..count, 0..low].into_iter().filter(|band| !band.is_empty()).flat_map(|band| {
        let start = fastrand::u64(band.clone());
        (start..band.end).chain(band.start..start)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_low_band_comes_last_and_nothing_is_skipped() {
        assert_eq!([16, 256, 4096, 65536].map(|size| low_band(size, 16, 256)), [0, 16, 256, 256]);
        assert_eq!(low_band(2768, 32, 128), 86);
        let mut offsets: Vec<_> = order(30, 16).collect();
        assert!(offsets[..14].iter().all(|offset| *offset >= 16));
        offsets.sort_unstable();
        assert!(offsets.into_iter().eq(0..30));
    }
}
