//! A folder in which the real binary runs, with the shop's policy approved.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use auditsink::display::Row;
use serde_json::Value;
use tempfile::TempDir;

use super::logs::Container;
use super::{TestClock, copy_folder, holds_secret, parquet_rows, project};

pub struct Site(TempDir);

pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

/// Killed when dropped.
pub struct Running(Child);

impl Ran {
    pub fn of(command: &mut Command, input: &[u8]) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        // A command that refuses its arguments reads nothing.
        let _ = child.stdin.take().unwrap().write_all(input);
        let output = child.wait_with_output().unwrap();
        let [out, err] = [output.stdout, output.stderr]
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Self {
            code: output.status.code().unwrap(),
            out,
            err,
        }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "{}{}", self.out, self.err);
        self
    }

    /// On either stream.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.out.contains(text) || self.err.contains(text),
            "no {text:?} in:\n{}{}",
            self.out,
            self.err
        );
        self
    }

    #[track_caller]
    pub fn keeps_the_secret(self) -> Self {
        assert!(
            !holds_secret(self.out.as_bytes()) && !holds_secret(self.err.as_bytes()),
            "{}{}",
            self.out,
            self.err
        );
        self
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }
}

impl Site {
    pub fn empty() -> Self {
        Self(tempfile::Builder::new().prefix("año ").tempdir().unwrap())
    }

    pub fn new() -> Self {
        let site = Self::empty();
        copy_folder(&project("tests/fixtures/shop"), site.0.path());
        site.run("keygen keys").exits(0);
        site.run("schema approve shop.yaml").exits(0);
        site
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    pub fn read(&self, path: &str) -> String {
        std::fs::read_to_string(self.path(path)).unwrap()
    }

    pub fn write(&self, path: &str, bytes: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        std::fs::write(self.path(path), bytes).unwrap();
    }

    #[track_caller]
    pub fn edit(&self, path: &str, old: &str, new: &str) {
        assert!(self.read(path).contains(old), "{path} has no {old}");
        self.write(path, self.read(path).replacen(old, new, 1));
    }

    pub fn container(&self, pod: &str) -> Container {
        Container::new(
            &self.path("pods"),
            ("shop", pod, "api"),
            TestClock::at(jiff::Timestamp::now()),
        )
    }

    /// `words` are split at spaces. Variables point every command at this site's folders and keys.
    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_auditsink"));
        let places = [
            ("ARCHIVE", "archive"),
            ("POD_LOGS", "pods"),
            ("STATE", "state"),
            ("KEY", "keys/signing.pub"),
            ("SIGNING_KEY", "keys/signing.key"),
        ];
        command
            .env_clear()
            .envs(places.map(|(name, path)| (format!("AUDITSINK_{name}"), path)));
        command
            .env("AUDITSINK_NODE", "node-1")
            .env("RUST_LOG", "trace")
            .env("AWS_EC2_METADATA_DISABLED", "true");
        command.current_dir(self.0.path()).args(words.split(' '));
        command
    }

    /// As [`Self::command`], run by another program, such as one that takes rights away.
    pub fn command_under(&self, wrapper: &[&str], words: &str) -> Command {
        let inner = self.command(words);
        let mut command = Command::new(wrapper[0]);
        command
            .args(&wrapper[1..])
            .arg(inner.get_program())
            .args(inner.get_args())
            .current_dir(self.0.path());
        command
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap());
        command.envs(
            inner
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        command
    }

    pub fn run(&self, words: &str) -> Ran {
        self.feed(words, "")
    }

    pub fn feed(&self, words: &str, input: impl AsRef<[u8]>) -> Ran {
        Ran::of(&mut self.command(words), input.as_ref())
    }

    /// Its log goes to `log` in the site.
    pub fn spawn(&self, words: &str) -> Running {
        self.spawn_command(self.command(words))
    }

    pub fn spawn_command(&self, mut command: Command) -> Running {
        Running(
            command
                .stdin(Stdio::null())
                .stderr(super::logs::append_to(&self.path("log")))
                .spawn()
                .unwrap(),
        )
    }

    /// From the process that was spawned last with `--listen 127.0.0.1:0`.
    pub fn metrics(&self) -> String {
        let log = self.read("log");
        let address = log
            .rsplit_once(r#""address":""#)
            .expect(&log)
            .1
            .split_once('"')
            .unwrap()
            .0;
        let mut connection = std::net::TcpStream::connect(address).unwrap();
        connection
            .write_all(b"GET /metrics HTTP/1.0\r\n\r\n")
            .unwrap();
        std::io::read_to_string(connection).unwrap()
    }

    pub fn files(&self, folder: &str) -> Vec<PathBuf> {
        let entries = walkdir::WalkDir::new(self.path(folder))
            .sort_by_file_name()
            .into_iter()
            .flatten();
        entries
            .filter(|entry| entry.file_type().is_file())
            .map(walkdir::DirEntry::into_path)
            .collect()
    }

    /// What a plain Parquet reader sees.
    pub fn rows(&self, table: &str) -> Vec<Row> {
        self.files(&format!("archive/tables/{table}"))
            .into_iter()
            .flat_map(|file| parquet_rows(std::fs::read(file).unwrap().into()))
            .collect()
    }

    #[track_caller]
    pub fn wait_for(&self, is_done: impl Fn() -> bool) {
        let began = Instant::now();
        while !is_done() {
            assert!(
                began.elapsed() < Duration::from_secs(120),
                "it never happened:\n{}",
                self.read("log")
            );
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

impl Running {
    pub fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.0), signal).unwrap();
    }

    /// Its exit status after SIGTERM.
    pub fn stop(mut self) -> Option<i32> {
        self.signal(rustix::process::Signal::TERM);
        self.0.wait().unwrap().code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Both fail only if it has already ended.
        let _ = (self.0.kill(), self.0.wait());
    }
}
