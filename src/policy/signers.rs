//! Reviewers' SSH signatures on a policy, and the `allowed_signers` file that says whose count.

use std::io::Write;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use ssh_key::{HashAlg, PublicKey, SshSig};

use super::document::Diagnostic;

/// Keeps a signature made for anything else, such as a git commit, from passing as an approval.
pub const NAMESPACE: &str = "auditsink-policy";

/// Who approved a policy. Only `signature` can be checked. The other two are the agent's word.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Approval {
    /// The principals of the matching line in `allowed_signers`.
    pub signer: String,
    pub fingerprint: String,
    pub signature: String,
}

/// Signs through `ssh-keygen`, so that passphrases, agents and hardware keys work as the reviewer is used to.
pub fn sign(policy: &[u8], key: &Path) -> Result<String, Diagnostic> {
    let failed =
        |cause: String| Diagnostic::in_file(key, format!("could not sign with this key: {cause}"));
    let mut command = Command::new("ssh-keygen");
    command
        .args(["-q", "-Y", "sign", "-n", NAMESPACE, "-f"])
        .arg(key)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut child = command
        .spawn()
        .map_err(|error| failed(format!("ssh-keygen: {error}; install OpenSSH 8.1 or later")))?;
    // If ssh-keygen gives up before reading, its exit status says more than the broken pipe.
    let _ = child
        .stdin
        .take()
        .expect("stdin is piped")
        .write_all(policy);
    match child.wait_with_output() {
        Ok(output) if output.status.success() => {
            Ok(String::from_utf8_lossy(&output.stdout).into_owned())
        }
        Ok(_) => Err(failed(
            "ssh-keygen failed; give a private key, or a public key that ssh-agent holds".into(),
        )),
        Err(error) => Err(failed(error.to_string())),
    }
}

/// Whether two armored signatures were made by one key.
pub fn same_signer(a: &str, b: &str) -> bool {
    matches!([a, b].map(SshSig::from_pem), [Ok(a), Ok(b)] if a.public_key() == b.public_key())
}

/// The fingerprint of the key that made an armored signature, if that is a signature of this policy.
pub fn signing_key_of(policy: &[u8], armored: &str) -> Option<String> {
    let signature = SshSig::from_pem(armored).ok()?;
    let key = PublicKey::from(signature.public_key().clone());
    key.verify(NAMESPACE, policy, &signature).ok()?;
    Some(key.fingerprint(HashAlg::Sha256).to_string())
}

/// One line of an `allowed_signers` file.
struct Reviewer {
    principals: String,
    fingerprint: String,
    valid: RangeInclusive<Timestamp>,
}

/// The lines of an `allowed_signers` file (see ssh-keygen(1)) that may approve a policy.
pub struct AllowedSigners(Vec<Reviewer>);

impl AllowedSigners {
    pub fn read(path: &Path) -> Result<Self, Diagnostic> {
        let text = std::fs::read_to_string(path)
            .map_err(|e| Diagnostic::in_file(path, format!("cannot be read: {e}")))?;
        let mut signers = Vec::new();
        for (number, line) in (1..).zip(crate::text::without_bom(&text).lines().map(str::trim)) {
            if !line.is_empty() && !line.starts_with('#') {
                let problem = |message| Diagnostic {
                    file: path.to_owned(),
                    line: Some(number),
                    message,
                };
                signers.extend(parse_line(line).map_err(problem)?);
            }
        }
        Ok(Self(signers))
    }

    /// As [`Self::read`], but refuses a list in the folder of any of `policy_files`. Whoever can change the policy
    /// could add their own key to such a list.
    pub fn read_apart_from(path: &Path, policy_files: &[PathBuf]) -> Result<Self, Diagnostic> {
        let signers = Self::read(path)?;
        // Either a link or its target may be the one inside.
        let places = [real_folder_of(path), path.canonicalize().ok()];
        for folder in policy_files.iter().filter_map(|file| real_folder_of(file)) {
            if places
                .iter()
                .flatten()
                .any(|place| place.starts_with(&folder))
            {
                let fix = format!(
                    "lies inside the policy's folder {}, where the policy's authors could add to it; move it elsewhere",
                    folder.display()
                );
                return Err(Diagnostic::in_file(path, fix));
            }
        }
        Ok(signers)
    }

    /// The first of the armored signatures that a reviewer who was allowed at that time made of this policy.
    pub fn find_approval(
        &self,
        policy: &[u8],
        signatures: &[String],
        time: Timestamp,
    ) -> Option<Approval> {
        signatures.iter().find_map(|signature| {
            let fingerprint = signing_key_of(policy, signature)?;
            let reviewer = self
                .0
                .iter()
                .find(|line| line.fingerprint == fingerprint && line.valid.contains(&time))?;
            Some(Approval {
                signer: reviewer.principals.clone(),
                fingerprint,
                signature: signature.clone(),
            })
        })
    }
}

fn real_folder_of(file: &Path) -> Option<PathBuf> {
    std::path::absolute(file)
        .ok()?
        .parent()?
        .canonicalize()
        .ok()
}

/// `None` for a valid line that is for other namespaces.
fn parse_line(line: &str) -> Result<Option<Reviewer>, String> {
    let words = split_unquoted(line, char::is_whitespace);
    let key_at =
        |index: usize| PublicKey::from_openssh(&words.get(index..index + 2)?.join(" ")).ok();
    let (options, key) = match (key_at(1), key_at(2)) {
        (Some(key), _) => ("", key),
        (_, Some(key)) => (words[1], key),
        _ => return Err("write each line as `alice@example.org ssh-ed25519 AAAA...`".into()),
    };

    let mut applies = true;
    let mut valid_after = Timestamp::MIN;
    let mut valid_before = Timestamp::MAX;
    for option in split_unquoted(options, |c| c == ',') {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        let value = value.trim_matches('"');
        match name.to_ascii_lowercase().as_str() {
            "namespaces" => {
                let (denied, allowed): (Vec<_>, Vec<_>) =
                    value.split(',').partition(|glob| glob.starts_with('!'));
                let covers =
                    |glob: &&str| super::glob_matches(glob.trim_start_matches('!'), NAMESPACE);
                applies &= allowed.iter().any(covers) && !denied.iter().any(covers);
            }
            "valid-after" => valid_after = parse_time(value)?,
            "valid-before" => valid_before = parse_time(value)?,
            _ => {
                return Err(format!(
                    "the option `{name}` is not supported; list each reviewer's own key"
                ));
            }
        }
    }

    Ok(applies.then(|| Reviewer {
        principals: words[0].trim_matches('"').to_owned(),
        fingerprint: key.fingerprint(HashAlg::Sha256).to_string(),
        valid: valid_after..=valid_before,
    }))
}

fn split_unquoted(text: &str, is_separator: impl Fn(char) -> bool) -> Vec<&str> {
    let mut quoted = false;
    let parts = text.split(|c| {
        quoted ^= c == '"';
        !quoted && is_separator(c)
    });
    parts.filter(|part| !part.is_empty()).collect()
}

/// Always UTC, so that every node agrees.
fn parse_time(text: &str) -> Result<Timestamp, String> {
    let digits = text.trim_end_matches('Z');
    let time = Timestamp::strptime("%Y%m%d%H%M%S%z", format!("{digits:0<14}+0000")).ok();
    time.filter(|_| [8, 12, 14].contains(&digits.len()))
        .ok_or_else(|| "write a time as YYYYMMDD[HHMM[SS]]Z".into())
}
