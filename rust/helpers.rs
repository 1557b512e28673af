//! Threads that help with one call at a time, and end when they have had no work for a moment.
//!
//! Starting a thread for each call costs as much as a batch of 64 sentences gains. rayon's threads
//! never end and do not survive a fork, and its caller waits for a helper that has not even woken.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;

/// Long enough to serve a run of batches, and short enough that a process at rest has no thread of ours.
const LINGER: Duration = Duration::from_millis(20);
/// How long a caller polls for its helper to finish before it sleeps. Being woken takes about as long.
const POLL: Duration = Duration::from_micros(60);

type Job<'a> = &'a (dyn Fn() + Sync);

#[derive(Default)]
enum State {
    #[default]
    Absent,
    Idle,
    Offered(Job<'static>),
    Running,
}

#[derive(Default)]
struct Helper {
    /// Held by one caller at a time, so that callers never meet at the lock.
    claimed: AtomicBool,
    dismissed: AtomicBool,
    state: Mutex<State>,
    changed: Condvar,
}

static HELPERS: ArcSwapOption<Vec<Arc<Helper>>> = ArcSwapOption::const_empty();

/// Starts afresh. A forked child has none of its parent's threads, and Python warns about a fork beside them.
#[cfg(feature = "python")]
pub fn dismiss() {
    for helper in HELPERS.swap(None).iter().flat_map(|helpers| helpers.iter()) {
        helper.dismissed.store(true, Relaxed);
        helper.changed.notify_all();
    }
}

/// Runs `job` here, and at the same time on up to `wanted` free helpers among the first `most`.
/// It must do no harm if a helper never gets to it, and must not panic.
pub fn share(job: Job, wanted: usize, most: usize) {
    let helpers = HELPERS.load_full().filter(|helpers| helpers.len() >= most).unwrap_or_else(|| {
        let helpers = Arc::new(Vec::from_iter((0..most).map(|_| Arc::default())));
        HELPERS.store(Some(helpers.clone()));
        helpers
    });
    // SAFETY: a helper uses the job only while `Running`. Each `Offer` is dropped before this function
    // ends, even by a panic, and then either takes the job back or waits for it to end.
    let job = unsafe { std::mem::transmute::<Job, Job<'static>>(job) };
    let _offers = Vec::from_iter(helpers[..most].iter().filter_map(|helper| Offer::new(helper, job)).take(wanted));
    job();
}

struct Offer<'a>(&'a Helper);

impl<'a> Offer<'a> {
    fn new(helper: &'a Arc<Helper>, job: Job<'static>) -> Option<Self> {
        helper.claimed.compare_exchange(false, true, Acquire, Relaxed).ok()?;
        let (offer, mut state) = (Self(helper), helper.lock());
        let server = helper.clone();
        if !matches!(*state, State::Absent) || start(move || server.serve()).is_ok() {
            *state = State::Offered(job);
        }
        drop(state);
        helper.changed.notify_all();
        Some(offer)
    }
}

impl Drop for Offer<'_> {
    fn drop(&mut self) {
        let (since, running) = (Instant::now(), |state: &State| matches!(state, State::Running));
        while running(&self.0.lock()) && since.elapsed() < POLL {
            thread::yield_now();
        }
        let mut state = self.0.wait(Duration::MAX, |state| !running(state));
        if let State::Offered(_) = *state {
            *state = State::Idle;
        }
        drop(state);
        self.0.claimed.store(false, Release);
    }
}

impl Helper {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    /// The state once it is `ready`, or when `timeout` has passed.
    fn wait(&self, timeout: Duration, ready: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let waited = self.changed.wait_timeout_while(self.lock(), timeout, |state| !ready(state));
        waited.unwrap_or_else(|poisoned| poisoned.into_inner()).0
    }

    fn serve(&self) {
        loop {
            let mut state =
                self.wait(LINGER, |state| matches!(state, State::Offered(_)) || self.dismissed.load(Relaxed));
            let State::Offered(job) = *state else { return *state = State::Absent };
            *state = State::Running;
            drop(state);
            job();
            *self.lock() = State::Idle;
            self.changed.notify_all();
        }
    }
}

/// Starts a thread on another core. In a virtual machine, Linux often queues it behind its busy parent
/// while a core sleeps, and a batch then takes half as long again.
fn start(body: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
    let _handle = thread::Builder::new().name("tokpool".into()).spawn(body)?;
    #[cfg(target_os = "linux")]
    // SAFETY: zero bytes are an empty set, each call is told the set's size, and the handle keeps the
    // thread's id valid. The thread ends up with the cores that it inherited.
    unsafe {
        let (mut usable, size) = (std::mem::zeroed::<libc::cpu_set_t>(), size_of::<libc::cpu_set_t>());
        let (id, here) = (std::os::unix::thread::JoinHandleExt::as_pthread_t(&_handle), libc::sched_getcpu() as usize);
        if here < 8 * size && libc::sched_getaffinity(0, size, &mut usable) == 0 {
            let mut others = usable;
            libc::CPU_CLR(here, &mut others);
            libc::pthread_setaffinity_np(id as libc::pthread_t, size, &others);
            libc::pthread_setaffinity_np(id as libc::pthread_t, size, &usable);
        }
    }
    Ok(())
}
