//! One container's log folder, written as containerd writes it and rotated as the kubelet does.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;

use super::TestClock;

pub struct Container {
    pub pod: String,
    pub folder: PathBuf,
    pub restart: u32,
    /// The runtime's descriptor, which follows a file through a rename.
    file: File,
    rotations: u32,
    clock: Arc<TestClock>,
}

pub fn append_to(path: &Path) -> File {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    File::options()
        .create(true)
        .append(true)
        .open(path)
        .unwrap()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

impl Container {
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

    pub fn live(&self) -> PathBuf {
        self.folder.join(format!("{}.log", self.restart))
    }

    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.file.write_all(bytes.as_ref()).unwrap();
    }

    /// `header` is the stream and the tag, as in `stdout P`.
    pub fn frame(&mut self, header: &str, text: impl AsRef<[u8]>) -> Timestamp {
        let time = self.clock.tick();
        self.write([format!("{time} {header} ").as_bytes(), text.as_ref(), b"\n"].concat());
        time
    }

    pub fn print(&mut self, line: impl AsRef<[u8]>) -> Timestamp {
        self.frame("stdout F", line)
    }

    pub fn refunds(&mut self, numbers: std::ops::Range<u64>) {
        for n in numbers {
            self.print(super::refund(n));
            self.print(super::noise());
        }
    }

    /// This restart's rotated files, oldest first.
    pub fn rotated(&self) -> Vec<PathBuf> {
        let prefix = format!("{}.", self.live().display());
        let paths = self
            .folder
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().path());
        let mut paths: Vec<_> = paths
            .filter(|path| path.to_str().unwrap().starts_with(&prefix))
            .collect();
        paths.sort();
        paths
    }

    /// Leaves the original beside its copy, and returns it.
    pub fn compress(&self) -> Option<PathBuf> {
        let plain = self
            .rotated()
            .into_iter()
            .find(|path| path.extension().unwrap() != "gz")?;
        std::fs::write(
            plain.with_added_extension("tmp"),
            gzip(&std::fs::read(&plain).unwrap()),
        )
        .unwrap();
        std::fs::rename(
            plain.with_added_extension("tmp"),
            plain.with_added_extension("gz"),
        )
        .unwrap();
        Some(plain)
    }

    pub fn rename(&mut self) -> PathBuf {
        self.rotations += 1;
        let renamed = self
            .live()
            .with_added_extension(format!("20270101-{:06}", self.rotations));
        std::fs::rename(self.live(), &renamed).unwrap();
        renamed
    }

    pub fn reopen(&mut self) {
        self.file = append_to(&self.live());
    }

    /// A whole rotation that deletes nothing.
    pub fn rotate(&mut self) {
        self.compress()
            .into_iter()
            .for_each(|plain| std::fs::remove_file(plain).unwrap());
        self.rename();
        self.reopen();
    }

    pub fn restart(&mut self) {
        self.restart += 1;
        self.reopen();
    }

    pub fn delete(&self) {
        std::fs::remove_dir_all(self.folder.parent().unwrap()).unwrap();
    }
}
