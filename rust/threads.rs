//! Spreads a batch or a long text over cores with threads that end with the call.
//!
//! A standing pool would save some 40 µs a batch, but it does not survive a fork.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;

use crate::config::THREADS;

/// The `Snapshot::effort` that pays for starting one more thread: about 200 µs.
pub const EFFORT_PER_THREAD: usize = 24_000;

/// Helpers alive in this process, so that many callers together do not crowd the cores.
static HELPERS: AtomicUsize = AtomicUsize::new(0);
static SWITCHED_OFF: AtomicBool = AtomicBool::new(false);
static CORES: AtomicUsize = AtomicUsize::new(0);

/// Reads `TOKENIZERS_PARALLELISM`. Call it with the GIL, under which Python changes the environment.
#[cfg(feature = "python")]
pub fn read_environment() {
    let off = |value: String| ["", "0", "f", "false", "n", "no", "off"].contains(&&*value.to_lowercase());
    let off = std::env::var("TOKENIZERS_PARALLELISM").is_ok_and(off);
    if SWITCHED_OFF.load(Relaxed) != off {
        SWITCHED_OFF.store(off, Relaxed);
    }
}

/// How many threads a call may use. The standard library honours affinity and cgroup quotas.
pub fn limit() -> usize {
    if SWITCHED_OFF.load(Relaxed) {
        return 1;
    }
    if CORES.load(Relaxed) == 0 {
        CORES.store(thread::available_parallelism().map_or(1, usize::from), Relaxed);
    }
    match THREADS.get() {
        0 => CORES.load(Relaxed),
        cap => cap.min(CORES.load(Relaxed)),
    }
}

/// A forked child has none of its parent's helpers, and may be given other cores.
#[cfg(feature = "python")]
pub fn after_fork() {
    HELPERS.store(0, Relaxed);
    CORES.store(0, Relaxed);
}

struct Permit;

impl Permit {
    fn take(most: usize) -> Option<Self> {
        HELPERS.fetch_update(Relaxed, Relaxed, |alive| (alive < most).then_some(alive + 1)).ok().map(|_| Self)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        HELPERS.fetch_sub(1, Relaxed);
    }
}

/// `work` of each index below `count`, in order, on as many threads as `effort` pays for. The caller
/// works too, so the result is the same when no thread can be started.
pub fn map<R: Send>(count: usize, effort: usize, work: impl Fn(usize) -> R + Sync) -> Vec<R> {
    let wanted = count.min(effort / EFFORT_PER_THREAD);
    let threads = if wanted > 1 { wanted.min(limit()) } else { 1 };
    if threads <= 1 {
        return (0..count).map(work).collect();
    }
    // Runs short enough to even out the load, and long enough that the counter is rarely written.
    let (next, run) = (AtomicUsize::new(0), count.div_ceil(threads * 16));
    let drain = || {
        let starts = std::iter::repeat_with(|| next.fetch_add(run, Relaxed)).take_while(|&start| start < count);
        starts.map(|start| (start, (start..count.min(start + run)).map(&work).collect())).collect::<Vec<(_, Vec<R>)>>()
    };
    let mut runs = thread::scope(|scope| {
        let start = |_| Some((Permit::take(limit() - 1)?, thread::Builder::new().spawn_scoped(scope, drain).ok()?));
        let helpers: Vec<_> = (1..threads).map_while(start).collect();
        let mut runs = drain();
        for (_permit, helper) in helpers {
            runs.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        runs
    });
    runs.sort_unstable_by_key(|&(start, _)| start);
    runs.into_iter().flat_map(|(_, results)| results).collect()
}
