//! Tunes glibc's allocator, whose defaults suit neither an agent's memory nor a stream of large
//! objects. With any other C library, these functions do nothing.

/// Makes all threads share one arena, since each arena would keep a high-water mark of its own.
/// Call it before any thread starts.
pub fn share_one_arena() {
    #[cfg(target_env = "gnu")]
    set_option(libc::M_ARENA_MAX, 1);
}

/// Keeps freed memory for the next object. Handing it back to the kernel and faulting it in again
/// takes up to a fifth of the time.
pub fn reuse_freed_memory() {
    #[cfg(target_env = "gnu")]
    {
        const MIB: libc::c_int = 1 << 20;

        set_option(libc::M_MMAP_THRESHOLD, 32 * MIB);
        set_option(libc::M_TRIM_THRESHOLD, 128 * MIB);
    }
}

#[cfg(target_env = "gnu")]
#[expect(unsafe_code)]
fn set_option(option: libc::c_int, value: libc::c_int) {
    // SAFETY: mallopt takes no pointer, and refuses a value that it can't use.
    unsafe { libc::mallopt(option, value) };
}
