//! Keeps costly work off the runtime's workers, which serve every connection.
//!
//! A future under [`supervise`] begins on a worker, where its only overhead is one reading of the clock for each poll.
//! If it turns out to be costly it is *offloaded*: each of its remaining polls runs while another thread takes over the
//! worker's other tasks. That happens in one of two ways:
//! - Work that is known to be costly says so beforehand, with [`expect_bytes`] or [`expect_costly`].
//! - Work whose cost shows only as it runs, such as an expression or a scan, calls [`move_if_slow`] as it goes.
//!
//! All three functions do nothing outside [`supervise`], so any code may call them.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::Semaphore;

/// Parsing, checking and encoding this much of an object takes about a millisecond.
pub const COSTLY_BYTES: usize = 32 << 10;
/// How long one poll may keep a worker.
const POLL_BUDGET: Duration = Duration::from_millis(1);
/// The kernel may have taken the thread away for this long, so one such delay does not show that the work is costly.
const MAX_PREEMPTION: Duration = Duration::from_millis(10);
/// How long a poll sleeps so that another thread can wake and take over the worker's tasks.
const HANDOVER_PAUSE: Duration = Duration::from_micros(200);
/// The limit on offloaded polls, high enough that a few very costly requests do not hold up the merely large ones.
const THREADS_PER_CORE: usize = 16;

/// One permit for each poll that may run off the workers at once.
static THREADS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(THREADS_PER_CORE * std::thread::available_parallelism().map_or(1, usize::from)));

thread_local! {
    static LOCATION: Cell<Location> = const { Cell::new(Location::Unsupervised) };
}

/// Where the poll that this thread is executing runs.
#[derive(Clone, Copy)]
enum Location {
    Unsupervised,
    Worker(WorkerPoll),
    Offloaded,
}

/// The progress of one poll on a worker.
#[derive(Clone, Copy)]
struct WorkerPoll {
    started: Instant,
    /// The age of the poll at which [`move_if_slow`] next acts.
    next_check: Duration,
    /// Whether the later polls are to be offloaded.
    is_costly: bool,
}

/// Sets this thread's location for the length of one poll, and resets it even if the poll panics.
struct LocationGuard;

impl LocationGuard {
    fn enter(location: Location) -> Self {
        LOCATION.set(location);
        Self
    }
}

impl Drop for LocationGuard {
    fn drop(&mut self) {
        LOCATION.set(Location::Unsupervised);
    }
}

/// Runs `work`, and moves it off the workers if it turns out to be costly.
pub async fn supervise<F: Future + ?Sized>(mut work: Pin<&mut F>) -> F::Output {
    // Inside another supervised future, the outer one does the supervising.
    if !matches!(LOCATION.get(), Location::Unsupervised) {
        return work.await;
    }
    match poll_fn(|context| poll_on_worker(work.as_mut(), context)).await {
        Some(output) => output,
        None => Box::pin(finish_offloaded(work)).await,
    }
}

/// Polls `work` once. Returns `Ready(None)` if the work is unfinished and is known to be costly.
fn poll_on_worker<F: Future + ?Sized>(work: Pin<&mut F>, context: &mut Context) -> Poll<Option<F::Output>> {
    let poll = WorkerPoll { started: Instant::now(), next_check: POLL_BUDGET, is_costly: false };
    let _guard = LocationGuard::enter(Location::Worker(poll));
    match work.poll(context) {
        Poll::Pending if matches!(LOCATION.get(), Location::Worker(WorkerPoll { is_costly: true, .. })) => {
            Poll::Ready(None)
        }
        poll => poll.map(Some),
    }
}

/// Runs `work` to its end, with every poll offloaded. No thread is held while the work waits.
async fn finish_offloaded<F: Future + ?Sized>(mut work: Pin<&mut F>) -> F::Output {
    loop {
        let permit = THREADS.acquire().await.expect("the semaphore is never closed");
        let poll_once = |context: &mut Context| {
            let _guard = LocationGuard::enter(Location::Offloaded);
            Poll::Ready(blocking(|| work.as_mut().poll(context)))
        };
        if let Poll::Ready(output) = poll_fn(poll_once).await {
            return output;
        }
        drop(permit);
        next_wake().await;
    }
}

