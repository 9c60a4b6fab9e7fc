//! Makes Ctrl-C stop the answer that is being written. When there is none, it ends the program as usual.

use std::sync::{Arc, Mutex, Weak};
use std::{io, process, thread};

use nix::sys::signal::{SigSet, Signal};
use promptd_util::{CancelToken, lock};

#[derive(Default)]
pub struct Interrupt(Arc<Mutex<Weak<CancelToken>>>);

impl Interrupt {
    /// Must come before any other thread starts, so that they all inherit the blocked signal.
    pub fn listen(&self) -> io::Result<()> {
        let signals = SigSet::from(Signal::SIGINT);
        let current = self.0.clone();
        signals.thread_block()?;
        let listen = move || {
            while signals.wait().is_ok() {
                match lock(&current).upgrade() {
                    Some(cancel) if !cancel.is_cancelled() => cancel.cancel(),
                    _ => process::exit(128 + Signal::SIGINT as i32),
                }
            }
        };
        thread::Builder::new().spawn(listen).map(drop)
    }

    pub fn token(&self) -> Arc<CancelToken> {
        let cancel = Arc::default();
        *lock(&self.0) = Arc::downgrade(&cancel);
        cancel
    }
}
