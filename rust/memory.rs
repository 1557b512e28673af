//! Memory: asking before a large allocation, and large tables that are read at random.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use bytemuck::Zeroable;

use crate::error::Error;

/// A process that cannot get this much has ended anyway.
const TRIFLE: usize = 1 << 22;

/// Throws unless `count` things of `size` bytes could be allocated now. Rust aborts when an allocation
/// fails, so work whose size a caller decides asks first. The pages are never touched.
#[inline]
pub fn claim(count: usize, size: usize) {
    let bytes = count.saturating_mul(size);
    if bytes > TRIFLE {
        let mut probe = Vec::<u8>::new();
        reserve(&mut probe, bytes);
        std::hint::black_box(&probe);
    }
}

/// `Vec::reserve` that throws.
#[inline]
pub fn reserve<T>(values: &mut Vec<T>, more: usize) {
    if values.try_reserve(more).is_err() {
        exhausted(more.saturating_mul(size_of::<T>()));
    }
}

/// `String::push_str` that throws.
#[inline(always)]
pub fn append(text: &mut String, more: &str) {
    if text.try_reserve(more.len()).is_err() {
        exhausted(text.len() + more.len());
    }
    text.push_str(more);
}

#[cold]
fn exhausted(bytes: usize) -> ! {
    Error::Memory(format!("there is no memory for the {} MB more that this call needs", bytes.div_ceil(1 << 20)))
        .throw()
}

const HUGE_PAGE: usize = 2 << 20;

/// For those that lie whole in a new allocation. Pages are chosen when they are first touched.
fn ask_for_huge_pages(_start: *mut u8, _bytes: usize) {
    #[cfg(all(target_os = "linux", not(tokpool_without = "huge_pages")))]
    {
        let skipped = _start.align_offset(HUGE_PAGE);
        if skipped + HUGE_PAGE <= _bytes {
            // SAFETY: this advice changes no content.
            unsafe { libc::madvise(_start.wrapping_add(skipped).cast(), _bytes - skipped, libc::MADV_HUGEPAGE) };
        }
    }
}

/// An empty vector that takes few page faults to fill.
pub fn huge_vec<T>(capacity: usize) -> Vec<T> {
    let mut values = Vec::<T>::new();
    reserve(&mut values, capacity);
    ask_for_huge_pages(values.as_mut_ptr().cast(), capacity * size_of::<T>());
    values
}

/// A zeroed slice, in huge pages where Linux grants them. That spares look-ups some TLB misses, which counts
/// most in a corpus's large cache. `benches/tricks.py` measures it.
pub struct HugeSlice<T> {
    slice: NonNull<[T]>,
    layout: Layout,
}

// SAFETY: a `HugeSlice` owns its elements, like a `Box`.
unsafe impl<T: Send> Send for HugeSlice<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for HugeSlice<T> {}

impl<T: Zeroable> HugeSlice<T> {
    pub fn zeroed(len: usize) -> Self {
        let exact = Layout::array::<T>(len.max(1)).expect("the size is bounded by the caller");
        let huge = cfg!(target_os = "linux") && exact.size() >= HUGE_PAGE / 2;
        let layout = if huge { exact.align_to(HUGE_PAGE).expect("a power of two").pad_to_align() } else { exact };
        assert!(layout.size() > 0 && !std::mem::needs_drop::<T>());
        // SAFETY: the layout is not empty, the zeroing stays inside the allocation, and zero bytes are a valid `T`.
        let start = unsafe {
            let start = NonNull::new(alloc::alloc(layout)).unwrap_or_else(|| alloc::handle_alloc_error(layout));
            ask_for_huge_pages(start.as_ptr(), layout.size());
            start.write_bytes(0, exact.size());
            start
        };
        Self { slice: NonNull::slice_from_raw_parts(start.cast(), len), layout }
    }
}

impl<T> std::ops::Deref for HugeSlice<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: `zeroed` initialized the slice, and it lives as long as `self`.
        unsafe { self.slice.as_ref() }
    }
}

impl<T> std::ops::DerefMut for HugeSlice<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above, and `&mut self` makes this the only reference.
        unsafe { self.slice.as_mut() }
    }
}

impl<T> Drop for HugeSlice<T> {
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
    #[cfg(target_arch = "aarch64")]
    // SAFETY: the same. The standard library's function for this instruction is not stable.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) _place.addr(), options(nomem, nostack, preserves_flags));
    }
}
