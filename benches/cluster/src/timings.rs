//! How long calls took, and which failed.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::Result;

#[derive(Default)]
pub struct Timings {
    pub took: Vec<Duration>,
    failures: Vec<String>,
}

impl Timings {
    pub async fn time<T>(&mut self, call: impl Future<Output = Result<T>>) -> Option<T> {
        let began = Instant::now();
        let outcome = call.await;
        self.took.push(began.elapsed());
        outcome.map_err(|error| self.failures.push(format!("{error:#}"))).ok()
    }
}

impl FromIterator<Self> for Timings {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        let (took, failures): (Vec<_>, Vec<_>) = parts.into_iter().map(|part| (part.took, part.failures)).unzip();
        Self { took: took.concat(), failures: failures.concat() }
    }
}

impl fmt::Display for Timings {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mut took = self.took.clone();
        took.sort_unstable();
        let at = |percent: usize| {
            took.get((took.len() * percent).div_ceil(100).saturating_sub(1)).copied().unwrap_or_default()
        };
        let calls = took.len();
        let failed = self.failures.len();
        write!(
            formatter,
            "{calls} calls, {failed} failed, p50 {:.2?}, p99 {:.2?}, longest {:.2?}",
            at(50),
            at(99),
            at(100)
        )?;
        self.failures
            .first()
            .map_or(Ok(()), |first| write!(formatter, "\n  the first failure: {first}"))
    }
}
