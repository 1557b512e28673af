//! Spreads a batch or a long text over cores.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use crate::config::THREADS;
use crate::error::{Result, contain};

mod cores;
pub mod effort;
pub mod helpers;
pub mod pool;

/// More threads than this must be asked for. Their caller starts them one by one, and alone builds the result.
const CEILING: usize = 8;

static SWITCHED_OFF: AtomicBool = AtomicBool::new(false);
static RAYON_THREADS: AtomicUsize = AtomicUsize::new(0);

/// Takes the values of `TOKENIZERS_PARALLELISM` and `RAYON_NUM_THREADS`. Python reads them, because without
/// a GIL nothing guards `getenv` against a thread that changes the environment.
pub fn follow_environment(parallelism: Option<&str>, rayon_threads: Option<&str>) {
    let off =
        parallelism.is_some_and(|value| ["", "0", "f", "false", "n", "no", "off"].contains(&&*value.to_lowercase()));
    let threads = rayon_threads.and_then(|value| value.parse().ok()).unwrap_or(0);
    if (SWITCHED_OFF.load(Relaxed), RAYON_THREADS.load(Relaxed)) != (off, threads) {
        SWITCHED_OFF.store(off, Relaxed);
        RAYON_THREADS.store(threads, Relaxed);
    }
}

thread_local!(static ALONE: Cell<bool> = const { Cell::new(false) });

/// Runs `work` with no helpers, which shorten a call but add a quarter to its CPU time.
pub fn alone<R>(work: impl FnOnce() -> Result<R>) -> Result<R> {
    let before = ALONE.replace(true);
    let result = contain(work);
    ALONE.set(before);
    result
}

/// How many threads a call may use.
pub fn limit() -> usize {
    if SWITCHED_OFF.load(Relaxed) || ALONE.get() {
        return 1;
    }
    // Helpers keep the cores that they started with.
    allowed([THREADS.get(), RAYON_THREADS.load(Relaxed)], cores::usable(helpers::dismiss))
}

/// The first of `asked` that is not zero counts.
fn allowed(asked: [usize; 2], cores: usize) -> usize {
    let asked = asked.into_iter().find(|&threads| threads > 0).unwrap_or(CEILING);
    if cfg!(tokpool_without = "core_limit") { asked } else { asked.min(cores) }
}

/// `work` of each index below `count`, in order, on as many threads as `effort` pays for. The caller
/// works too, so the result is the same when no thread can be started.
pub fn map<R: Send>(count: usize, effort: usize, work: impl Fn(usize) -> R + Sync) -> Vec<R> {
    let wanted = count.min(effort / effort::PER_THREAD);
    let most = if wanted > 1 { limit() } else { 1 };
    let threads = wanted.min(most);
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
        let runs = contain(|| Ok(drain()));
        drained.lock().expect("pushing does not panic").push(runs);
    };
    helpers::share(&job, threads - 1, most - 1);
    let drained = drained.into_inner().expect("pushing does not panic").into_iter();
    let mut runs = Vec::from_iter(drained.flat_map(|runs| runs.unwrap_or_else(|error| error.throw())));
    runs.sort_unstable_by_key(|&(start, _)| start);
    runs.into_iter().flat_map(|(_, results)| results).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_setting_lifts_the_ceiling_and_none_exceeds_the_cores() {
        let on_128_cores = [[0, 0], [0, 32], [64, 32], [500, 0]].map(|asked| allowed(asked, 128));
        assert_eq!(on_128_cores, [CEILING, 32, 64, 128]);
    }
}
