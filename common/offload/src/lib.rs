//! Keeps costly work off the runtime's workers, which serve every connection.
//!
//! A future under [`supervise`] begins on a worker, where it pays for nothing but a look at the clock. It leaves for a
//! thread of its own, and stays there to its end, in one of two ways:
//! - Work that is known to be costly says so beforehand, with [`expect`] or [`leave`].
//! - Work whose cost shows only as it runs, such as an expression or a scan, calls [`checkpoint`] as it goes.
//!
//! All three do nothing outside [`supervise`], so any code may call them.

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
const ALLOWANCE: Duration = Duration::from_millis(1);
/// The kernel may have taken the thread away for this long, so one such delay does not show that the work is costly.
const PREEMPTION: Duration = Duration::from_millis(10);
/// Time for another thread to wake and take over the worker's tasks.
const HANDOVER: Duration = Duration::from_micros(200);
/// Enough that a few very costly requests do not hold up the merely large ones.
const THREADS_PER_CORE: usize = 16;

/// One permit for each poll that may run off the workers at once.
static THREADS: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(THREADS_PER_CORE * std::thread::available_parallelism().map_or(1, usize::from)));

thread_local! {
    static PLACE: Cell<Place> = const { Cell::new(Place::Unsupervised) };
}

/// Where the present poll of this thread runs.
#[derive(Clone, Copy)]
enum Place {
    Unsupervised,
    Worker(Turn),
    Offloaded,
}

/// One poll on a worker.
#[derive(Clone, Copy)]
struct Turn {
    began: Instant,
    /// The age of the poll at which a checkpoint next acts.
    due: Duration,
    /// Whether the later polls are to be offloaded.
    costly: bool,
}

/// Ends a poll's place, also when the poll panics.
struct Placed;

impl Placed {
    fn at(place: Place) -> Self {
        PLACE.set(place);
        Self
    }
}

impl Drop for Placed {
    fn drop(&mut self) {
        PLACE.set(Place::Unsupervised);
    }
}

/// Runs `work`, and moves it off the workers if it turns out to be costly.
pub async fn supervise<F: Future + ?Sized>(mut work: Pin<&mut F>) -> F::Output {
    if !matches!(PLACE.get(), Place::Unsupervised) {
        return work.await;
    }
    match poll_fn(|context| poll_on_worker(work.as_mut(), context)).await {
        Some(output) => output,
        None => Box::pin(finish_offloaded(work)).await,
    }
}

/// Ready with `None` once the work is known to be costly.
fn poll_on_worker<F: Future + ?Sized>(work: Pin<&mut F>, context: &mut Context) -> Poll<Option<F::Output>> {
    let _placed = Placed::at(Place::Worker(Turn { began: Instant::now(), due: ALLOWANCE, costly: false }));
    match work.poll(context) {
        Poll::Pending if matches!(PLACE.get(), Place::Worker(Turn { costly: true, .. })) => Poll::Ready(None),
        poll => poll.map(Some),
    }
}

async fn finish_offloaded<F: Future + ?Sized>(mut work: Pin<&mut F>) -> F::Output {
    loop {
        let permit = THREADS.acquire().await.expect("the semaphore is never closed");
        let poll_once = |context: &mut Context| {
            let _placed = Placed::at(Place::Offloaded);
            Poll::Ready(blocking(|| work.as_mut().poll(context)))
        };
        if let Poll::Ready(output) = poll_fn(poll_once).await {
            return output;
        }
        drop(permit);
        next_wake().await;
    }
}

/// Waits for whatever already holds this task's waker.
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

/// Says that what follows is costly.
pub fn leave() -> impl Future<Output = ()> {
    expect(COSTLY_BYTES)
}

/// Says that what follows works on so many bytes of objects.
pub fn expect(bytes: usize) -> impl Future<Output = ()> {
    poll_fn(move |context| {
        if bytes >= COSTLY_BYTES
            && let Place::Worker(turn) = PLACE.get()
        {
            PLACE.set(Place::Worker(Turn { costly: true, ..turn }));
            // A combinator between here and `supervise` polls only those of its futures that were woken.
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(())
    })
}

/// Gives this worker's other tasks to another thread if the present poll has run for too long.
pub fn checkpoint() {
    let Place::Worker(turn) = PLACE.get() else { return };
    let age = turn.began.elapsed();
    if age < turn.due {
        return;
    }
    if turn.due == ALLOWANCE && age < PREEMPTION {
        PLACE.set(Place::Worker(Turn { due: age + ALLOWANCE, ..turn }));
        return;
    }
    // The runtime gives the tasks back to this thread if no other has taken them by the end of the pause, and does not
    // say whether one has. So the pause is repeated each time that the poll's age has doubled.
    blocking(|| std::thread::sleep(HANDOVER));
    PLACE.set(Place::Worker(Turn { due: age * 2, costly: true, ..turn }));
}

/// Runs `work` here and now, while another thread takes over this worker's tasks.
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

    /// Only so that a failure ends.
    const PATIENCE: Duration = Duration::from_secs(60);

    /// Keeps the thread until another task has run, and tells whether one did.
    fn spin_until_another_task_runs(step: fn()) -> bool {
        let has_run = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&has_run);
        tokio::spawn(async move { flag.store(true, Ordering::Relaxed) });
        let began = Instant::now();
        while !has_run.load(Ordering::Relaxed) && began.elapsed() < PATIENCE {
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
            expect(COSTLY_BYTES).await;
            let first = spin_until_another_task_runs(std::hint::spin_loop);
            tokio::spawn(async {}).await.unwrap();
            tokio::task::yield_now().await;
            first && spin_until_another_task_runs(std::hint::spin_loop)
        };
        assert!(on_the_worker(work).await);
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn checkpoints_free_the_only_worker() {
        assert!(on_the_worker(async { spin_until_another_task_runs(checkpoint) }).await);
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn small_work_stays_on_the_worker() {
        let work = async {
            expect(COSTLY_BYTES - 1).await;
            matches!(PLACE.get(), Place::Worker(_))
        };
        assert!(on_the_worker(work).await);
    }

    #[tokio::test]
    async fn costly_work_ends_on_a_runtime_of_one_thread_and_without_supervision() {
        let work = || async {
            leave().await;
            checkpoint();
            7
        };
        assert_eq!(supervise(pin!(work())).await, 7);
        assert_eq!(work().await, 7);
    }
}
