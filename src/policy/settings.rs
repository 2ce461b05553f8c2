//! How the agent runs: the part of a pipeline that needs no approval.
//!
//! [`Settings`] holds the values. [`SETTINGS`] has one row for each value that people can set, with
//! its key, default, range and help. The pipeline's `agent:` section, its JSON Schema, the flags
//! and reloading are all driven by that table. To add a setting, add a field and a row.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::{ByteSize, GIB, KIB, MIB, TIB};
use serde::{Deserialize, Serialize};

/// The JSON parser skips no value nested deeper than this.
const DEEPEST: usize = 200;

/// The values under which an agent runs.
///
/// An agent keeps a copy in its state directory, so a key that is added needs a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// The archive's URL or directory. A pipeline gives it as `archive.url`, not under `agent:`.
    pub archive: Option<String>,
    /// The folder in which the kubelet keeps pod logs.
    pub pod_logs: PathBuf,
    /// The state directory.
    pub state: PathBuf,
    /// The node's name.
    pub node: String,
    /// The key that signs manifests. Without one, the agent makes one in its state directory.
    pub signing_key: Option<PathBuf>,
    /// The secret behind pseudonyms.
    pub pseudonym_key: Option<PathBuf>,
    /// The longest that rows wait before they are sealed.
    pub flush_interval: Duration,
    /// Rows are sealed early once they take this many bytes of memory.
    pub flush_size: usize,
    /// Reading pauses while the spool holds this many bytes.
    pub spool_size: u64,
    /// A line of more bytes than this is rejected.
    pub max_line: usize,
    /// A record that is nested deeper than this is rejected.
    pub max_depth: usize,
    /// How many log files the kubelet keeps for each container.
    pub kubelet_max_files: usize,
    /// The most bytes that are read from each source in a second.
    pub read_rate: u64,
    /// The most requests to a bucket in a second.
    pub upload_rate: usize,
    /// The most bytes of deleted logs that are held open until they are read.
    pub max_deleted: u64,
    /// Whether a sealed batch that was half delivered before a change of mode is sent anew.
    #[serde(skip)]
    pub resend: bool,
    /// How many threads read a backlog.
    #[serde(skip, default = "crate::parallel::threads")]
    pub threads: usize,
    /// Where each `files` source is, by its path as written.
    pub files: BTreeMap<String, PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        let mut settings = Self::before_defaults();
        for setting in &SETTINGS {
            if let Some(default) = setting.default {
                setting
                    .set(&mut settings, OsStr::new(default), Path::new(""))
                    .expect("each default is in its range");
            }
        }
        settings
    }
}

impl Settings {
    /// Holds what depends on the machine. The zeros and empty paths stand in for the defaults in
    /// [`SETTINGS`].
    fn before_defaults() -> Self {
        let system = rustix::system::uname();
        Self {
            archive: None,
            pod_logs: PathBuf::new(),
            state: PathBuf::new(),
            node: system.nodename().to_string_lossy().into_owned(),
            signing_key: None,
            pseudonym_key: None,
            flush_interval: Duration::ZERO,
            flush_size: 0,
            spool_size: 0,
            max_line: 0,
            max_depth: 0,
            kubelet_max_files: 0,
            read_rate: 0,
            upload_rate: 0,
            max_deleted: 0,
            resend: false,
            threads: crate::parallel::threads(),
            files: BTreeMap::new(),
        }
    }

    /// Puts back the values that a process takes only at its start, and returns the keys of those
    /// that had changed.
    pub fn keep_starting_values(&mut self, running: &Self) -> Vec<&'static str> {
        let mut changed = Vec::new();
        if self.archive != running.archive {
            self.archive = running.archive.clone();
            changed.push("archive.url");
        }

        for setting in &SETTINGS {
            if let OnReload::Keep(put_back) = setting.on_reload {
                let wanted = self.clone();
                put_back(self, running);
                if *self != wanted {
                    changed.push(setting.key);
                }
            }
        }
        changed
    }
}

