//! A temporary folder in which the real binary runs. Every path here is relative to that folder.

use std::io::Write;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use auditsink::display::Row;
use jiff::Timestamp;
use tempfile::TempDir;

use super::logs::{Container, append_to};
use super::{Ran, Running, TestClock, copy_folder, parquet_rows, project};

/// The variables that every command gets.
const ENVIRONMENT: [(&str, &str); 8] = [
    ("AUDITSINK_ARCHIVE", "archive"),
    ("AUDITSINK_POD_LOGS", "pods"),
    ("AUDITSINK_STATE", "state"),
    ("AUDITSINK_KEY", "keys/signing.pub"),
    ("AUDITSINK_SIGNING_KEY", "keys/signing.key"),
    ("AUDITSINK_NODE", "node-1"),
    ("RUST_LOG", "trace"),
    ("AWS_EC2_METADATA_DISABLED", "true"),
];

/// A folder that holds a policy, keys, logs, an agent's state and an archive.
pub struct Site(TempDir);

impl Site {
    /// A site with nothing in it. Its name has a space and a letter outside ASCII, as users' do.
    pub fn empty() -> Self {
        Self(tempfile::Builder::new().prefix("año ").tempdir().unwrap())
    }

    /// A site with a writer's key, and the shop's policy approved.
    pub fn new() -> Self {
        let site = Self::empty();
        copy_folder(&project("tests/fixtures/shop"), site.0.path());
        site.run("keygen keys").exits(0);
        site.approve();
        site
    }

    /// Resolves a path from the site's folder.
    pub fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    /// The text of a file.
    pub fn read(&self, path: &str) -> String {
        std::fs::read_to_string(self.path(path)).unwrap()
    }

    /// Writes a file, and first makes its folders.
    pub fn write(&self, path: &str, bytes: impl AsRef<[u8]>) {
        let path = self.path(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }

    /// Replaces the first `old` in a file, which must have one.
    #[track_caller]
    pub fn edit(&self, path: &str, old: &str, new: &str) {
        let text = self.read(path);
        assert!(text.contains(old), "{path} has no {old}");
        self.write(path, text.replacen(old, new, 1));
    }

    /// Starts a container that the policy binds.
    pub fn container(&self, pod: &str) -> Container {
        let clock = TestClock::at(Timestamp::now());
        Container::new(&self.path("pods"), ("shop", pod, "api"), clock)
    }

    /// The binary with `words` as its arguments, split at spaces. Variables point every command at
    /// this site's folders and keys.
    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_auditsink"));
        command.args(words.split(' '));
        self.confine(&mut command);
        command
    }

    /// As [`Self::command`], run by another program, such as one that takes rights away.
    pub fn command_under(&self, wrapper: &[&str], words: &str) -> Command {
        let mut command = Command::new(wrapper[0]);
        command.args(&wrapper[1..]);
        command.arg(env!("CARGO_BIN_EXE_auditsink"));
        command.args(words.split(' '));
        self.confine(&mut command);
        command.env("PATH", std::env::var_os("PATH").unwrap());
        command
    }

    /// Has a command run in the site, with the site's variables and no others.
    fn confine(&self, command: &mut Command) {
        command.current_dir(self.0.path());
        command.env_clear();
        command.envs(ENVIRONMENT);
    }

    /// Runs a command to its end.
    pub fn run(&self, words: &str) -> Ran {
        self.feed(words, "")
    }

    /// Runs a command to its end, with `input` on its stdin.
    pub fn feed(&self, words: &str, input: impl AsRef<[u8]>) -> Ran {
        Ran::of(&mut self.command(words), input.as_ref())
    }

    /// As [`Self::feed`], without the trace log, which slows large work down.
    pub fn feed_quietly(&self, words: &str, input: impl AsRef<[u8]>) -> Ran {
        Ran::of(self.command(words).env_remove("RUST_LOG"), input.as_ref())
    }

    /// Approves the shop's policy as it now is, which must succeed.
    #[track_caller]
    pub fn approve(&self) {
        self.run("schema approve shop.yaml").exits(0);
    }

    /// Runs an agent over the logs as they now are, which must succeed.
    #[track_caller]
    pub fn once(&self) {
        self.run("run shop.yaml --once").exits(0);
    }

    /// Starts a command in the background. Its stderr is appended to `log` in the site.
    pub fn spawn(&self, words: &str) -> Running {
        self.spawn_command(self.command(words))
    }

    /// As [`Self::spawn`], for a command that the test has adjusted.
    pub fn spawn_command(&self, mut command: Command) -> Running {
        command.stdin(Stdio::null());
        command.stderr(append_to(&self.path("log")));
        Running(command.spawn().unwrap())
    }

    /// The metrics of the process that was spawned last with `--listen 127.0.0.1:0`.
    pub fn metrics(&self) -> String {
        self.get("/metrics")
    }

    /// That process's whole reply to a request for `path`.
    pub fn get(&self, path: &str) -> String {
        let log = self.read("log");
        let (_, rest) = log.rsplit_once(r#""address":""#).expect(&log);
        let (address, _) = rest.split_once('"').unwrap();

        let mut connection = TcpStream::connect(address).unwrap();
        let request = format!("GET {path} HTTP/1.0\r\n\r\n");
        connection.write_all(request.as_bytes()).unwrap();
        std::io::read_to_string(connection).unwrap()
    }

    /// Every file under a folder, by name. A folder that does not exist has none.
    pub fn files(&self, folder: &str) -> Vec<PathBuf> {
        let walk = walkdir::WalkDir::new(self.path(folder)).sort_by_file_name();
        let mut files = Vec::new();
        for entry in walk.into_iter().flatten() {
            if entry.file_type().is_file() {
                files.push(entry.into_path());
            }
        }
        files
    }

    /// The rows of a table, as a plain Parquet reader sees them.
    pub fn rows(&self, table: &str) -> Vec<Row> {
        let mut rows = Vec::new();
        for file in self.files(&format!("archive/tables/{table}")) {
            rows.extend(parquet_rows(std::fs::read(file).unwrap().into()));
        }
        rows
    }

    /// Waits until `is_done`, and fails with the site's log after two minutes.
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

    /// Waits until a spawned process has logged this text.
    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        self.wait_for(|| self.read("log").contains(text));
    }
}
