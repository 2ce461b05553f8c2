//! Tunes glibc's allocator, whose defaults suit neither an agent's memory nor a stream of large objects.

/// One arena for all threads, or each keeps a high-water mark of its own. Call it before any thread starts.
pub fn share_one_arena() {
    #[cfg(target_env = "gnu")]
    set(libc::M_ARENA_MAX, 1);
}

/// Keeps freed memory for the next object. Handing it back and faulting it in again takes up to a fifth of the time.
pub fn reuse_freed_memory() {
    #[cfg(target_env = "gnu")]
    for (setting, bytes) in [
        (libc::M_MMAP_THRESHOLD, 32 << 20),
        (libc::M_TRIM_THRESHOLD, 128 << 20),
    ] {
        set(setting, bytes);
    }
}

#[cfg(target_env = "gnu")]
#[expect(unsafe_code)]
fn set(setting: libc::c_int, value: libc::c_int) {
    // SAFETY: mallopt takes no pointer, and refuses a value that it can't use.
    unsafe { libc::mallopt(setting, value) };
}
