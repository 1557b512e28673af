//! Threads that help with one call at a time, and end when they have had no work for a moment.
//!
//! Starting a thread for each call costs as much as a batch of 64 sentences gains. rayon's threads
//! never end and do not survive a fork, and its caller waits for a helper that has not even woken.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use arc_swap::ArcSwapOption;

use super::cores;

/// Long enough to serve a run of batches, and short enough that a process at rest has no thread of ours.
const LINGER: Duration = Duration::from_millis(20);
/// How long a thread polls before it sleeps. Being woken takes about as long.
const POLL: Duration = Duration::from_micros(100);

type Job<'a> = &'a (dyn Fn() + Sync);

#[derive(Default)]
enum Duty {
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
    thread: Mutex<Option<JoinHandle<()>>>,
    state: Mutex<Duty>,
    changed: Condvar,
}

static HELPERS: ArcSwapOption<Vec<Arc<Helper>>> = ArcSwapOption::const_empty();

/// Ends the helpers that are not at work, since Python warns about a fork beside other threads.
pub fn dismiss() {
    for claim in HELPERS.load_full().iter().flat_map(|helpers| helpers.iter()).filter_map(|helper| helper.claim()) {
        *lock(&claim.0.state) = Duty::Absent;
        claim.0.changed.notify_all();
        lock(&claim.0.thread).take().map(JoinHandle::join);
    }
}

/// A forked child has none of its parent's threads, and must not touch their handles.
pub fn forget() {
    std::mem::forget(HELPERS.swap(None));
}

/// Runs `job` here, and at the same time on up to `wanted` free helpers among the first `most`.
/// It must do no harm if a helper never gets to it, and must not panic.
pub fn share(job: Job, wanted: usize, most: usize) {
    let helpers = HELPERS.load_full().filter(|helpers| helpers.len() >= most).unwrap_or_else(|| {
        let helpers = Arc::new(Vec::from_iter((0..most).map(|_| Arc::default())));
        HELPERS.store(Some(helpers.clone()));
        helpers
    });
    // SAFETY: a helper uses the job only while `Running`. Each `Claim` is dropped before this function
    // ends, even by a panic, and then either takes the job back or waits for it to end.
    let job = unsafe { std::mem::transmute::<Job, Job<'static>>(job) };
    let _claims = Vec::from_iter(helpers[..most].iter().filter_map(|helper| helper.offer(job)).take(wanted));
    job();
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

struct Claim<'a>(&'a Helper);

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut state = self.0.wait(Duration::MAX, |state| !matches!(state, Duty::Running));
        if let Duty::Offered(_) = *state {
            *state = Duty::Idle;
        }
        drop(state);
        self.0.claimed.store(false, Release);
    }
}

impl Helper {
    fn claim(&self) -> Option<Claim<'_>> {
        self.claimed.compare_exchange(false, true, Acquire, Relaxed).ok().map(|_| Claim(self))
    }

    fn offer(self: &Arc<Self>, job: Job<'static>) -> Option<Claim<'_>> {
        let claim = self.claim()?;
        let mut state = lock(&self.state);
        if let Duty::Absent = *state {
            let helper = self.clone();
            *lock(&self.thread) = Some(cores::start(move || helper.serve()).ok()?);
        }
        *state = Duty::Offered(job);
        drop(state);
        self.changed.notify_all();
        Some(claim)
    }

    /// The state once it is `ready`, or when `timeout` has passed.
    fn wait(&self, timeout: Duration, ready: impl Fn(&Duty) -> bool) -> MutexGuard<'_, Duty> {
        let since = Instant::now();
        while !ready(&lock(&self.state)) && since.elapsed() < POLL {
            thread::yield_now();
        }
        let waited = self.changed.wait_timeout_while(lock(&self.state), timeout, |state| !ready(state));
        waited.unwrap_or_else(|poisoned| poisoned.into_inner()).0
    }

    fn serve(&self) {
        loop {
            let mut state = self.wait(LINGER, |state| !matches!(state, Duty::Idle));
            let Duty::Offered(job) = *state else { return *state = Duty::Absent };
            *state = Duty::Running;
            drop(state);
            job();
            *lock(&self.state) = Duty::Idle;
            self.changed.notify_all();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;

    use super::*;

    /// Offers `job` to a helper of the test's own, and ends the claim once `meanwhile` has run.
    fn offering(helper: &Arc<Helper>, job: impl Fn() + Sync + 'static, meanwhile: impl FnOnce()) {
        let _claim = helper.offer(Box::leak(Box::new(job))).unwrap();
        meanwhile();
    }

    fn until(ready: impl Fn() -> bool) {
        let since = Instant::now();
        while !ready() {
            assert!(since.elapsed() < Duration::from_secs(20));
            thread::yield_now();
        }
    }

    #[test]
    fn a_caller_outlasts_the_job_that_a_helper_began() {
        static STAGE: AtomicUsize = AtomicUsize::new(0);
        let job = || {
            STAGE.store(1, Relaxed);
            thread::sleep(Duration::from_millis(50));
            STAGE.store(2, Relaxed);
        };
        offering(&Arc::default(), job, || until(|| STAGE.load(Relaxed) > 0));
        assert_eq!(STAGE.load(Relaxed), 2);
    }

    #[test]
    fn a_job_never_starts_after_its_caller_has_left() {
        static OFFERED: AtomicBool = AtomicBool::new(false);
        static LATE: AtomicBool = AtomicBool::new(false);
        let helper = Arc::default();
        for _ in 0..300 {
            OFFERED.store(true, Relaxed);
            offering(&helper, || _ = LATE.fetch_or(!OFFERED.load(Relaxed), Relaxed), || {});
            OFFERED.store(false, Relaxed);
            thread::sleep(Duration::from_micros(200));
        }
        assert!(!LATE.load(Relaxed));
    }

    #[test]
    fn a_helper_serves_one_caller_at_a_time() {
        let helper = Arc::default();
        offering(&helper, || {}, || assert!(helper.offer(&|| {}).is_none()));
        assert!(helper.offer(&|| {}).is_some());
    }

    #[test]
    fn an_idle_helper_ends_and_comes_back_for_the_next_job() {
        static RUNS: AtomicUsize = AtomicUsize::new(0);
        let helper = Arc::default();
        for run in 1..=2 {
            offering(&helper, || _ = RUNS.fetch_add(1, Relaxed), || until(|| RUNS.load(Relaxed) == run));
            until(|| lock(&helper.thread).as_ref().is_some_and(JoinHandle::is_finished));
        }
    }
}
