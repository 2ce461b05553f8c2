//! Ed25519 keys and their roles: a [`Signer`] holds a private key, and [`TrustedKeys`] the public
//! keys that a reader believes.
//!
//! A key file is standard PEM, after one line that gives the role. The role that counts is the one
//! in the reader's copy of the public key.

use std::collections::HashMap;
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use ed25519_dalek::pkcs8::spki::der::pem::LineEnding;
use ed25519_dalek::pkcs8::{
    DecodePrivateKey, DecodePublicKey, EncodePrivateKey, EncodePublicKey, KeypairBytes,
};
use ed25519_dalek::{
    PUBLIC_KEY_LENGTH, SECRET_KEY_LENGTH, SIGNATURE_LENGTH, Signer as _, SigningKey, VerifyingKey,
};

use crate::text::without_bom;

/// The name of a private key's file.
pub const PRIVATE_FILE: &str = "signing.key";
/// The name of a public key's file.
pub const PUBLIC_FILE: &str = "signing.pub";

/// An Ed25519 public key, as signed files and envelopes carry it.
pub type PublicKeyBytes = [u8; PUBLIC_KEY_LENGTH];
/// An Ed25519 signature.
pub type SignatureBytes = [u8; SIGNATURE_LENGTH];

/// What a key may sign. It is believed in no other role.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    /// It appends rows. Nodes hold these keys.
    Writer,
    /// It compacts, expires, holds and acknowledges.
    Maintainer,
}

/// Why a key file could not be used.
#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    /// The file could not be read or written.
    #[error("{}: {}", .0.display(), .1)]
    File(PathBuf, io::Error),
    /// The file holds something else. After its path come the half of the key that was wanted, and
    /// the name that such a file has.
    #[error(
        "{} is not one Ed25519 {} key in PEM and UTF-8; give the {} that `auditsink keygen` wrote",
        .0.display(), .1, .2
    )]
    Form(PathBuf, &'static str, &'static str),
    /// The key has another role than the one that is needed.
    #[error(
        "{} is not a {role} key; make one with `auditsink keygen DIR --role {role}`",
        .path.display()
    )]
    Role {
        /// The key's file.
        path: PathBuf,
        /// The role that is needed.
        role: Role,
    },
}

/// Why a file that should be signed is not believed.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum SignatureError {
    /// The bytes around its body are not exactly the frame.
    #[error("it is not framed as a signed file")]
    Framing,
    /// The reader was not given its key.
    #[error("it is signed by a key that is not trusted")]
    UnknownKey,
    /// A writer signed what only a maintainer may, or the other way round.
    #[error("it is signed by a key whose role does not allow it")]
    WrongRole,
    /// It was changed or moved, or never signed by the key that it names.
    #[error("its signature does not match its bytes and path")]
    Signature,
    /// Its body is of another version, or can't be parsed.
    #[error("it is signed, but its format is unknown; upgrade auditsink")]
    Format,
    /// It may have been signed after its key was retired.
    #[error("it is signed by a retired key, and lies beyond the saved heads")]
    Retired,
    /// Its body does not agree with its path, or names files outside its writer's paths.
    #[error("it is signed, but its path or the paths that it names are not its writer's to use")]
    Misplaced,
    /// No version of it has bytes.
    #[error("only a delete marker is left of it")]
    Absent,
}

/// A private key, with its role.
#[derive(Clone)]
pub struct Signer {
    key: SigningKey,
    role: Role,
}

impl Signer {
    /// Makes a new, random key.
    pub fn generate(role: Role) -> Self {
        let mut secret = [0; SECRET_KEY_LENGTH];
        getrandom::fill(&mut secret).expect("the system gives random bytes");
        Self {
            key: SigningKey::from_bytes(&secret),
            role,
        }
    }

    /// Reads a private key's file, which must have this role.
    pub fn read(path: &Path, role: Role) -> Result<Self, KeyError> {
        let file = KeyFileText::load(path)?;
        let Ok(key) = SigningKey::from_pkcs8_pem(&file.pem) else {
            return Err(KeyError::Form(path.to_owned(), "private", PRIVATE_FILE));
        };
        if file.role != role {
            return Err(KeyError::Role {
                path: path.to_owned(),
                role,
            });
        }
        Ok(Self { key, role })
    }

    /// Writes the private and the public file into `folder`. Fails if a private key is there.
    pub fn write(&self, folder: &Path) -> Result<(), KeyError> {
        // OpenSSL can't read a private key that includes its public half.
        let private_only = KeypairBytes {
            secret_key: self.key.to_bytes(),
            public_key: None,
        };
        let pem = private_only
            .to_pkcs8_pem(LineEnding::LF)
            .expect("a key has a PEM form");
        self.write_half(folder, KeyHalf::Private, &pem)?;

        self.write_public(folder)
    }

    /// Writes the public file into `folder`, in place of any that is there.
    pub fn write_public(&self, folder: &Path) -> Result<(), KeyError> {
        let pem = self
            .key
            .verifying_key()
            .to_public_key_pem(LineEnding::LF)
            .expect("a key has a PEM form");
        self.write_half(folder, KeyHalf::Public, &pem)
    }

    fn write_half(&self, folder: &Path, half: KeyHalf, pem: &str) -> Result<(), KeyError> {
        let path = folder.join(half.file_name());
        write_key_file(&path, half, self.role, pem).map_err(|error| KeyError::File(path, error))
    }

    /// The key that checks its signatures.
    pub fn public(&self) -> PublicKeyBytes {
        self.key.verifying_key().to_bytes()
    }

