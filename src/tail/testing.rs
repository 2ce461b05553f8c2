//! Real files and a sink that keeps everything, for the unit tests.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use flate2::{Compression, write::GzEncoder};
use jiff::Timestamp;

use super::binding::{Binding, FollowedPath};
use super::follower::Follower;
use super::identify::Absence;
use super::listing;
use super::open_file::{OpenFile, open_all};
use super::read::ReadBuffers;
use super::sink::{LineDefect, LineSink, NoiseFilter};
use super::turn::Round;
use crate::clock::Now;
use crate::framing::Stream;
use crate::provenance::{Gap, GapReason, LogId, Origin, Place, Tally};

/// An absence in which the kubelet may have rotated files away.
pub const AGENT_WAS_DOWN: Absence = Absence::Long { max_files: 5 };

/// A whole CRI frame, printed at this second of a fixed minute.
pub fn cri_line(second: u32, text: &str) -> String {
    format!("2026-01-01T00:00:{second:02}Z stdout F {text}\n")
}

/// The folder of a container, or of the followed file `audit.log`.
pub struct LogFolder {
    root: tempfile::TempDir,
    followed: Option<FollowedPath>,
}

impl LogFolder {
    pub fn container() -> Self {
        Self {
            root: tempfile::tempdir().unwrap(),
            followed: None,
        }
    }

    pub fn followed() -> Self {
        let mut folder = Self::container();
        folder.followed = Some(FollowedPath::for_test(
            folder.path("audit.log"),
            "audit.log.*",
        ));
        folder
    }

    /// Writes a file in place, compressed if its name says so, and opens it.
    pub fn write(&self, name: &str, text: &str) -> OpenFile {
        let path = self.path(name);
        let mut file = File::create(&path).unwrap();
        if name.ends_with(".gz") {
            let mut encoder = GzEncoder::new(file, Compression::fast());
            encoder.write_all(text.as_bytes()).unwrap();
            encoder.finish().unwrap();
        } else {
            file.write_all(text.as_bytes()).unwrap();
        }

        let mut files = self.open_all().into_iter();
        files.find(|file| file.name.path == path).unwrap()
    }

    /// As [`Self::write`], with a time of change in 1970.
    pub fn write_dated(&self, name: &str, text: &str, seconds: u64) -> OpenFile {
        let file = self.write(name, text);
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        File::open(self.path(name))
            .unwrap()
            .set_modified(time)
            .unwrap();
        file
    }

    pub fn rename(&self, from: &str, to: &str) {
        std::fs::rename(self.path(from), self.path(to)).unwrap();
    }

    pub fn remove(&self, name: &str) {
        std::fs::remove_file(self.path(name)).unwrap();
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    fn open_all(&self) -> Vec<OpenFile> {
        let list = || match &self.followed {
            Some(followed) => listing::list_followed(followed),
            None => listing::list_container(self.root.path()),
        };
        open_all(list().unwrap(), list).unwrap().files
    }

    fn origin(&self) -> Origin {
        match &self.followed {
            Some(followed) => followed.origin.clone(),
            None => Origin::Pod {
                namespace: "shop".to_owned(),
                pod: "api".to_owned(),
                uid: "uid".to_owned(),
                container: Some("api".to_owned()),
            },
        }
    }
}

/// One follower with its folder, its sink and a clock.
pub struct TestSource {
    pub folder: LogFolder,
    pub follower: Follower,
    pub sink: KeepingSink,
    pub now: Now,
}

impl TestSource {
    pub fn new(folder: LogFolder) -> Self {
        let mut source = Self {
            follower: Follower::new(folder.origin()),
            folder,
            sink: KeepingSink::default(),
            now: Now {
                wall: "2026-01-02T00:00:00Z".parse::<Timestamp>().unwrap(),
                steady: Instant::now(),
            },
        };
        source.bind();
        source
    }

    /// Lists the folder, and reads it both before and after the grace period.
    pub fn list_and_read(&mut self, absence: Absence) {
        let files = self.folder.open_all();
        self.follower
            .on_files(files, absence, &mut self.sink, self.now);
        self.read_after(0);
        self.read_after(1);
    }

    /// Lets some seconds pass, and takes one turn.
    pub fn read_after(&mut self, seconds: u64) {
        self.now.steady += Duration::from_secs(seconds);
        self.now.wall += Duration::from_secs(seconds);
        let round = Round {
            now: self.now,
            is_draining: false,
            gzip_decoders: 0.into(),
        };
        self.follower
            .take_turn(&mut self.sink, &mut ReadBuffers::default(), &round);
    }

    /// Replaces the follower with one that knows only its checkpoint.
    pub fn restart(&mut self) {
        let position = self.follower.take_position().unwrap();
        self.follower = Follower::restore(position).unwrap();
        self.bind();
    }

    fn bind(&mut self) {
        let mut binding = Binding::default();
        binding.add(Stream::Stdout, &["shop.refund.v1".to_owned()]);
        self.follower.bind(binding);
    }
}

/// Wants every line, and keeps it.
#[derive(Default)]
pub struct KeepingSink {
    pub lines: Vec<String>,
    pub gaps: Vec<GapReason>,
}

impl NoiseFilter for KeepingSink {
    type Selection = ();
    type Search = ();

    fn select_schemas(&mut self, _: &[String]) {}

    fn longest_line(&self) -> usize {
        1 << 20
    }

    fn end_of_noise(&self, (): (), (): &mut (), _: &[u8], from: usize) -> usize {
        from
    }

    fn wants_line_in(&self, (): (), (): &mut (), _: &[u8], _: Range<usize>) -> bool {
        true
    }

    fn wants_line(&self, (): (), _: &[u8]) -> bool {
        true
    }

    fn wants_quoted_line(&self, (): (), _: &[u8]) -> bool {
        true
    }
}

impl LineSink for KeepingSink {
    fn push_line(&mut self, (): (), line: &[u8], _: Place<'_>, tally: &mut Tally) {
        self.lines.push(String::from_utf8_lossy(line).into_owned());
        tally.add_noise(1);
    }

    fn push_defect(&mut self, defect: LineDefect, _: Place<'_>, _: &mut Tally) {
        panic!("no test writes a line that is {defect:?}");
    }

    fn push_gap(&mut self, _: &Arc<LogId>, _: u64, gap: &Gap) {
        self.gaps.push(gap.reason);
    }

    fn is_whole_record(&self, _: &[u8]) -> bool {
        false
    }

    fn buffered_bytes(&self) -> usize {
        0
    }
}
