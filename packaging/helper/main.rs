use std::process::ExitCode;

fn main() -> ExitCode {
    if promptd_helper::is_requested() {
        return promptd_helper::main();
    }
    eprintln!("This is the NPU helper of promptd {}, which starts it when it needs it.", promptd_helper::RELEASE);
    ExitCode::from(2)
}