    /// Signs exactly these bytes.
    pub fn sign(&self, message: &[u8]) -> SignatureBytes {
        self.key.sign(message).to_bytes()
    }
}

/// Whether the signature is by this key, trusted or not.
pub fn is_signed_by(key: &PublicKeyBytes, message: &[u8], signature: &SignatureBytes) -> bool {
    let Ok(key) = VerifyingKey::from_bytes(key) else {
        return false;
    };
    key.verify_strict(message, &signature.into()).is_ok()
}

/// The public keys that a reader believes, each in one role.
#[derive(Clone, Default)]
pub struct TrustedKeys(HashMap<PublicKeyBytes, TrustedKey>);

#[derive(Clone)]
struct TrustedKey {
    key: VerifyingKey,
    role: Role,
    status: KeyStatus,
}

impl TrustedKey {
    fn load(path: &Path) -> Result<Self, KeyError> {
        let file = KeyFileText::load(path)?;
        let Ok(key) = VerifyingKey::from_public_key_pem(&file.pem) else {
            return Err(KeyError::Form(path.to_owned(), "public", PUBLIC_FILE));
        };
        Ok(Self {
            key,
            role: file.role,
            status: KeyStatus::Current,
        })
    }
}

/// How far a trusted key is believed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KeyStatus {
    /// Whatever it signs in its role is believed.
    Current,
    /// It is believed only up to saved heads.
    Retired,
}

impl TrustedKeys {
    /// Reads public keys' files. A key that is in both lists is retired.
    ///
    /// A retired key counts only up to saved heads, which is for the caller to check.
    pub fn read(current: &[PathBuf], retired: &[PathBuf]) -> Result<Self, KeyError> {
        let mut keys = Self::default();
        for path in current {
            keys.insert(TrustedKey::load(path)?);
        }
        for path in retired {
            let mut key = TrustedKey::load(path)?;
            key.status = KeyStatus::Retired;
            keys.insert(key);
        }
        Ok(keys)
    }

    /// Trusts a signer's own key, in its role and as a current one.
    pub fn add(&mut self, signer: &Signer) {
        self.insert(TrustedKey {
            key: signer.key.verifying_key(),
            role: signer.role,
            status: KeyStatus::Current,
        });
    }

    fn insert(&mut self, trusted: TrustedKey) {
        self.0.insert(trusted.key.to_bytes(), trusted);
    }

    /// The keys that have this status, in hex and sorted.
    pub fn list(&self, status: KeyStatus) -> Vec<String> {
        let mut keys = Vec::new();
        for (key, trusted) in &self.0 {
            if trusted.status == status {
                keys.push(hex::encode(key));
            }
        }
        keys.sort();
        keys
    }

    /// Checks that `key` is trusted in `role`, and signed `message`.
    pub fn check(
        &self,
        key: &PublicKeyBytes,
        role: Role,
        message: &[u8],
        signature: &SignatureBytes,
    ) -> Result<KeyStatus, SignatureError> {
        let Some(trusted) = self.0.get(key) else {
            return Err(SignatureError::UnknownKey);
        };
        let verified = trusted.key.verify_strict(message, &signature.into());
        if verified.is_err() {
            return Err(SignatureError::Signature);
        }
        if trusted.role != role {
            return Err(SignatureError::WrongRole);
        }
        Ok(trusted.status)
    }
}

/// What a key file says, whichever half of a key it holds.
struct KeyFileText {
    role: Role,
    /// The PEM block, without the blank lines and indentation that copying it may have added.
    pem: String,
}

impl KeyFileText {
    fn load(path: &Path) -> Result<Self, KeyError> {
        let bytes = std::fs::read(path).map_err(|error| KeyError::File(path.to_owned(), error))?;
        let text = String::from_utf8_lossy(&bytes);

        // A key that another tool made has no role line, and is a writer's.
        let mut role = Role::Writer;
        let mut pem = String::new();
        for line in without_bom(&text).lines().map(str::trim) {
            if line == "role: maintainer" {
                role = Role::Maintainer;
            }
            let is_in_pem = !pem.is_empty() || line.starts_with("-----");
            if is_in_pem && !line.is_empty() {
                pem.push_str(line);
                pem.push('\n');
            }
        }
        Ok(Self { role, pem })
    }
}

#[derive(Clone, Copy)]
enum KeyHalf {
    Private,
    Public,
}

impl KeyHalf {
    fn file_name(self) -> &'static str {
        match self {
            Self::Private => PRIVATE_FILE,
            Self::Public => PUBLIC_FILE,
        }
    }

    fn permissions(self) -> Permissions {
        match self {
            Self::Private => Permissions::from_mode(0o600),
            Self::Public => Permissions::from_mode(0o644),
        }
    }
}

/// The file gets its name only once it is whole and synced. A private key is never overwritten.
fn write_key_file(path: &Path, half: KeyHalf, role: Role, pem: &str) -> io::Result<()> {
    let folder = path.parent().expect("the path was joined to a folder");
    std::fs::create_dir_all(folder)?;

    let mut draft = tempfile::Builder::new()
        .permissions(half.permissions())
        .tempfile_in(folder)?;
    write!(draft, "role: {role}\n{pem}")?;
    draft.as_file().sync_all()?;

    match half {
        KeyHalf::Private => draft.persist_noclobber(path)?,
        KeyHalf::Public => draft.persist(path)?,
    };
    File::open(folder)?.sync_all()
}
