//! Reviewers' SSH signatures on a policy, and the `allowed_signers` file that says whose count.
//!
//! A signature is made by `ssh-keygen -Y sign` over the policy's canonical bytes. It is checked in
//! this process, so a node needs no OpenSSH.

use std::io::Write;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use ssh_key::{HashAlg, PublicKey, SshSig};

use super::document::Diagnostic;
use super::globs::glob_matches;

/// Keeps a signature made for anything else, such as a git commit, from passing as an approval.
const NAMESPACE: &str = "auditsink-policy";

/// Who approved a policy. Only `signature` can be checked. The other two are the agent's word.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Approval {
    /// The principals of the matching line in `allowed_signers`.
    pub signer: String,
    /// The SHA-256 fingerprint of the key that signed.
    pub fingerprint: String,
    /// The armored signature.
    pub signature: String,
}

/// Signs a policy's canonical bytes, and gives the armored signature.
///
/// It runs `ssh-keygen`, so that passphrases, ssh-agent and hardware keys work as the reviewer is
/// used to.
pub fn sign(policy: &[u8], key: &Path) -> Result<String, Diagnostic> {
    let failed =
        |cause: &str| Diagnostic::in_file(key, format!("could not sign with this key: {cause}"));

    let mut child = Command::new("ssh-keygen")
        .args(["-q", "-Y", "sign", "-n", NAMESPACE, "-f"])
        .arg(key)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .map_err(|error| {
            failed(&format!(
                "ssh-keygen: {error}; install OpenSSH 8.1 or later"
            ))
        })?;

    // If ssh-keygen gives up before reading, its exit status says more than the broken pipe.
    let mut stdin = child.stdin.take().expect("stdin is piped");
    let _ = stdin.write_all(policy);
    // ssh-keygen reads until the pipe is closed.
    drop(stdin);

    let output = child
        .wait_with_output()
        .map_err(|error| failed(&error.to_string()))?;
    if !output.status.success() {
        return Err(failed(
            "ssh-keygen failed; give a private key, or a public key that ssh-agent holds",
        ));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Whether two armored signatures were made by one key.
pub(super) fn same_signer(a: &str, b: &str) -> bool {
    match (SshSig::from_pem(a), SshSig::from_pem(b)) {
        (Ok(a), Ok(b)) => a.public_key() == b.public_key(),
        _ => false,
    }
}

/// The fingerprint of the key that made an armored signature, if it is a signature of this policy.
pub fn signing_key_of(policy: &[u8], armored: &str) -> Option<String> {
    let signature = SshSig::from_pem(armored).ok()?;
    let key = PublicKey::from(signature.public_key().clone());
    key.verify(NAMESPACE, policy, &signature).ok()?;
    Some(fingerprint_of(&key))
}

fn fingerprint_of(key: &PublicKey) -> String {
    key.fingerprint(HashAlg::Sha256).to_string()
}

/// The lines of an `allowed_signers` file (see ssh-keygen(1)) that may approve a policy.
pub struct AllowedSigners(Vec<Reviewer>);

/// One line of an `allowed_signers` file.
struct Reviewer {
    principals: String,
    fingerprint: String,
    options: ReviewerOptions,
}

/// What the options before a line's key allow.
struct ReviewerOptions {
    /// It is false if the key is only for other namespaces.
    may_approve: bool,
    valid: RangeInclusive<Timestamp>,
}

impl AllowedSigners {
    /// Reads an `allowed_signers` file. Any line that can't be understood is an error.
    pub fn read(path: &Path) -> Result<Self, Diagnostic> {
        let text =
            std::fs::read_to_string(path).map_err(|error| Diagnostic::unreadable(path, error))?;

        let mut reviewers = Vec::new();
        for (number, line) in (1..).zip(crate::text::without_bom(&text).lines()) {
            let line = line.trim();
            if line.is_empty() || line.starts_with('#') {
                continue;
            }
            let reviewer =
                parse_line(line).map_err(|fix| Diagnostic::at_line(path, number, fix))?;
            if reviewer.options.may_approve {
                reviewers.push(reviewer);
            }
        }
        Ok(Self(reviewers))
    }

    /// As [`Self::read`], but refuses a list in the folder of any of `policy_files`. Whoever can
    /// change the policy could add their own key to such a list.
    pub fn read_apart_from(path: &Path, policy_files: &[PathBuf]) -> Result<Self, Diagnostic> {
        let signers = Self::read(path)?;

        // Either a link or its target may be the one inside.
        let mut places = Vec::new();
        places.extend(real_folder_of(path));
        places.extend(path.canonicalize().ok());

        for folder in policy_files.iter().filter_map(|file| real_folder_of(file)) {
            if places.iter().any(|place| place.starts_with(&folder)) {
                let fix = format!(
                    "lies inside the policy's folder {}, where the policy's authors could add to \
                     it; move it elsewhere",
                    folder.display()
                );
                return Err(Diagnostic::in_file(path, fix));
            }
        }
        Ok(signers)
    }

    /// The first of the armored signatures that is one of this policy, and was made by a reviewer
    /// who is allowed at `time`.
    pub fn find_approval(
        &self,
        policy: &[u8],
        signatures: &[String],
        time: Timestamp,
    ) -> Option<Approval> {
        for signature in signatures {
            if let Some(fingerprint) = signing_key_of(policy, signature)
                && let Some(reviewer) = self.reviewer_at(&fingerprint, time)
            {
                return Some(Approval {
                    signer: reviewer.principals.clone(),
                    fingerprint,
                    signature: signature.clone(),
                });
            }
        }
        None
    }

    fn reviewer_at(&self, fingerprint: &str, time: Timestamp) -> Option<&Reviewer> {
        self.0.iter().find(|reviewer| {
            reviewer.fingerprint == fingerprint && reviewer.options.valid.contains(&time)
        })
    }
}

/// The folder that holds a file, with every link above the file resolved.
fn real_folder_of(file: &Path) -> Option<PathBuf> {
    let file = std::path::absolute(file).ok()?;
    file.parent()?.canonicalize().ok()
}

/// Parses `PRINCIPALS [OPTIONS] KEY_TYPE KEY [COMMENT]`.
fn parse_line(line: &str) -> Result<Reviewer, String> {
    let words = split_unquoted(line, char::is_whitespace);

    let mut options = "";
    let key = if let Some(key) = key_at(&words, 1) {
        key
    } else if let Some(key) = key_at(&words, 2) {
        options = words[1];
        key
    } else {
        return Err("write each line as `alice@example.org ssh-ed25519 AAAA...`".into());
    };

    Ok(Reviewer {
        principals: words[0].trim_matches('"').to_owned(),
        fingerprint: fingerprint_of(&key),
        options: parse_options(options)?,
    })
}

/// The key whose type is the word at `index`, and whose bytes are the next word.
fn key_at(words: &[&str], index: usize) -> Option<PublicKey> {
    let key = words.get(index..index + 2)?.join(" ");
    PublicKey::from_openssh(&key).ok()
}

fn parse_options(options: &str) -> Result<ReviewerOptions, String> {
    let mut may_approve = true;
    let mut valid_after = Timestamp::MIN;
    let mut valid_before = Timestamp::MAX;

    for option in split_unquoted(options, |c| c == ',') {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        let value = value.trim_matches('"');
        match name.to_ascii_lowercase().as_str() {
            "namespaces" => may_approve &= allows_our_namespace(value),
            "valid-after" => valid_after = parse_time(value)?,
            "valid-before" => valid_before = parse_time(value)?,
            _ => {
                return Err(format!(
                    "the option `{name}` is not supported; list each reviewer's own key"
                ));
            }
        }
    }

    Ok(ReviewerOptions {
        may_approve,
        valid: valid_after..=valid_before,
    })
}

/// One of the globs must match, and none that starts with `!` may.
fn allows_our_namespace(globs: &str) -> bool {
    let mut is_allowed = false;
    for glob in globs.split(',') {
        if glob_matches(glob.trim_start_matches('!'), NAMESPACE) {
            if glob.starts_with('!') {
                return false;
            }
            is_allowed = true;
        }
    }
    is_allowed
}

/// Splits at each separator that is not between double quotes, and leaves out empty parts.
fn split_unquoted(text: &str, is_separator: impl Fn(char) -> bool) -> Vec<&str> {
    let mut is_quoted = false;
    let parts = text.split(|c| {
        if c == '"' {
            is_quoted = !is_quoted;
        }
        !is_quoted && is_separator(c)
    });
    parts.filter(|part| !part.is_empty()).collect()
}

/// Reads a time as UTC even without its `Z`, so that every node agrees.
fn parse_time(text: &str) -> Result<Timestamp, String> {
    let digits = text.trim_end_matches('Z');
    let in_full = format!("{digits:0<14}+0000");
    match Timestamp::strptime("%Y%m%d%H%M%S%z", in_full) {
        Ok(time) if [8, 12, 14].contains(&digits.len()) => Ok(time),
        _ => Err("write a time as YYYYMMDD[HHMM[SS]]Z".into()),
    }
}
