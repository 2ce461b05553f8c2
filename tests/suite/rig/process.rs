//! Child processes: one that has run to its end, and one that still runs.

use std::io::Write;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::holds_secret;

/// What a command did. Its assertions return it, so that several can follow one another.
pub struct Ran {
    /// The exit status.
    pub code: i32,
    /// What it wrote to stdout.
    pub out: String,
    /// What it wrote to stderr.
    pub err: String,
}

impl Ran {
    /// Runs a command with `input` on its stdin. It must exit, and not die of a signal.
    pub fn of(command: &mut Command, input: &[u8]) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        // A command that refuses its arguments reads nothing, so this write may fail.
        let _ = child.stdin.take().unwrap().write_all(input);

        let output = child.wait_with_output().unwrap();
        Self {
            code: output.status.code().unwrap(),
            out: String::from_utf8_lossy(&output.stdout).into_owned(),
            err: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }

    /// Asserts its exit status.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}", self.output());
        self
    }

    /// Asserts that it wrote this text, on either stream.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let has_said = self.out.contains(text) || self.err.contains(text);
        assert!(has_said, "no {text:?} in:\n{}", self.output());
        self
    }

    /// Asserts that it wrote no content, on either stream.
    #[track_caller]
    pub fn keeps_the_secret(self) -> Self {
        assert!(!holds_secret(self.out.as_bytes()), "{}", self.out);
        assert!(!holds_secret(self.err.as_bytes()), "{}", self.err);
        self
    }

    /// Its stdout, which must be one JSON value.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }

    /// Its stdout, and then its stderr.
    pub fn output(&self) -> String {
        format!("{}{}", self.out, self.err)
    }
}

/// A process in the background. It is killed when dropped.
pub struct Running(pub(super) Child);

impl Running {
    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    /// Sends it SIGTERM, and returns its exit status.
    pub fn stop(self) -> Option<i32> {
        self.signal(Signal::TERM);
        self.wait()
    }

    /// Waits for it to end, and returns its exit status.
    pub fn wait(mut self) -> Option<i32> {
        self.0.wait().unwrap().code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Both fail only if it has already ended.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
