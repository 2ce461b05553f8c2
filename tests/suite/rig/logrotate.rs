//! A followed file, rotated as logrotate does it, one step at a time.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use super::logs::{append_to, gzip};

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub copytruncate: bool,
    pub compress: bool,
    pub delaycompress: bool,
    /// How many rotated files are kept.
    pub rotate: usize,
}

/// One system call's worth of a rotation. A copy and a compression are seen half done too.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Rename(PathBuf, PathBuf),
    Copy {
        from: PathBuf,
        to: PathBuf,
        compresses: bool,
        is_whole: bool,
    },
    Truncate,
    Reopen,
    Remove(PathBuf),
}

pub struct FollowedFile {
    pub path: PathBuf,
    pub options: Options,
    /// The writer's descriptor, which follows the file through a rename.
    file: File,
}

impl Options {
    pub fn all(rotate: usize) -> impl Iterator<Item = Self> {
        (0..8).map(move |bits| Self {
            copytruncate: bits & 1 > 0,
            compress: bits & 2 > 0,
            delaycompress: bits & 4 > 0,
            rotate,
        })
    }
}

impl FollowedFile {
    pub fn new(path: &Path, options: Options) -> Self {
        let file = append_to(path);
        // A copy is told from an earlier generation by its time of birth, which the kernel takes from a coarse clock.
        std::thread::sleep(std::time::Duration::from_millis(12));
        Self {
            path: path.to_owned(),
            options,
            file,
        }
    }

    pub fn print(&mut self, line: &str) {
        writeln!(self.file, "{line}").unwrap();
    }

    fn rotated(&self, number: usize, is_compressed: bool) -> PathBuf {
        self.path.with_added_extension(format!(
            "{number}{}",
            if is_compressed { ".gz" } else { "" }
        ))
    }

    fn compression(&self) -> [Step; 3] {
        let copy = |is_whole| Step::Copy {
            from: self.rotated(1, false),
            to: self.rotated(1, true),
            compresses: true,
            is_whole,
        };
        [
            copy(false),
            copy(true),
            Step::Remove(self.rotated(1, false)),
        ]
    }

    /// In the order of logrotate's `prerotateSingleLog`, `rotateSingleLog` and `postrotateSingleLog`.
    pub fn rotation(&self) -> Vec<Step> {
        let Options {
            copytruncate,
            compress,
            delaycompress,
            rotate,
        } = self.options;
        let mut steps = Vec::new();
        if compress && delaycompress {
            steps.extend(self.compression());
        }
        for number in (1..=rotate).rev() {
            steps.push(Step::Rename(
                self.rotated(number, compress),
                self.rotated(number + 1, compress),
            ));
        }
        if copytruncate {
            let copy = |is_whole| Step::Copy {
                from: self.path.clone(),
                to: self.rotated(1, false),
                compresses: false,
                is_whole,
            };
            steps.extend([copy(false), copy(true), Step::Truncate]);
        } else {
            steps.extend([
                Step::Rename(self.path.clone(), self.rotated(1, false)),
                Step::Reopen,
            ]);
        }
        if compress && !delaycompress {
            steps.extend(self.compression());
        }
        steps.push(Step::Remove(self.rotated(rotate + 1, compress)));
        steps
    }

    /// A step for a file that is not there does nothing.
    pub fn take(&mut self, step: &Step) {
        match step {
            Step::Rename(from, _) | Step::Copy { from, .. } | Step::Remove(from)
                if !from.exists() => {}
            Step::Rename(from, to) => std::fs::rename(from, to).unwrap(),
            Step::Copy {
                from,
                to,
                compresses,
                is_whole,
            } => {
                let plain = std::fs::read(from).unwrap();
                let bytes = if *compresses { gzip(&plain) } else { plain };
                let mut copy = append_to(to);
                let written = copy.metadata().unwrap().len() as usize;
                copy.write_all(
                    &bytes[written..if *is_whole {
                        bytes.len()
                    } else {
                        bytes.len() / 2
                    }],
                )
                .unwrap();
            }
            Step::Truncate => self.file.set_len(0).unwrap(),
            Step::Reopen => self.file = append_to(&self.path),
            Step::Remove(path) => std::fs::remove_file(path).unwrap(),
        }
    }
}
