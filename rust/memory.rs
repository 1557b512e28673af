//! Memory for large tables that are read at random.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use bytemuck::Zeroable;

const HUGE_PAGE: usize = 2 << 20;

/// A zeroed slice, in huge pages where Linux grants them. That spares look-ups some TLB misses,
/// which is worth about 5% of a prompt.
pub struct Table<T> {
    slice: NonNull<[T]>,
    layout: Layout,
}

// SAFETY: a `Table` owns its elements, like a `Box`.
unsafe impl<T: Send> Send for Table<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Table<T> {}

impl<T: Zeroable> Table<T> {
    pub fn zeroed(len: usize) -> Self {
        let exact = Layout::array::<T>(len.max(1)).expect("the size is bounded by the caller");
        let huge = cfg!(target_os = "linux") && exact.size() >= HUGE_PAGE / 2;
        let layout = if huge { exact.align_to(HUGE_PAGE).expect("a power of two").pad_to_align() } else { exact };
        assert!(layout.size() > 0 && !std::mem::needs_drop::<T>());
        // SAFETY: the layout is not empty, the advice and the zeroing stay inside the allocation, and
        // zero bytes are a valid `T`. The advice comes first because pages are chosen when touched.
        let start = unsafe {
            let start = NonNull::new(alloc::alloc(layout)).unwrap_or_else(|| alloc::handle_alloc_error(layout));
            #[cfg(target_os = "linux")]
            if huge {
                libc::madvise(start.as_ptr().cast(), layout.size(), libc::MADV_HUGEPAGE);
            }
            start.write_bytes(0, exact.size());
            start
        };
        Self { slice: NonNull::slice_from_raw_parts(start.cast(), len), layout }
    }
}

impl<T> std::ops::Deref for Table<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: `zeroed` initialized the slice, and it lives as long as `self`.
        unsafe { self.slice.as_ref() }
    }
}

impl<T> std::ops::DerefMut for Table<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above, and `&mut self` makes this the only reference.
        unsafe { self.slice.as_mut() }
    }
}

impl<T> Drop for Table<T> {
    fn drop(&mut self) {
        // SAFETY: allocated in `zeroed` with this layout.
        unsafe { alloc::dealloc(self.slice.as_ptr().cast(), self.layout) }
    }
}

/// Hands freed heap back to the system. glibc would keep the tens of megabytes that loading needs.
pub fn release_freed() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Starts fetching a cache line that will be read soon.
#[inline(always)]
pub fn prefetch<T>(_place: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch has no effect but on timing.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(_place.cast());
    }
}
