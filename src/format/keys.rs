//! Ed25519 keys and their roles. A key file is standard PEM, after one line that gives the role.

use std::collections::HashMap;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use ed25519_dalek::pkcs8::spki::der::pem::LineEnding;
use ed25519_dalek::pkcs8::{
    DecodePrivateKey, DecodePublicKey, EncodePrivateKey, EncodePublicKey, KeypairBytes,
};
use ed25519_dalek::{Signer as _, SigningKey, VerifyingKey};

pub const PRIVATE_FILE: &str = "signing.key";
pub const PUBLIC_FILE: &str = "signing.pub";

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    /// Appends records. Nodes hold these.
    Writer,
    /// Compacts, expires, holds and acknowledges.
    Maintainer,
}

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("{}: {}", .0.display(), .1)]
    File(PathBuf, std::io::Error),
    #[error("{} is not one Ed25519 {} key in PEM and UTF-8; give the {} that `auditsink keygen` wrote", .0.display(), .1, .2)]
    Form(PathBuf, &'static str, &'static str),
    #[error("{} is not a {role} key; make one with `auditsink keygen DIR --role {role}`", .path.display())]
    Role { path: PathBuf, role: Role },
}

/// The role and the PEM block. A key made by another tool has no role line, and is a writer's.
fn read(path: &Path) -> Result<(Role, String), KeyError> {
    let bytes = std::fs::read(path).map_err(|error| KeyError::File(path.to_owned(), error))?;
    let text = String::from_utf8_lossy(&bytes);
    let lines = || {
        crate::text::without_bom(&text)
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty())
    };
    let role = if lines().any(|line| line == "role: maintainer") {
        Role::Maintainer
    } else {
        Role::Writer
    };
    Ok((
        role,
        lines()
            .skip_while(|line| !line.starts_with("-----"))
            .flat_map(|line| [line, "\n"])
            .collect(),
    ))
}

#[derive(Clone)]
pub struct Signer {
    key: SigningKey,
    role: Role,
}

impl Signer {
    pub fn generate(role: Role) -> Self {
        let mut secret = [0; 32];
        getrandom::fill(&mut secret).expect("the system gives random bytes");
        Self {
            key: SigningKey::from_bytes(&secret),
            role,
        }
    }

    pub fn read(path: &Path, role: Role) -> Result<Self, KeyError> {
        let (found, pem) = read(path)?;
        let key = SigningKey::from_pkcs8_pem(&pem)
            .map_err(|_| KeyError::Form(path.to_owned(), "private", PRIVATE_FILE))?;
        if found == role {
            Ok(Self { key, role })
        } else {
            Err(KeyError::Role {
                path: path.to_owned(),
                role,
            })
        }
    }

    /// Writes both files, and never over a private key.
    pub fn write(&self, folder: &Path) -> Result<(), KeyError> {
        // Without the public half, which OpenSSL can't read.
        let pem = KeypairBytes {
            secret_key: self.key.to_bytes(),
            public_key: None,
        }
        .to_pkcs8_pem(LineEnding::LF);
        self.write_file(
            &folder.join(PRIVATE_FILE),
            &pem.expect("a key has a PEM form"),
            0o600,
        )?;
        self.write_public(folder)
    }

    pub fn write_public(&self, folder: &Path) -> Result<(), KeyError> {
        let pem = self
            .key
            .verifying_key()
            .to_public_key_pem(LineEnding::LF)
            .expect("a key has a PEM form");
        self.write_file(&folder.join(PUBLIC_FILE), &pem, 0o644)
    }

    fn write_file(&self, path: &Path, pem: &str, mode: u32) -> Result<(), KeyError> {
        let folder = path.parent().expect("the path was joined to a folder");
        let write = || {
            std::fs::create_dir_all(folder)?;
            let mut file = tempfile::Builder::new()
                .permissions(PermissionsExt::from_mode(mode))
                .tempfile_in(folder)?;
            write!(file, "role: {}\n{pem}", self.role)?;
            file.as_file().sync_all()?;
            if mode == 0o600 {
                file.persist_noclobber(path)?
            } else {
                file.persist(path)?
            };
            std::fs::File::open(folder)?.sync_all()
        };
        write().map_err(|error| KeyError::File(path.to_owned(), error))
    }

    pub fn public(&self) -> [u8; 32] {
        self.key.verifying_key().to_bytes()
    }

    pub fn sign(&self, message: &[u8]) -> [u8; 64] {
        self.key.sign(message).to_bytes()
    }
}

/// Whether the signature is by this key, trusted or not.
pub fn is_signed_by(key: &[u8; 32], message: &[u8], signature: &[u8; 64]) -> bool {
    VerifyingKey::from_bytes(key)
        .is_ok_and(|key| key.verify_strict(message, &signature.into()).is_ok())
}

#[derive(Clone)]
struct Trusted {
    key: VerifyingKey,
    role: Role,
    is_retired: bool,
}

#[derive(Clone, Default)]
pub struct TrustedKeys(HashMap<[u8; 32], Trusted>);

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum SignatureError {
    #[error("it is not framed as a signed file")]
    Framing,
    #[error("it is signed by a key that is not trusted")]
    UnknownKey,
    #[error("it is signed by a key whose role does not allow it")]
    WrongRole,
    #[error("its signature does not match its bytes and path")]
    Signature,
    #[error("it is signed, but its format is unknown; upgrade auditsink")]
    Format,
    #[error("it is signed by a retired key, and lies beyond the saved heads")]
    Retired,
    #[error("it is signed, but its path or the paths that it names are not its writer's to use")]
    Misplaced,
    #[error("only a delete marker is left of it")]
    Absent,
}

impl TrustedKeys {
    /// A retired key counts only up to saved heads, which is for the caller to check.
    pub fn read(current: &[PathBuf], retired: &[PathBuf]) -> Result<Self, KeyError> {
        let mut keys = Self::default();
        for (path, is_retired) in current
            .iter()
            .map(|path| (path, false))
            .chain(retired.iter().map(|path| (path, true)))
        {
            let (role, pem) = read(path)?;
            let key = VerifyingKey::from_public_key_pem(&pem)
                .map_err(|_| KeyError::Form(path.clone(), "public", PUBLIC_FILE))?;
            keys.0.insert(
                key.to_bytes(),
                Trusted {
                    key,
                    role,
                    is_retired,
                },
            );
        }
        Ok(keys)
    }

    pub fn add(&mut self, signer: &Signer) {
        self.0.insert(
            signer.public(),
            Trusted {
                key: signer.key.verifying_key(),
                role: signer.role,
                is_retired: false,
            },
        );
    }

    /// The public keys in hex, in order: those that are retired, or the others.
    pub fn list(&self, is_retired: bool) -> Vec<String> {
        let keys = self
            .0
            .iter()
            .filter(|(_, trusted)| trusted.is_retired == is_retired);
        let mut keys: Vec<_> = keys.map(|(key, _)| hex::encode(key)).collect();
        keys.sort();
        keys
    }

    /// On success, whether the key is retired.
    pub fn check(
        &self,
        key: &[u8; 32],
        role: Role,
        message: &[u8],
        signature: &[u8; 64],
    ) -> Result<bool, SignatureError> {
        let trusted = self.0.get(key).ok_or(SignatureError::UnknownKey)?;
        trusted
            .key
            .verify_strict(message, &signature.into())
            .map_err(|_| SignatureError::Signature)?;
        if trusted.role == role {
            Ok(trusted.is_retired)
        } else {
            Err(SignatureError::WrongRole)
        }
    }
}
