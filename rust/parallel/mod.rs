//! Spreads a batch or a long text over cores.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;

use crate::config::THREADS;

pub mod effort;
pub mod helpers;
pub mod pool;

static SWITCHED_OFF: AtomicBool = AtomicBool::new(false);
static CORES: AtomicUsize = AtomicUsize::new(0);

/// Takes the value of `TOKENIZERS_PARALLELISM`. Python reads it, because without a GIL nothing guards
/// `getenv` against a thread that changes the environment.
pub fn follow_environment(parallelism: Option<&str>) {
    let off =
        parallelism.is_some_and(|value| ["", "0", "f", "false", "n", "no", "off"].contains(&&*value.to_lowercase()));
    if SWITCHED_OFF.load(Relaxed) != off {
        SWITCHED_OFF.store(off, Relaxed);
    }
}

/// How many threads a call may use. The standard library honours affinity and cgroup quotas.
pub fn limit() -> usize {
    if SWITCHED_OFF.load(Relaxed) {
        return 1;
    }
    let mut cores = CORES.load(Relaxed);
    if cores == 0 {
        cores = thread::available_parallelism().map_or(1, usize::from);
        CORES.store(cores, Relaxed);
    }
    match THREADS.get() {
        0 => cores,
        cap => cap.min(cores),
    }
}

/// A forked child may be given other cores.
pub fn after_fork() {
    helpers::forget();
    CORES.store(0, Relaxed);
}

/// `work` of each index below `count`, in order, on as many threads as `effort` pays for. The caller
/// works too, so the result is the same when no thread can be started.
pub fn map<R: Send>(count: usize, effort: usize, work: impl Fn(usize) -> R + Sync) -> Vec<R> {
    let wanted = count.min(effort / effort::PER_THREAD);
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
    let drained = Mutex::new(Vec::new());
    let job = || {
        let runs = catch_unwind(AssertUnwindSafe(drain));
        drained.lock().expect("pushing does not panic").push(runs);
    };
    helpers::share(&job, threads - 1, limit() - 1);
    let drained = drained.into_inner().expect("pushing does not panic").into_iter();
    let mut runs = Vec::from_iter(drained.flat_map(|runs| runs.unwrap_or_else(|panic| resume_unwind(panic))));
    runs.sort_unstable_by_key(|&(start, _)| start);
    runs.into_iter().flat_map(|(_, results)| results).collect()
}
