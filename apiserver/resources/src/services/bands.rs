//! The order in which the addresses or ports of a range are handed out.
//!
//! People pick low numbers by hand, such as the tenth address for DNS. So a range is split into a low band, which
//! Kubernetes calls static, and the rest. The low band is handed out only once the rest is full. Each band is handed
//! out from a random place on, so that servers which race seldom want the same number.

/// A range of this size or less has no low band, and no other range has a smaller one.
const MIN_LOW_BAND: u64 = 16;

/// How large the low band of a range is.
pub(super) struct LowBand {
    /// The band is one part in this many of the range.
    divisor: u64,
    max_size: u64,
}

impl LowBand {
    pub const OF_CLUSTER_IPS: Self = Self { divisor: 16, max_size: 256 };
    pub const OF_NODE_PORTS: Self = Self { divisor: 32, max_size: 128 };

    pub fn size(&self, range_size: u64) -> u64 {
        if range_size <= MIN_LOW_BAND {
            return 0;
        }
        (range_size / self.divisor).clamp(MIN_LOW_BAND, self.max_size)
    }
}

/// Every offset below `count`, with those below `low_band` last.
pub(super) fn allocation_order(count: u64, low_band: u64) -> impl Iterator<Item = u64> + Send {
    let low_band = low_band.min(count);
    let bands = [low_band..count, 0..low_band].into_iter().filter(|band| !band.is_empty());
    bands.flat_map(|band| {
        let first = fastrand::u64(band.clone());
        (first..band.end).chain(band.start..first)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_low_band_comes_last_and_nothing_is_skipped() {
        assert_eq!([16, 256, 4096, 65536].map(|size| LowBand::OF_CLUSTER_IPS.size(size)), [0, 16, 256, 256]);
        assert_eq!(LowBand::OF_NODE_PORTS.size(2768), 86);
        let mut offsets: Vec<_> = allocation_order(30, 16).collect();
        assert!(offsets[..14].iter().all(|offset| *offset >= 16));
        offsets.sort_unstable();
        assert!(offsets.into_iter().eq(0..30));
    }
}
