//! The `auditsink` binary. Everything that it does is in the library's `cli` module.

fn main() -> std::process::ExitCode {
    auditsink::cli::main()
}
