//! One container's log folder, written as containerd writes it and rotated as the kubelet does.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;

use super::{TestClock, noise, refund};

/// Opens a file for appending, and first creates it and its folders if need be.
pub fn append_to(path: &Path) -> File {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    File::options()
        .create(true)
        .append(true)
        .open(path)
        .unwrap()
}

/// The bytes of a gzip file that holds `bytes`.
pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// A running container. Dropping it closes its log, as the runtime does when a container ends.
pub struct Container {
    /// The name of its pod.
    pub pod: String,
    /// The folder that holds its log files.
    pub folder: PathBuf,
    /// How often it has restarted, which is the number in its log's name.
    pub restart: u32,
    /// The runtime's descriptor, which follows a file through a rename.
    file: File,
    rotations: u32,
    clock: Arc<TestClock>,
}

impl Container {
    /// Makes its folders under the log root, and an empty log.
    pub fn new(
        root: &Path,
        (namespace, pod, name): (&str, &str, &str),
        clock: Arc<TestClock>,
    ) -> Self {
        let folder = root.join(format!("{namespace}_{pod}_uid-{pod}")).join(name);
        Self {
            pod: pod.to_owned(),
            file: append_to(&folder.join("0.log")),
            folder,
            restart: 0,
            rotations: 0,
            clock,
        }
    }

    /// The path of the current log.
    pub fn live(&self) -> PathBuf {
        self.folder.join(format!("{}.log", self.restart))
    }

    /// Appends bytes as they are, with no frame around them.
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.file.write_all(bytes.as_ref()).unwrap();
    }

    /// Appends a frame, and returns its time. `header` is the stream and the tag, as in `stdout P`.
    pub fn frame(&mut self, header: &str, text: impl AsRef<[u8]>) -> Timestamp {
        let time = self.clock.tick();
        let start = format!("{time} {header} ");
        self.write([start.as_bytes(), text.as_ref(), b"\n"].concat());
        time
    }

    /// Prints a line, or the last chunk of one, on stdout. Returns its time.
    pub fn print(&mut self, line: impl AsRef<[u8]>) -> Timestamp {
        self.frame("stdout F", line)
    }

    /// Prints these refunds, each with a line of noise after it.
    pub fn refunds(&mut self, numbers: Range<u64>) {
        for n in numbers {
            self.print(refund(n));
            self.print(noise());
        }
    }

    /// This restart's rotated files, oldest first.
    pub fn rotated(&self) -> Vec<PathBuf> {
        let prefix = format!("{}.", self.live().display());
        let mut paths = Vec::new();
        for entry in self.folder.read_dir().unwrap() {
            let path = entry.unwrap().path();
            if path.to_str().unwrap().starts_with(&prefix) {
                paths.push(path);
            }
        }
        paths.sort();
        paths
    }

    /// Compresses the oldest rotated file that is still plain, if there is one. Leaves the original
    /// beside its copy, and returns it.
    pub fn compress(&self) -> Option<PathBuf> {
        let plain = self
            .rotated()
            .into_iter()
            .find(|path| path.extension().unwrap() != "gz")?;

        let temporary = plain.with_added_extension("tmp");
        std::fs::write(&temporary, gzip(&std::fs::read(&plain).unwrap())).unwrap();
        std::fs::rename(temporary, plain.with_added_extension("gz")).unwrap();
        Some(plain)
    }

    /// Gives the log its rotated name, and returns that. The runtime goes on writing to it.
    pub fn rename(&mut self) -> PathBuf {
        self.rotations += 1;
        let suffix = format!("20270101-{:06}", self.rotations);
        let renamed = self.live().with_added_extension(suffix);
        std::fs::rename(self.live(), &renamed).unwrap();
        renamed
    }

    /// Has the runtime open the current log's path again.
    pub fn reopen(&mut self) {
        self.file = append_to(&self.live());
    }

    /// A whole rotation that deletes nothing.
    pub fn rotate(&mut self) {
        if let Some(plain) = self.compress() {
            std::fs::remove_file(plain).unwrap();
        }
        self.rename();
        self.reopen();
    }

    /// Ends the container and starts the next, with a log of its own.
    pub fn restart(&mut self) {
        self.restart += 1;
        self.reopen();
    }

    /// Deletes the whole pod's folder.
    pub fn delete(&self) {
        std::fs::remove_dir_all(self.folder.parent().unwrap()).unwrap();
    }
}
