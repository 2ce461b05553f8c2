//! The globs with which a policy names containers and rotated files.

use globset::{Glob, GlobSet};

/// Compiles a glob. An invalid one matches nothing, but a policy's globs were checked when it was
/// loaded.
pub fn compile_glob(glob: &str) -> GlobSet {
    Glob::new(glob)
        .and_then(|glob| GlobSet::new([glob]))
        .unwrap_or_default()
}

/// Splits a glob for rotated files into its folder, which may be empty, and the glob for the names
/// in that folder. `old/a.log.*` gives `old/` and `a.log.*`.
pub fn split_folder(glob: &str) -> (&str, &str) {
    let names_start = glob.rfind('/').map_or(0, |slash| slash + 1);
    glob.split_at(names_start)
}

pub(super) fn glob_matches(glob: &str, text: &str) -> bool {
    compile_glob(glob).is_match(text)
}
