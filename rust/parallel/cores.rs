//! The cores that this thread may run on.

use std::cell::Cell;
use std::thread::{self, JoinHandle};

/// Their number, within the cgroup's quota. That takes several files to read, so it is read again only when
/// the affinity has `changed`.
pub fn usable(changed: impl FnOnce()) -> usize {
    thread_local!(static COUNTED: Cell<Option<(u64, usize)>> = const { Cell::new(None) });
    let affinity = affinity::fingerprint();
    match COUNTED.get() {
        Some((counted_for, count)) if counted_for == affinity => return count,
        Some(_) => changed(),
        None => {}
    }
    let count = thread::available_parallelism().map_or(1, usize::from);
    COUNTED.set(Some((affinity, count)));
    count
}

/// Starts a thread on another core. In a virtual machine, Linux often queues it behind its busy parent
/// while a core sleeps, and a batch then takes half as long again.
pub fn start(body: impl FnOnce() + Send + 'static) -> std::io::Result<JoinHandle<()>> {
    // Without a size, the standard library would call `getenv` for one.
    let handle = thread::Builder::new().name("tokpool".into()).stack_size(2 << 20).spawn(body)?;
    if !cfg!(tokpool_without = "affinity") {
        affinity::move_away(&handle);
    }
    Ok(handle)
}

#[cfg(target_os = "linux")]
mod affinity {
    use std::hash::BuildHasher;
    use std::os::unix::thread::JoinHandleExt;

    use libc::cpu_set_t;

    const SIZE: usize = size_of::<cpu_set_t>();

    fn own() -> Option<[u64; SIZE / 8]> {
        let mut set = [0; SIZE / 8];
        // SAFETY: the array is as large as the call is told, and is aligned as a set is.
        (unsafe { libc::sched_getaffinity(0, SIZE, set.as_mut_ptr().cast()) } == 0).then_some(set)
    }

    pub fn fingerprint() -> u64 {
        foldhash::fast::FixedState::default().hash_one(own())
    }

    /// The thread ends up with the cores that it inherited.
    pub fn move_away(thread: &super::JoinHandle<()>) {
        let Some(usable) = own() else { return };
        // SAFETY: it has no arguments.
        let (here, mut others) = (unsafe { libc::sched_getcpu() } as usize, usable);
        others.get_mut(here / 64).into_iter().for_each(|bits| *bits &= !(1 << (here % 64)));
        for set in [others, usable] {
            // SAFETY: as in `own`, and the handle keeps the thread's id valid.
            unsafe {
                libc::pthread_setaffinity_np(thread.as_pthread_t() as libc::pthread_t, SIZE, set.as_ptr().cast())
            };
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod affinity {
    pub fn fingerprint() -> u64 {
        0
    }

    pub fn move_away(_: &super::JoinHandle<()>) {}
}
