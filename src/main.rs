fn main() -> std::process::ExitCode {
    offshoot::cli::main()
}
