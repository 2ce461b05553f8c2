//! Reads the values and files that flags and arguments give.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};

use crate::admit::PseudonymKey;

const MAX_INPUT_BYTES: u64 = 256 << 20;

/// Parses a flag's `NAME=VALUE`. The value may have further `=` signs.
pub fn pair<T: From<String>>(text: &str) -> Result<(String, T), String> {
    let Some((name, value)) = text.split_once('=') else {
        return Err("write it as NAME=VALUE".into());
    };
    Ok((name.to_owned(), T::from(value.to_owned())))
}

/// Opens a file, or stdin for `-`.
pub fn open_input(path: &Path) -> anyhow::Result<Box<dyn Read>> {
    if path == "-" {
        return Ok(Box::new(std::io::stdin()));
    }
    let file = File::open(path).with_context(|| path.display().to_string())?;
    Ok(Box::new(file))
}

/// Reads the whole of a file, or of stdin for `-`.
pub fn read_input(path: &Path) -> anyhow::Result<Vec<u8>> {
    let name = || path.display().to_string();

    // A large file is refused before any of it is read. A pipe's size shows only in the reading.
    if let Ok(metadata) = path.metadata() {
        check_size(path, metadata.len())?;
    }

    let mut bytes = Vec::new();
    open_input(path)?
        .take(MAX_INPUT_BYTES + 1)
        .read_to_end(&mut bytes)
        .with_context(name)?;
    check_size(path, bytes.len() as u64)?;
    Ok(bytes)
}

fn check_size(path: &Path, bytes: u64) -> anyhow::Result<()> {
    ensure!(
        bytes <= MAX_INPUT_BYTES,
        "{} is over the limit of 256 MiB; split it",
        path.display()
    );
    Ok(())
}

/// Reads the secret behind pseudonyms.
pub fn pseudonym_key(path: &Path) -> anyhow::Result<PseudonymKey> {
    let secret = read_input(path)?;
    PseudonymKey::new(&secret).with_context(|| path.display().to_string())
}