/// Every setting that can be given under `agent:` or as a flag, in the order that help lists them.
pub static SETTINGS: [Setting; 14] = [
    Setting {
        key: "pod_logs",
        default: Some("/var/log/pods"),
        kind: SettingKind::Directory(|settings, path| settings.pod_logs = path),
        on_reload: OnReload::Apply,
        flag_help: "The kubelet's pod logs",
        editor_help: "The kubelet's pod log root",
    },
    Setting {
        key: "state",
        default: Some("/var/lib/auditsink"),
        kind: SettingKind::Directory(|settings, path| settings.state = path),
        on_reload: OnReload::Keep(|new, running| new.state = running.state.clone()),
        flag_help: "Holds the spool, and is used by one process at a time",
        editor_help: "The state directory",
    },
    Setting {
        key: "node",
        default: None,
        kind: SettingKind::Name(|settings, name| settings.node = name),
        on_reload: OnReload::Keep(|new, running| new.node = running.node.clone()),
        flag_help: "This node's name [default: the host's]",
        editor_help: "The node's name: its host name",
    },
    Setting {
        key: "signing_key",
        default: None,
        kind: SettingKind::File(|settings, path| settings.signing_key = Some(path)),
        on_reload: OnReload::Keep(|new, running| new.signing_key = running.signing_key.clone()),
        flag_help: "A writer's private key [default: one made in the state directory]",
        editor_help: "The key that signs manifests: one made in the state directory",
    },
    Setting {
        key: "pseudonym_key",
        default: None,
        kind: SettingKind::File(|settings, path| settings.pseudonym_key = Some(path)),
        on_reload: OnReload::Apply,
        flag_help: "The secret for fields that are stored as pseudonyms",
        editor_help: "The secret behind pseudonyms",
    },
    Setting {
        key: "flush_interval",
        default: Some("60s"),
        kind: SettingKind::Duration(
            Duration::from_millis(10)..=Duration::from_secs(3600),
            |settings, interval| settings.flush_interval = interval,
        ),
        on_reload: OnReload::Apply,
        flag_help: "Seal an object at this age",
        editor_help: "The longest wait before rows are sealed into an object",
    },
    Setting {
        key: "flush_size",
        default: Some("5MiB"),
        kind: SettingKind::Size(KIB..=32 * MIB, |settings, bytes| {
            settings.flush_size = bytes as usize
        }),
        on_reload: OnReload::Apply,
        flag_help: "Seal an object when its rows take this much memory",
        editor_help: "Rows are sealed early once they take this much memory",
    },
    Setting {
        key: "spool_size",
        default: Some("1GiB"),
        kind: SettingKind::Size(KIB..=TIB, |settings, bytes| settings.spool_size = bytes),
        on_reload: OnReload::Apply,
        flag_help: "Pause reading when this much waits to be uploaded",
        editor_help: "Reading pauses while the spool holds this much",
    },
    Setting {
        key: "max_line",
        // The Kubernetes API server takes a body of 3 MiB, and may log it and its reply.
        default: Some("8MiB"),
        kind: SettingKind::Size(KIB..=16 * MIB, |settings, bytes| {
            settings.max_line = bytes as usize
        }),
        on_reload: OnReload::Apply,
        flag_help: "Reject longer lines",
        editor_help: "A longer line is rejected",
    },
    Setting {
        key: "max_depth",
        default: Some("64"),
        kind: SettingKind::Count(1..=DEEPEST, |settings, depth| settings.max_depth = depth),
        on_reload: OnReload::Apply,
        flag_help: "Reject records that are nested deeper",
        editor_help: "A record nested deeper is rejected",
    },
    Setting {
        key: "kubelet_max_files",
        default: Some("5"),
        kind: SettingKind::Count(2..=100_000, |settings, files| {
            settings.kubelet_max_files = files
        }),
        on_reload: OnReload::Apply,
        flag_help: "The kubelet's containerLogMaxFiles",
        editor_help: "The kubelet's containerLogMaxFiles",
    },
    Setting {
        key: "read_rate",
        default: Some("64MiB"),
        kind: SettingKind::Size(KIB..=64 * GIB, |settings, bytes| settings.read_rate = bytes),
        on_reload: OnReload::Apply,
        flag_help: "Bytes to read from one container in a second",
        editor_help: "The most that is read from one container or file in a second",
    },
    Setting {
        key: "upload_rate",
        default: Some("100"),
        kind: SettingKind::Count(1..=100_000, |settings, rate| settings.upload_rate = rate),
        on_reload: OnReload::Keep(|new, running| new.upload_rate = running.upload_rate),
        flag_help: "Requests to a bucket in a second",
        editor_help: "The most requests to a bucket in a second",
    },
    Setting {
        key: "max_deleted",
        default: Some("1GiB"),
        kind: SettingKind::Size(KIB..=TIB, |settings, bytes| settings.max_deleted = bytes),
        on_reload: OnReload::Apply,
        flag_help: "Bytes to hold open in deleted logs, beyond which they become a gap",
        editor_help: "Deleted logs are held open until they are read, up to this much",
    },
];

/// Everything about one setting but its value.
pub struct Setting {
    /// Its key under `agent:`. Its flag has the same name, with hyphens for underscores.
    pub key: &'static str,
    /// Its default as a person would write it, if that is a fixed value. It is within the range.
    pub default: Option<&'static str>,
    /// Which values it takes, and where they go.
    pub kind: SettingKind,
    on_reload: OnReload,
    /// What `--help` says before the default.
    pub flag_help: &'static str,
    /// What the JSON Schema for editors says before the default.
    pub(super) editor_help: &'static str,
}

