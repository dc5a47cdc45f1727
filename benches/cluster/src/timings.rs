//! How long calls took, and which of them failed.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::Result;

/// The latencies of a set of calls. It displays as their count and percentiles, and collecting several merges them.
#[derive(Default)]
pub struct Timings {
    /// One for each call, whether it failed or not.
    latencies: Vec<Duration>,
    failures: Vec<String>,
}

impl Timings {
    /// Makes a call and records it. Returns its result if it succeeded.
    pub async fn time<T>(&mut self, call: impl Future<Output = Result<T>>) -> Option<T> {
        let began = Instant::now();
        let result = call.await;
        self.record(began.elapsed());
        if let Err(error) = &result {
            self.failures.push(format!("{error:#}"));
        }
        result.ok()
    }

    /// Records a call that was timed elsewhere.
    pub fn record(&mut self, latency: Duration) {
        self.latencies.push(latency);
    }

    /// The rate of calls, if they were made over `period`.
    pub fn calls_per_second(&self, period: Duration) -> f64 {
        self.latencies.len() as f64 / period.as_secs_f64()
    }
}

impl FromIterator<Self> for Timings {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        let mut merged = Self::default();
        for part in parts {
            merged.latencies.extend(part.latencies);
            merged.failures.extend(part.failures);
        }
        merged
    }
}

impl fmt::Display for Timings {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mut sorted = self.latencies.clone();
        sorted.sort_unstable();
        let calls = sorted.len();
        let failed = self.failures.len();
        let p50 = percentile(&sorted, 50);
        let p99 = percentile(&sorted, 99);
        let longest = percentile(&sorted, 100);
        write!(formatter, "{calls} calls, {failed} failed, p50 {p50:.2?}, p99 {p99:.2?}, longest {longest:.2?}")?;
        if let Some(first) = self.failures.first() {
            write!(formatter, "\n  the first failure: {first}")?;
        }
        Ok(())
    }
}

/// The nearest-rank percentile, or zero if there are no latencies.
fn percentile(sorted: &[Duration], percent: usize) -> Duration {
    let rank = (sorted.len() * percent).div_ceil(100);
    sorted.get(rank.saturating_sub(1)).copied().unwrap_or_default()
}
