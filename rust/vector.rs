//! Vector instructions, chosen at run time.
//!
//! An algorithm is written once, as an `#[inline(always)]` function that is generic over `fearless_simd::Simd`.
//! `vectorized!` compiles it for each level: SSE2, SSE4.2 and AVX2 on x86-64, and NEON on Arm.

use std::sync::LazyLock;

use fearless_simd::Level;

/// Evaluates `$work` with the processor's best instructions, and with `$simd` as the proof of them.
macro_rules! vectorized {
    ($simd:pat => $work:expr) => {
        fearless_simd::dispatch!($crate::vector::level(), $simd => $work)
    };
}
pub(crate) use vectorized;

/// The levels that this processor has, the best first. AVX-512 is left out, since it has not been measured.
fn levels() -> Vec<Level> {
    let found = Level::new();
    #[cfg(target_arch = "x86_64")]
    let levels =
        [found.as_avx2().map(Level::Avx2), found.as_sse4_2().map(Level::Sse4_2), found.as_sse2().map(Level::Sse2)];
    #[cfg(not(target_arch = "x86_64"))]
    let levels = [Some(found)];
    levels.into_iter().flatten().collect()
}

static BEST: LazyLock<Level> = LazyLock::new(|| levels()[0]);

#[cfg(any(test, feature = "testing"))]
thread_local!(static UNDER_TEST: std::cell::Cell<Option<Level>> = const { std::cell::Cell::new(None) });

#[inline(always)]
pub fn level() -> Level {
    #[cfg(any(test, feature = "testing"))]
    if let Some(level) = UNDER_TEST.get() {
        return level;
    }
    *BEST
}

/// Runs `test` once for each level that the processor has. They take turns to be first, since only the first
/// meets a cache without the test's words.
#[cfg(any(test, feature = "testing"))]
pub fn at_each_level(mut test: impl FnMut()) {
    static TURN: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
    let mut levels = levels();
    let first = TURN.fetch_add(1, std::sync::atomic::Ordering::Relaxed) % levels.len();
    levels.rotate_left(first);
    for level in levels {
        UNDER_TEST.set(Some(level));
        test();
    }
    UNDER_TEST.set(None);
}
