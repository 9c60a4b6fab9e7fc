//! The helper's machinery, with a toy in place of a vendor's library.

use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::sync::mpsc;
use std::thread;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use promptd_npu_helper::shared::Shared;
use serde::Deserialize;

use super::program::Source;
use super::*;
use crate::LockError;

const LONG: Duration = Duration::from_secs(60);
const SHORT: Duration = Duration::from_millis(100);

fn program(entry: &str) -> Program {
    Program::test_binary(&format!("process::tests::{entry}"))
}

fn is_helper() -> bool {
    std::env::args().next().is_some_and(|name| name == "promptd-helper")
}

#[derive(Serialize, Deserialize)]
enum Toy {
    Pid,
    Echo(Vec<u8>),
    Reverse,
    Flood,
    Abort,
    Hang,
}

#[test]
#[ignore = "the entry point of a helper that other tests start"]
fn toy_helper() {
    if !is_helper() {
        return;
    }
    setrlimit(Resource::RLIMIT_NOFILE, 64, getrlimit(Resource::RLIMIT_NOFILE).unwrap().1).unwrap();
    let ended = helper::run(|_, mut channel| {
        loop {
            let (request, mut descriptors) = channel.receive(None)?;
            match request {
                Toy::Pid => channel.send(&std::process::id().cast_signed(), &[], None)?,
                Toy::Echo(bytes) => channel.send(&bytes, &[], None)?,
                Toy::Reverse => {
                    Shared::open(descriptors.remove(0))?.bytes_mut().reverse();
                    channel.send(&(), &[], None)?;
                }
                Toy::Flood => (0..2000).try_for_each(|_| writeln!(io::stdout(), "\x1b{}", "x".repeat(5000)))?,
                Toy::Abort => {
                    eprintln!("no way on");
                    std::process::abort();
                }
                Toy::Hang => thread::sleep(10 * LONG),
            }
        }
    });
    std::process::exit(i32::from(!wire::is_hang_up(&ended.unwrap_err())));
}

fn launch(program: Program, grace: Duration) -> Launch {
    Launch { program, device: "toy".into(), vendor: Vendor::Rknn, grace, cpus: Vec::new() }
}

fn toy(grace: Duration, lock: Option<Lock>) -> Helper {
    Helper::start(&launch(program("toy_helper"), grace), lock).unwrap()
}

fn exit_status(child: &Child) -> ExitStatus {
    child.wait(Instant::now() + LONG).unwrap()
}

#[test]
fn messages_larger_than_the_socket_buffer_and_shared_memory_arrive_whole() {
    let mut helper = toy(LONG, None);
    let bytes: Vec<u8> = (0..900_000).map(|_| fastrand::u8(..)).collect();
    assert!(helper.call::<Vec<u8>>(&Toy::Echo(bytes.clone()), &[], LONG).unwrap() == bytes);

    let mut shared = Shared::create(3).unwrap();
    shared.bytes_mut().copy_from_slice(b"abc");
    helper.call::<()>(&Toy::Reverse, &[shared.as_fd()], LONG).unwrap();
    assert_eq!(shared.bytes(), b"cba");
    assert!(shared.address(1, 2).is_some() && shared.address(1, 3).is_none());

    let oversized = helper.send(&Toy::Echo(vec![0; wire::MAX_MESSAGE]), &[], LONG).unwrap_err();
    assert!(oversized.to_string().contains("over the limit"), "{oversized}");
}

#[test]
fn messages_that_arrive_together_are_each_noticed_and_read() {
    let (ours, theirs) = UnixStream::pair().unwrap();
    let (mut sender, mut receiver) = (Channel::new(ours), Channel::new(theirs));
    let texts = [0, 1, 4090, 9000, 2].map(|length| "a".repeat(length));
    texts.iter().for_each(|text| sender.send(text, &[], None).unwrap());
    for text in texts {
        assert!(receiver.is_readable(Instant::now()));
        assert_eq!(receiver.receive::<String>(None).unwrap().0, text);
    }
    assert!(!receiver.is_readable(Instant::now()));
}

#[test]
fn the_descriptor_limit_is_raised() {
    assert_eq!(toy(LONG, None).descriptors(), getrlimit(Resource::RLIMIT_NOFILE).unwrap().1);
}

