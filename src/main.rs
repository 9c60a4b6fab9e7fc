fn main() -> std::process::ExitCode {
    promptd::main()
}
