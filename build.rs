/// Packed, the binary's relocations take 7 MiB less of the agent's resident memory. glibc reads them from 2.36 on.
fn pack_relocations() -> Option<()> {
    let output = std::process::Command::new("getconf")
        .arg("GNU_LIBC_VERSION")
        .output()
        .ok()?
        .stdout;
    let minor: u32 = str::from_utf8(&output)
        .ok()?
        .strip_prefix("glibc 2.")?
        .trim()
        .parse()
        .ok()?;
    (minor >= 36 && std::env::var("HOST") == std::env::var("TARGET"))
        .then(|| println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs"))
}

fn main() {
    pack_relocations();
    // The demo carries a copy of both folders.
    println!("cargo::rerun-if-changed=schemas");
    println!("cargo::rerun-if-changed=pipelines");
    #[cfg(feature = "kafka")]
    {
        let files =
            protox::compile(["envelope.proto"], ["schemas"]).expect("envelope.proto is valid");
        prost_build::Config::new()
            .bytes(["."])
            .compile_fds(files)
            .expect("the build folder can be written");
    }
}
