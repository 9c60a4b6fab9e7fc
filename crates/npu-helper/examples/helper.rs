use std::process::ExitCode;

fn main() -> ExitCode {
    if promptd_npu_helper::is_requested() {
        return promptd_npu_helper::main();
    }
    eprintln!("This is the NPU helper of promptd {}, which starts it when it needs it.", promptd_npu_helper::RELEASE);
    ExitCode::from(2)
}
