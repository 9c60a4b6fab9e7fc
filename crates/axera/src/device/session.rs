//! One Axera helper that owns its NPU, with a deadline on each request.

use std::os::fd::{AsFd, BorrowedFd};
use std::thread;
use std::time::{Duration, Instant};

use promptd_npu::{Helper, HelperError, Launch, Lock, LockError};
use promptd_npu_helper::Vendor;
use promptd_npu_helper::axera::protocol::{Library, Reply, Request};
use promptd_util::CancelToken;

use super::{Cmm, Error, Settings};
use crate::Hardware;
use crate::Npu;

/// For starting a card or loading one graph. The driver itself waits 120 s for a card's handshake.
const SET_UP: Duration = Duration::from_secs(150);

/// A kill during a load can hang a card until its power is cut, so a helper gets longer than the driver's own 50 s to
/// come out of a call.
const GRACE: Duration = Duration::from_secs(55);

/// How often a wait looks up to see whether it has been cancelled.
const TICK: Duration = Duration::from_millis(20);

pub struct Session {
    helper: Helper,
    /// Where to read the free memory of an NPU whose library does not tell.
    soc: Option<Hardware>,
    /// The vendor library's release.
    pub version: Option<String>,
}

impl Session {
    /// Loads the library and takes the NPU.
    pub fn start(settings: &Settings, npu: Npu, cancel: &CancelToken) -> Result<Self, Error> {
        let is_soc = npu == Npu::Soc;
        let launch = Launch {
            program: settings.site.host.program.clone(),
            device: npu.to_string(),
            vendor: Vendor::Axera,
            grace: GRACE,
            cpus: Vec::new(),
        };
        let helper = Helper::start(&launch, None)?;
        let mut this = Self { helper, soc: is_soc.then(|| settings.site.hardware.clone()), version: None };
        let library = match is_soc {
            true => Library::Soc(settings.site.libraries.soc_folder.clone()),
            false => Library::Axcl(settings.site.libraries.axcl.clone()),
        };
        let Reply::Opened { version, buses } = this.call(&Request::Open(library), None, cancel)? else {
            return Err(Error::OutOfTurn);
        };
        this.version = version;

        // Only the library knows which card an index means, and both names of a card must lead to one lock.
        let bus = match npu {
            Npu::CardIndex(index) => Some(buses.get(usize::from(index)).copied()),
            Npu::CardBus(bus) => Some(buses.iter().copied().find(|&listed| listed == u32::from(bus))),
            _ => None,
        };
        let bus = bus.map(|found| found.ok_or(Error::NoCard(buses))).transpose()?;
        let lock = lock(settings, bus, cancel)?;
        this.call(&Request::Activate { bus: bus.unwrap_or(0) }, Some(lock.as_fd()), cancel)?;
        Ok(this)
    }

    /// `None` if neither the library nor the kernel tells.
    pub fn memory(&mut self, cancel: &CancelToken) -> Result<Option<Cmm>, Error> {
        if let Some(soc) = &self.soc {
            return Ok(soc.soc_memory().map(|(total, free)| Cmm { total, free }));
        }
        match self.call(&Request::Memory, None, cancel)? {
            Reply::Memory(memory) => Ok(memory),
            _ => Err(Error::OutOfTurn),
        }
    }

    pub fn free(&mut self, cancel: &CancelToken) -> Result<Option<u64>, Error> {
        Ok(self.memory(cancel)?.map(|memory| memory.free))
    }

    /// Has `notify` called when the helper has ended for any reason.
    pub fn on_exit(&self, notify: impl FnOnce(HelperError) + Send + 'static) {
        self.helper.on_exit(notify);
    }

    /// A request that sets something up. If it is cancelled, the session must be dropped.
    pub(super) fn call(
        &mut self,
        request: &Request,
        descriptor: Option<BorrowedFd<'_>>,
        cancel: &CancelToken,
    ) -> Result<Reply, Error> {
        self.exchange(request, descriptor, SET_UP, || {
            // The deadline bounds this wait, so the watchdog need not.
            cancel.step();
            if cancel.is_cancelled() { Err(Error::Cancelled) } else { Ok(false) }
        })
    }

    /// `tick` is called at once and then regularly. When it reports progress, the `limit` starts again.
    pub(super) fn exchange(
        &mut self,
        request: &Request,
        descriptor: Option<BorrowedFd<'_>>,
        limit: Duration,
        mut tick: impl FnMut() -> Result<bool, Error>,
    ) -> Result<Reply, Error> {
        tick()?;
        self.helper.send(request, descriptor.as_slice(), limit)?;
        let mut since = Instant::now();
        while !self.helper.has_message(TICK) {
            if tick()? {
                since = Instant::now();
            } else if since.elapsed() >= limit {
                return Err(self.helper.give_up(limit).into());
            }
        }
        match self.helper.receive(limit)? {
            Reply::Failed(failure) => Err(failure.into()),
            reply => Ok(reply),
        }
    }
}

/// After a crash, the last daemon's helper may still be letting go of the NPU.
fn lock(settings: &Settings, bus: Option<u32>, cancel: &CancelToken) -> Result<Lock, Error> {
    let own = bus.map_or("axera-soc.lock".into(), |bus| format!("axcl-{bus}.lock"));
    let path = settings.site.hardware.node(bus).unwrap_or_else(|| settings.site.host.runtime_dir.join(own));
    let start = Instant::now();
    loop {
        match Lock::acquire(&path) {
            Err(LockError::Busy) if start.elapsed() < settings.patience && !cancel.is_cancelled() => {
                cancel.step();
                thread::sleep(TICK);
            }
            result => return Ok(result?),
        }
    }
}