/// Waits until this task is woken by whatever the work gave its waker to.
async fn next_wake() {
    let mut has_waited = false;
    poll_fn(|_| {
        if std::mem::replace(&mut has_waited, true) {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    })
    .await;
}

/// Announces costly work. The rest of the supervised future is offloaded.
pub fn expect_costly() -> impl Future<Output = ()> {
    expect_bytes(COSTLY_BYTES)
}

/// Announces work on this many bytes of objects. From [`COSTLY_BYTES`] on, that is the same as [`expect_costly`].
pub fn expect_bytes(bytes: usize) -> impl Future<Output = ()> {
    poll_fn(move |context| {
        if bytes >= COSTLY_BYTES
            && let Location::Worker(poll) = LOCATION.get()
        {
            LOCATION.set(Location::Worker(WorkerPoll { is_costly: true, ..poll }));
            // Yielding lets `supervise` see the flag. The wake is needed because a combinator between here and
            // `supervise` polls only those of its futures that were woken.
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(())
    })
}

/// Gives this worker's other tasks to another thread if the present poll has run for too long.
pub fn move_if_slow() {
    let Location::Worker(poll) = LOCATION.get() else { return };
    let age = poll.started.elapsed();
    if age < poll.next_check {
        return;
    }
    // The first overrun may be the kernel's doing, so the poll gets a second budget.
    let is_first_overrun = poll.next_check == POLL_BUDGET;
    if is_first_overrun && age < MAX_PREEMPTION {
        LOCATION.set(Location::Worker(WorkerPoll { next_check: age + POLL_BUDGET, ..poll }));
        return;
    }
    // The runtime gives the tasks back to this thread if no other has taken them by the end of the pause, and does not
    // say whether one has. So the pause is repeated each time that the poll's age has doubled.
    blocking(|| std::thread::sleep(HANDOVER_PAUSE));
    LOCATION.set(Location::Worker(WorkerPoll { next_check: age * 2, is_costly: true, ..poll }));
}

/// Runs `work` on this thread, while another thread takes over this worker's tasks. On a single-threaded runtime, or
/// outside any runtime, it only runs `work`.
pub fn blocking<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => tokio::task::block_in_place(work),
        _ => work(),
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering};

    use super::*;

    /// Bounds the spinning, so that a failing test ends.
    const TIMEOUT: Duration = Duration::from_secs(60);

    /// Keeps the thread until another task has run, and tells whether one did.
    fn spin_until_another_task_runs(step: fn()) -> bool {
        let has_run = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&has_run);
        tokio::spawn(async move { flag.store(true, Ordering::Relaxed) });
        let started = Instant::now();
        while !has_run.load(Ordering::Relaxed) && started.elapsed() < TIMEOUT {
            step();
        }
        has_run.load(Ordering::Relaxed)
    }

    async fn on_the_worker(work: impl Future<Output = bool> + Send + 'static) -> bool {
        tokio::spawn(async { supervise(pin!(work)).await }).await.unwrap()
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn announced_work_frees_the_only_worker_in_every_later_poll() {
        let work = async {
            expect_bytes(COSTLY_BYTES).await;
            let first = spin_until_another_task_runs(std::hint::spin_loop);
            tokio::spawn(async {}).await.unwrap();
            tokio::task::yield_now().await;
            first && spin_until_another_task_runs(std::hint::spin_loop)
        };
        assert!(on_the_worker(work).await);
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn checkpoints_free_the_only_worker() {
        assert!(on_the_worker(async { spin_until_another_task_runs(move_if_slow) }).await);
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn small_work_stays_on_the_worker() {
        let work = async {
            expect_bytes(COSTLY_BYTES - 1).await;
            matches!(LOCATION.get(), Location::Worker(_))
        };
        assert!(on_the_worker(work).await);
    }

    #[tokio::test]
    async fn costly_work_ends_on_a_runtime_of_one_thread_and_without_supervision() {
        let work = || async {
            expect_costly().await;
            move_if_slow();
            7
        };
        assert_eq!(supervise(pin!(work())).await, 7);
        assert_eq!(work().await, 7);
    }
}