/// Which values a setting takes, with the function that puts one into [`Settings`].
pub enum SettingKind {
    /// The path of a folder.
    Directory(fn(&mut Settings, PathBuf)),
    /// The path of a file.
    File(fn(&mut Settings, PathBuf)),
    /// Any text.
    Name(fn(&mut Settings, String)),
    /// A duration with its unit, in a range.
    Duration(RangeInclusive<Duration>, fn(&mut Settings, Duration)),
    /// A number of bytes such as `5MiB`, in a range.
    Size(RangeInclusive<u64>, fn(&mut Settings, u64)),
    /// A whole number in a range.
    Count(RangeInclusive<usize>, fn(&mut Settings, usize)),
}

/// What a running process does when a setting changes in its pipeline.
enum OnReload {
    /// It goes on under the new value.
    Apply,
    /// It keeps its value until a restart. The function copies that into the new settings.
    Keep(fn(new: &mut Settings, running: &Settings)),
}

impl Setting {
    /// Whether it is a bounded number, as opposed to a path or a name.
    pub fn is_limit(&self) -> bool {
        matches!(
            self.kind,
            SettingKind::Duration(..) | SettingKind::Size(..) | SettingKind::Count(..)
        )
    }

    /// Checks a value without keeping it. The error says how to correct it.
    pub fn check(&self, value: &str) -> Result<(), String> {
        let mut unused = Settings::before_defaults();
        self.set(&mut unused, OsStr::new(value), Path::new(""))
    }

    /// Parses a value into `settings`. A relative path is taken to start in `folder`. The error
    /// says how to correct the value.
    pub(super) fn set(
        &self,
        settings: &mut Settings,
        value: &OsStr,
        folder: &Path,
    ) -> Result<(), String> {
        let text = value.to_string_lossy();
        match &self.kind {
            SettingKind::Directory(set) | SettingKind::File(set) => {
                set(settings, folder.join(value));
            }
            SettingKind::Name(set) => set(settings, text.into_owned()),
            SettingKind::Duration(allowed, set) => set(settings, parse_duration(&text, allowed)?),
            SettingKind::Size(allowed, set) => set(settings, parse_size(&text, allowed)?),
            SettingKind::Count(allowed, set) => set(settings, parse_count(&text, allowed)?),
        }
        Ok(())
    }
}

fn parse_duration(text: &str, allowed: &RangeInclusive<Duration>) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(duration) if allowed.contains(&duration) => Ok(duration),
        _ => Err(format!(
            "give a duration from {} to {} with its unit, such as 60s",
            humantime::format_duration(*allowed.start()),
            humantime::format_duration(*allowed.end())
        )),
    }
}

fn parse_size(text: &str, allowed: &RangeInclusive<u64>) -> Result<u64, String> {
    match text.parse() {
        Ok(ByteSize(bytes)) if allowed.contains(&bytes) => Ok(bytes),
        _ => Err(format!(
            "give a size from {} to {}",
            ByteSize(*allowed.start()),
            ByteSize(*allowed.end())
        )),
    }
}

fn parse_count(text: &str, allowed: &RangeInclusive<usize>) -> Result<usize, String> {
    match text.parse() {
        Ok(count) if allowed.contains(&count) => Ok(count),
        _ => Err(format!(
            "give a whole number from {} to {}",
            allowed.start(),
            allowed.end()
        )),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_defaults_are_stored_under_the_keys_that_older_states_have() {
        let settings = Settings::default();
        let expected = json!({
            "archive": null,
            "pod_logs": "/var/log/pods",
            "state": "/var/lib/auditsink",
            "node": settings.node,
            "signing_key": null,
            "pseudonym_key": null,
            "flush_interval": {"secs": 60, "nanos": 0},
            "flush_size": 5 << 20,
            "spool_size": 1 << 30,
            "max_line": 8 << 20,
            "max_depth": 64,
            "kubelet_max_files": 5,
            "read_rate": 64 << 20,
            "upload_rate": 100,
            "max_deleted": 1 << 30,
            "files": {},
        });
        assert_eq!(json!(settings).to_string(), expected.to_string());
    }

    #[test]
    fn each_row_sets_the_field_that_has_its_key_and_no_other() {
        let before = json!(Settings::default());
        for setting in &SETTINGS {
            let value = match setting.kind {
                SettingKind::Duration(..) => "7s",
                SettingKind::Size(..) => "7KiB",
                _ => "7",
            };
            let mut settings = Settings::default();
            setting
                .set(&mut settings, OsStr::new(value), Path::new(""))
                .unwrap();

            for (key, after) in json!(settings).as_object().unwrap() {
                assert_eq!(*after != before[key], key == setting.key, "{key}");
            }
        }
    }

    #[test]
    fn a_reload_keeps_what_needs_a_restart_and_applies_the_rest() {
        let running = Settings::default();
        let applied = Settings {
            max_depth: 7,
            ..running.clone()
        };
        let mut new = Settings {
            archive: Some("other".into()),
            state: "other".into(),
            node: "another node".into(),
            signing_key: Some("other".into()),
            upload_rate: 7,
            ..applied.clone()
        };

        assert_eq!(
            new.keep_starting_values(&running),
            ["archive.url", "state", "node", "signing_key", "upload_rate"]
        );
        assert_eq!(new, applied);
    }
}
