use futures_util::FutureExt;
use futures_util::stream::{FuturesUnordered, StreamExt};

use super::*;

const LONGEST_WAIT: Duration = Duration::from_secs(15);

fn pool(levels: &[(&str, Limits)]) -> Arc<Pool> {
    let pool = Arc::<Pool>::default();
    pool.configure(levels.iter().map(|(name, limits)| ((*name).into(), *limits)).collect());
    pool
}

async fn acquire(pool: &Arc<Pool>, level: &str, seats: u32, flow: u64) -> Result<Ticket, Rejection> {
    pool.acquire(&level.into(), seats, || flow, LONGEST_WAIT, || ()).await
}

/// As many single seats as the level gives without a wait.
fn acquire_all(pool: &Arc<Pool>, level: &str) -> Vec<Ticket> {
    std::iter::from_fn(|| acquire(pool, level, 1, 0).now_or_never()?.ok()).take(1000).collect()
}

#[tokio::test]
async fn a_level_borrows_only_idle_lendable_seats_and_a_lender_never_waits() {
    let level = |nominal, lendable, borrowable| Limits { nominal, lendable, borrowable, ..Limits::default() };
    let pool = pool(&[("lender", level(10, 6, 0)), ("greedy", level(2, 0, u32::MAX)), ("modest", level(2, 0, 1))]);
    let modest = acquire_all(&pool, "modest");
    let greedy = acquire_all(&pool, "greedy");
    let lender = acquire_all(&pool, "lender");
    assert_eq!([modest.len(), greedy.len(), lender.len()], [3, 7, 10]);
    drop((modest, greedy));
    assert_eq!(acquire_all(&pool, "greedy").len(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_light_flow_does_not_wait_behind_a_heavy_one() {
    let pool = pool(&[("a", Limits { nominal: 1, queues: 64, hand_size: 2, queue_length: 50, ..Limits::default() })]);
    let request = async |flow| {
        let _ticket = acquire(&pool, "a", 1, flow).await.unwrap();
        tokio::time::sleep(Duration::from_millis(10)).await;
        flow
    };
    let requests: FuturesUnordered<_> = [1; 80].into_iter().chain([2]).map(request).collect();
    let order: Vec<_> = requests.collect().await;
    assert!(order[..5].contains(&2), "{order:?}");
}

#[tokio::test(start_paused = true)]
async fn a_full_queue_and_a_long_wait_are_refused_and_leave_nothing_held() {
    let pool = pool(&[("a", Limits { nominal: 2, queues: 1, hand_size: 1, queue_length: 1, ..Limits::default() })]);
    let wide = acquire(&pool, "a", 5, 0).await.unwrap();
    let (late, full) = tokio::join!(acquire(&pool, "a", 1, 0), acquire(&pool, "a", 1, 0));
    assert_eq!([late.err(), full.err()], [Some(Rejection::TimedOut), Some(Rejection::QueueFull)]);
    drop(wide);
    assert_eq!(acquire_all(&pool, "a").len(), 2);
    let state = pool.state.lock();
    assert!(state.waiting == 0 && state.levels.values().all(|level| level.used_seats == 0 && level.queues.is_empty()));
}
