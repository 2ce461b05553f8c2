fn main() -> std::process::ExitCode {
    auditsink::cli::main()
}
