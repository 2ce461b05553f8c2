//! Sets a linker option that saves memory, and generates the types of the Kafka envelope.

use std::process::Command;

/// glibc reads packed relocations from version 2.36 on.
const FIRST_GLIBC_MINOR_WITH_PACKING: u32 = 36;

fn main() {
    // Packed, the binary's relocations take 7 MiB less of the agent's resident memory.
    if can_pack_relocations() {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }

    // The demo carries a copy of both folders.
    println!("cargo::rerun-if-changed=schemas");
    println!("cargo::rerun-if-changed=pipelines");

    #[cfg(feature = "kafka")]
    generate_envelope();
}

/// Only this machine's glibc can be asked for its version, so a cross build never packs.
fn can_pack_relocations() -> bool {
    let is_native = std::env::var("HOST") == std::env::var("TARGET");
    is_native && glibc_minor_version().is_some_and(|minor| minor >= FIRST_GLIBC_MINOR_WITH_PACKING)
}

/// The `N` of glibc 2.N, or `None` if this machine has another C library.
fn glibc_minor_version() -> Option<u32> {
    let output = Command::new("getconf").arg("GNU_LIBC_VERSION").output();
    let version = String::from_utf8(output.ok()?.stdout).ok()?;
    let minor = version.strip_prefix("glibc 2.")?;
    minor.trim().parse().ok()
}

#[cfg(feature = "kafka")]
fn generate_envelope() {
    let files = protox::compile(["envelope.proto"], ["schemas"]).expect("envelope.proto is valid");
    prost_build::Config::new()
        .bytes(["."])
        .compile_fds(files)
        .expect("the build folder can be written");
}