#[test]
fn dropping_a_helper_shuts_it_down_in_order() {
    let helper = toy(LONG, None);
    let (sender, exits) = mpsc::channel();
    helper.on_exit(move |ended| sender.send(ended.to_string()).unwrap());
    let child = helper.child.clone();
    drop(helper);
    assert!(child.wait(Instant::now()).unwrap().success());
    assert!(exits.recv_timeout(LONG).unwrap().starts_with("the helper ended (exit status: 0)"));
}

#[test]
fn an_abort_is_reported_with_its_last_words_after_a_flood_of_output() {
    let mut helper = toy(LONG, None);
    helper.send(&Toy::Flood, &[], LONG).unwrap();
    assert!(matches!(helper.call::<()>(&Toy::Abort, &[], LONG), Err(HelperError::Ended { .. })));
    assert_eq!(exit_status(&helper.child).signal(), Some(Signal::SIGABRT as i32));
    assert_eq!(helper.output.last_line(Instant::now() + LONG).unwrap(), "no way on");

    let recent = helper.recent_output();
    assert_eq!((recent.len(), &recent[0]), (output::RECENT_LINES, &"x".repeat(output::MAX_LINE - 1)));
    let again = helper.call::<i32>(&Toy::Pid, &[], LONG).unwrap_err().to_string();
    assert!(again.contains("SIGABRT") && again.contains("no way on"), "{again}");
}

#[test]
fn a_helper_stuck_in_a_call_ends_itself_when_the_daemon_is_gone() {
    let mut helper = toy(SHORT, None);
    helper.send(&Toy::Hang, &[], LONG).unwrap();
    // All that a killed daemon does is close the socket.
    helper.stopper().stop();
    assert_eq!(exit_status(&helper.child).signal(), Some(Signal::SIGKILL as i32));
}

#[test]
fn a_helper_that_cannot_even_end_itself_is_killed() {
    let mut helper = toy(SHORT, None);
    kill(Pid::from_raw(helper.call(&Toy::Pid, &[], LONG).unwrap()), Signal::SIGSTOP).unwrap();
    assert!(matches!(helper.call::<()>(&Toy::Hang, &[], SHORT), Err(HelperError::Hung(SHORT))));
    assert_eq!(exit_status(&helper.child).signal(), Some(Signal::SIGKILL as i32));
}

#[test]
fn a_helper_that_will_not_die_holds_up_nobody_and_keeps_the_npu_locked() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run/npu.lock");
    let mut helper = toy(10 * LONG, Some(Lock::acquire(&path).unwrap()));
    assert!(matches!(helper.call::<()>(&Toy::Hang, &[], SHORT), Err(HelperError::Hung(_))));
    let child = helper.child.clone();
    drop(helper);
    assert!(child.wait(Instant::now()).is_none());
    assert!(matches!(Lock::acquire(&path), Err(LockError::Busy)));

    child.kill();
    exit_status(&child);
    Lock::acquire(&path).unwrap();
}

#[test]
fn a_program_that_is_no_helper_is_named() {
    let start = |path| Helper::start(&launch(Program::new(Some(Path::new(path))), SHORT), None).unwrap_err();
    assert!(start("/nowhere/helper").to_string().starts_with("cannot start the helper /nowhere/helper"));
    assert!(matches!(start("/bin/true"), HelperError::Ended { .. }));
}

#[test]
fn a_carried_helper_starts_from_memory() {
    let image = std::fs::read("/proc/self/exe").unwrap().leak();
    let carried = Program { source: Source::Carried(image), ..program("toy_helper") };
    let mut helper = Helper::start(&launch(carried, LONG), None).unwrap();
    let pid: i32 = helper.call(&Toy::Pid, &[], LONG).unwrap();
    let file = std::fs::read_link(format!("/proc/{pid}/exe")).unwrap();
    assert!(file.to_string_lossy().starts_with("/memfd:promptd-helper"), "{file:?}");
}

#[test]
fn a_carried_helper_whose_loader_is_missing_says_so() {
    let carried = Program { source: Source::Carried(b"#!/nowhere/ld.so\n"), arguments: Vec::new() };
    let error = Helper::start(&launch(carried, SHORT), None).unwrap_err().to_string();
    assert!(error.contains("that promptd carries") && error.contains("glibc"), "{error}");
}
