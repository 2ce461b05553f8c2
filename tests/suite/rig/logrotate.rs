//! A followed file, rotated as logrotate does it.
//!
//! A rotation is a list of steps that the test takes one at a time, so that the agent can look
//! between any two.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::logs::{append_to, gzip};
use super::wait_for_next_file_time;

/// The directives of logrotate that change what a rotation does, under their own names.
#[derive(Clone, Copy, Debug)]
pub struct Directives {
    pub copytruncate: bool,
    pub compress: bool,
    pub delaycompress: bool,
    /// How many rotated files are kept.
    pub rotate: usize,
}

impl Directives {
    /// All eight combinations. The simulation's seeds depend on their order.
    pub fn all(rotate: usize) -> [Self; 8] {
        std::array::from_fn(|bits| Self {
            copytruncate: bits & 1 > 0,
            compress: bits & 2 > 0,
            delaycompress: bits & 4 > 0,
            rotate,
        })
    }
}

/// One system call's worth of a rotation.
#[derive(Clone, Debug, PartialEq)]
pub enum RotationStep {
    Rename {
        from: PathBuf,
        to: PathBuf,
    },
    /// Writes the first half of a copy, so that the agent can see it half done.
    BeginCopy(FileCopy),
    FinishCopy(FileCopy),
    /// Empties the followed file.
    Truncate,
    /// Has the writer open the followed path again.
    Reopen,
    Remove(PathBuf),
}

/// A copy that logrotate makes, plain or through gzip.
#[derive(Clone, Debug, PartialEq)]
pub struct FileCopy {
    from: PathBuf,
    to: PathBuf,
    compresses: bool,
}

impl FileCopy {
    /// Writes on from where the copy ends, up to the length that `end` gives for the whole.
    fn write_up_to(&self, end: fn(usize) -> usize) {
        if !self.from.exists() {
            return;
        }
        let mut bytes = std::fs::read(&self.from).unwrap();
        if self.compresses {
            bytes = gzip(&bytes);
        }

        let mut copy = append_to(&self.to);
        let written = copy.metadata().unwrap().len() as usize;
        copy.write_all(&bytes[written..end(bytes.len())]).unwrap();
    }
}

/// A file with its writer and its logrotate.
pub struct FollowedFile {
    pub path: PathBuf,
    directives: Directives,
    /// The writer's descriptor, which follows the file through a rename.
    file: File,
}

impl FollowedFile {
    /// Creates the file, empty.
    pub fn new(path: &Path, directives: Directives) -> Self {
        let file = append_to(path);
        wait_for_next_file_time();
        Self {
            path: path.to_owned(),
            directives,
            file,
        }
    }

    /// Writes a line through the writer's descriptor.
    pub fn print(&mut self, line: &str) {
        writeln!(self.file, "{line}").unwrap();
    }

    /// The steps of one rotation, in the order of logrotate's `prerotateSingleLog`,
    /// `rotateSingleLog` and `postrotateSingleLog`.
    pub fn rotation(&self) -> Vec<RotationStep> {
        let Directives {
            copytruncate,
            compress,
            delaycompress,
            rotate,
        } = self.directives;
        let mut steps = Vec::new();

        if compress && delaycompress {
            steps.extend(self.compression());
        }
        for number in (1..=rotate).rev() {
            steps.push(RotationStep::Rename {
                from: self.kept(number),
                to: self.kept(number + 1),
            });
        }

        if copytruncate {
            let copy = FileCopy {
                from: self.path.clone(),
                to: self.plain(1),
                compresses: false,
            };
            steps.push(RotationStep::BeginCopy(copy.clone()));
            steps.push(RotationStep::FinishCopy(copy));
            steps.push(RotationStep::Truncate);
        } else {
            steps.push(RotationStep::Rename {
                from: self.path.clone(),
                to: self.plain(1),
            });
            steps.push(RotationStep::Reopen);
        }

        if compress && !delaycompress {
            steps.extend(self.compression());
        }
        steps.push(RotationStep::Remove(self.kept(rotate + 1)));
        steps
    }

    /// Takes one step. A step for a file that is not there does nothing.
    pub fn take(&mut self, step: &RotationStep) {
        match step {
            RotationStep::Rename { from, to } => {
                if from.exists() {
                    std::fs::rename(from, to).unwrap();
                }
            }
            RotationStep::BeginCopy(copy) => copy.write_up_to(|length| length / 2),
            RotationStep::FinishCopy(copy) => copy.write_up_to(|length| length),
            RotationStep::Truncate => self.file.set_len(0).unwrap(),
            RotationStep::Reopen => self.file = append_to(&self.path),
            RotationStep::Remove(path) => {
                if path.exists() {
                    std::fs::remove_file(path).unwrap();
                }
            }
        }
    }

    /// Takes every step of one rotation.
    pub fn rotate(&mut self) {
        for step in self.rotation() {
            self.take(&step);
        }
    }

    /// The steps that replace the newest rotated file with its gzip copy.
    fn compression(&self) -> [RotationStep; 3] {
        let copy = FileCopy {
            from: self.plain(1),
            to: self.compressed(1),
            compresses: true,
        };
        [
            RotationStep::BeginCopy(copy.clone()),
            RotationStep::FinishCopy(copy),
            RotationStep::Remove(self.plain(1)),
        ]
    }

    fn plain(&self, number: usize) -> PathBuf {
        self.path.with_added_extension(number.to_string())
    }

    fn compressed(&self, number: usize) -> PathBuf {
        self.plain(number).with_added_extension("gz")
    }

    /// The name under which a rotated file is kept in the end.
    fn kept(&self, number: usize) -> PathBuf {
        if self.directives.compress {
            self.compressed(number)
        } else {
            self.plain(number)
        }
    }
}
