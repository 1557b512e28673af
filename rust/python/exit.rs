//! Keeps a daemon thread from aborting the process when the interpreter exits.
//!
//! Before 3.14, a thread that wants the GIL back during the exit calls `pthread_exit`. glibc then unwinds its
//! stack, and aborts on meeting Rust frames, which are there whenever native code has called Python code. So
//! such a thread sleeps instead, as it does from 3.14 on. Other C libraries do not unwind.

/// Covers this thread until its next `longjmp`, with which libjpeg reports errors and glibc drops the handler.
#[inline]
pub fn guard_thread() {
    #[cfg(all(target_os = "linux", target_env = "gnu", not(Py_3_14)))]
    {
        thread_local!(static HANDLER: glibc::Handler = glibc::Handler::push());
        _ = HANDLER.try_with(glibc::Handler::renew);
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu", not(Py_3_14)))]
mod glibc {
    use std::ffi::{c_int, c_void};

    /// `struct _pthread_cleanup_buffer` of `pthread.h`.
    type Buffer = [usize; 4];

    unsafe extern "C" {
        fn _pthread_cleanup_push(buffer: *mut Buffer, routine: extern "C" fn(*mut c_void), argument: *mut c_void);
        fn _pthread_cleanup_pop(buffer: *mut Buffer, execute: c_int);
        #[cfg_attr(not(Py_3_13), link_name = "_Py_IsFinalizing")]
        safe fn Py_IsFinalizing() -> c_int;
    }

    /// glibc runs a handler whose buffer is not on the stack before it unwinds any frame.
    pub struct Handler(*mut Buffer);

    impl Handler {
        pub fn push() -> Self {
            let buffer = Box::into_raw(Box::default());
            // SAFETY: the buffer stays in place until `drop` has taken it off this thread's list.
            unsafe { _pthread_cleanup_push(buffer, sleep_if_exiting, std::ptr::null_mut()) };
            Self(buffer)
        }

        #[inline]
        pub fn renew(&self) {
            // SAFETY: as in `push`. Popping sets the list to what it was before that, whether or not the
            // buffer is still on it. Only glibc's own functions push others, and they run no Python code.
            unsafe {
                _pthread_cleanup_pop(self.0, 0);
                _pthread_cleanup_push(self.0, sleep_if_exiting, std::ptr::null_mut());
            }
        }
    }

    extern "C" fn sleep_if_exiting(_: *mut c_void) {
        while Py_IsFinalizing() != 0 {
            std::thread::sleep(std::time::Duration::MAX);
        }
    }

    impl Drop for Handler {
        fn drop(&mut self) {
            // SAFETY: `push` made the buffer, on this thread, which is ending and has no later handler left.
            unsafe {
                _pthread_cleanup_pop(self.0, 0);
                drop(Box::from_raw(self.0));
            }
        }
    }
}
