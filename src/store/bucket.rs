//! What the S3 and GCS stores share: the mapping between an archive's paths and a bucket's keys,
//! the time limits of a request, and the wording of failures.

use std::error::Error;
use std::ops::Range;
use std::time::Duration;

/// How long it may take to connect to a store.
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long one attempt at a request may take.
pub(super) const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(120);

/// What to do about a lifecycle rule that reaches the archive.
pub(super) const LIFECYCLE_FIX: &str =
    "keep the rule away from the archive, and schedule `auditsink expire`";

/// The part of a bucket that holds an archive.
pub(super) struct Bucket {
    /// The bucket's own name, which is never empty.
    pub name: String,
    /// What each of the archive's keys starts with. It is empty, or ends in `/`.
    pub prefix: String,
}

impl Bucket {
    /// Parses `BUCKET/PREFIX`, in which extra slashes mean nothing. Returns `None` if it names no
    /// bucket.
    pub fn parse(location: &str) -> Option<Self> {
        let (name, folders) = location.split_once('/').unwrap_or((location, ""));
        if name.is_empty() {
            return None;
        }

        let mut prefix = String::new();
        for folder in folders.split('/').filter(|folder| !folder.is_empty()) {
            prefix.push_str(folder);
            prefix.push('/');
        }
        Some(Self {
            name: name.to_owned(),
            prefix,
        })
    }

    /// The bucket's key for a path of the archive.
    pub fn key(&self, path: &str) -> String {
        format!("{}{path}", self.prefix)
    }

    /// The archive's path for a key of the bucket.
    pub fn path(&self, key: &str) -> String {
        key.strip_prefix(&self.prefix).unwrap_or(key).to_owned()
    }

    /// The name of the folder that a listing of `parent` gave as `key`.
    pub fn folder_name(&self, parent: &str, key: &str) -> String {
        self.path(key)
            .trim_start_matches(parent)
            .trim_end_matches('/')
            .to_owned()
    }

    /// Whether a rule for keys that start with `prefix` can reach into the archive.
    pub fn is_reached_by(&self, prefix: &str) -> bool {
        self.prefix.starts_with(prefix) || prefix.starts_with(&self.prefix)
    }

    /// Says what could not be done, where and why. `scheme` is that of the archive's URL.
    pub fn describe_failure(&self, scheme: &str, action: &str, cause: &str) -> String {
        let Self { name, prefix } = self;
        format!("cannot {action} in {scheme}://{name}/{prefix}: {cause}")
    }
}

/// The value of HTTP's `Range` header, which includes its end. `range` must not be empty.
pub(super) fn range_header(range: &Range<u64>) -> String {
    format!("bytes={}-{}", range.start, range.end - 1)
}

/// An error and its causes, on one line.
pub(super) fn with_causes(error: &(dyn Error + 'static)) -> String {
    let mut text = error.to_string();
    let mut source = error.source();
    while let Some(cause) = source {
        text += &format!(": {cause}");
        source = cause.source();
    }
    text
}

/// The value of an environment variable. One that is empty counts as not set.
pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extra_slashes_in_a_prefix_mean_nothing() {
        let bucket = Bucket::parse("audit//prod/eu/").unwrap();

        assert_eq!(bucket.name, "audit");
        assert_eq!(bucket.key("tables/a"), "prod/eu/tables/a");
        assert_eq!(bucket.path("prod/eu/tables/a"), "tables/a");
        assert_eq!(bucket.folder_name("tables/", "prod/eu/tables/a/"), "a");
        assert_eq!(Bucket::parse("audit").unwrap().key("a"), "a");
        assert!(Bucket::parse("/prod").is_none());
    }

    #[test]
    fn a_rule_reaches_the_archive_from_above_or_from_within() {
        let bucket = Bucket::parse("audit/prod").unwrap();

        for prefix in ["", "pr", "prod/", "prod/tables/"] {
            assert!(bucket.is_reached_by(prefix), "{prefix}");
        }
        assert!(!bucket.is_reached_by("production/"));
    }
}
