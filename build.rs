fn main() {
    // The demo carries a copy of both folders.
    println!("cargo::rerun-if-changed=schemas");
    println!("cargo::rerun-if-changed=pipelines");
    #[cfg(feature = "kafka")]
    {
        let files = protox::compile(["envelope.proto"], ["schemas"]).expect("envelope.proto is valid");
        prost_build::Config::new().bytes(["."]).compile_fds(files).expect("the build folder can be written");
    }
}
