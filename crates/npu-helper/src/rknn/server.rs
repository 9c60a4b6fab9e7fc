//! Carries out the daemon's requests, and owns all that they make on the device.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Arc, Mutex};

use super::super::shared::Shared;
use super::super::wire::Channel;
use super::buffer::Buffer;
use super::core::{Core, Job, Multiplier, Step};
use super::library::{Context, Library, Operand, lock};
use super::protocol::{ALIGNMENT, CORES, ContextKey, Cut, Failure, Method, Reply, Request, Role, Run};

/// Serves until the socket fails, and then frees everything.
pub fn serve(mut requests: Channel) -> io::Result<()> {
    let mut server = Server::new(requests.try_clone()?);
    loop {
        let (request, mut descriptors) = requests.receive(None)?;
        let attached = descriptors.pop();
        let result = match request {
            Request::Load { library } => server.load(&library),
            Request::Stage => server.stage(attached),
            Request::Use(method) => server.set_method(method),
            Request::Prepare { domain, contexts } => server.prepare(domain, &contexts),
            Request::Allocate { domain, role, bytes } => server.allocate(domain, role, bytes, attached),
            Request::Upload { domain, cut } => server.upload(domain, cut),
            Request::Discard { first } => server.discard(first),
            Request::Close => server.close(),
            Request::Versions { domain } => server.versions(domain),
            Request::Submit { domain, ticket, written, runs } => match server.submit(domain, ticket, &written, &runs) {
                Ok(()) => continue,
                Err(failure) => Ok(Reply::Ran { ticket, copied: 0, result: Err(failure) }),
            },
        };
        let exported = server.exported.take();
        let attachment = exported.as_ref().and_then(|buffer| buffer.memory.descriptor()).map(|(dma_buf, _)| dma_buf);
        lock(&server.replies).send(&result.unwrap_or_else(Reply::Failed), attachment.as_slice(), None)?;
    }
}

/// Fields are dropped in order, so the cores have stopped before anything is freed.
struct Server {
    /// Empty until there is a context.
    cores: Vec<Core>,
    multipliers: BTreeMap<(u8, ContextKey), Arc<Multiplier>>,
    buffers: Vec<Arc<Buffer>>,
    /// The buffer whose descriptor goes with the next reply.
    exported: Option<Arc<Buffer>>,
    /// Contexts that never run, by domain. They own the buffers, and so are free to sync one during a run.
    owners: BTreeMap<(u8, Owned), Arc<Context>>,
    library: Option<Arc<Library>>,
    staging: Option<Shared>,
    replies: Arc<Mutex<Channel>>,
    method: Method,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Owned {
    /// Their owner has their shape, to try binding each.
    Pieces { k: usize, n: usize },
    /// Each thread that syncs has an owner of its own, so that none waits for another.
    Operands(Role),
}

fn refused(what: impl Into<String>) -> Failure {
    Failure::Refused(what.into())
}

fn listed(key: ContextKey) -> Result<ContextKey, Failure> {
    if key.is_listed() { Ok(key) } else { Err(refused(format!("the unlisted shape {key:?}"))) }
}

impl Server {
    fn new(replies: Channel) -> Self {
        Self {
            cores: Vec::new(),
            multipliers: BTreeMap::new(),
            buffers: Vec::new(),
            exported: None,
            owners: BTreeMap::new(),
            library: None,
            staging: None,
            replies: Arc::new(Mutex::new(replies)),
            method: Method::default(),
        }
    }

    fn library(&self) -> Result<Arc<Library>, Failure> {
        self.library.clone().ok_or_else(|| refused("to work with no library"))
    }

    fn owner(&mut self, domain: u8, owned: Owned) -> Result<Arc<Context>, Failure> {
        let library = self.library()?;
        let (k, n) = if let Owned::Pieces { k, n } = owned { (k, n) } else { (ALIGNMENT, ALIGNMENT) };
        let key = listed(ContextKey::int8(Cut { core: 0, k, n }, 1))?;
        Ok(match self.owners.entry((domain, owned)) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => new.insert(Context::create(&library, domain, key)?).clone(),
        })
    }

    fn buffer(&self, domain: u8, number: usize) -> Result<Arc<Buffer>, Failure> {
        let buffer = self.buffers.get(number).filter(|buffer| buffer.domain == domain);
        buffer.cloned().ok_or_else(|| refused("an unknown buffer"))
    }

    fn load(&mut self, path: &Path) -> Result<Reply, Failure> {
        self.library = Some(Library::load(path)?);
        Ok(Reply::Done)
    }

    fn stage(&mut self, descriptor: Option<OwnedFd>) -> Result<Reply, Failure> {
        let descriptor = descriptor.ok_or_else(|| refused("staging memory with no descriptor"))?;
        self.staging = Some(Shared::open(descriptor).map_err(|error| refused(format!("the staging memory: {error}")))?);
        Ok(Reply::Done)
    }

    fn set_method(&mut self, method: Method) -> Result<Reply, Failure> {
        self.method = method;
        Ok(Reply::Done)
    }

    fn prepare(&mut self, domain: u8, keys: &[ContextKey]) -> Result<Reply, Failure> {
        let library = self.library()?;
        let create = |&key| Ok(((domain, key), Arc::new(Multiplier::new(&library, domain, listed(key)?)?)));
        let added = keys.iter().map(create).collect::<Result<Vec<_>, Failure>>()?;
        // The driver raises the priority of only the thread that makes a context. Threads that start later inherit it.
        if self.cores.is_empty() && !added.is_empty() {
            let started = (0..CORES).map(Core::start).collect::<io::Result<_>>();
            self.cores = started.map_err(|error| refused(format!("to work with no threads: {error}")))?;
        }
        self.multipliers.extend(added);
        Ok(Reply::Done)
    }

    fn allocate(&mut self, domain: u8, role: Role, bytes: usize, bounce: Option<OwnedFd>) -> Result<Reply, Failure> {
        let size = u32::try_from(bytes).map_err(|_| refused("a buffer of over 4 GiB"))?;
        let is_exported = bounce.is_none();
        let memory = self.owner(domain, Owned::Operands(role))?.allocate(size)?;
        let buffer = Arc::new(Buffer::new(domain, memory, bounce)?);
        let offset = if is_exported { buffer.export()?.1 } else { 0 };
        self.exported = is_exported.then(|| buffer.clone());
        self.buffers.push(buffer);
        Ok(Reply::Buffer { number: self.buffers.len() - 1, offset })
    }

    fn upload(&mut self, domain: u8, cut: Cut) -> Result<Reply, Failure> {
        let owner = self.owner(domain, Owned::Pieces { k: cut.k, n: cut.n })?;
        let staged = self.staging.as_ref().map(Shared::bytes).unwrap_or_default();
        let piece = Buffer::filled(domain, owner.allocate((cut.k * cut.n) as u32)?, staged)?;
        // Mapping can be put off until the first bind. Better that it fails now than in a request.
        owner.bind(Operand::B, &piece.memory)?;
        self.buffers.push(Arc::new(piece));
        Ok(Reply::Buffer { number: self.buffers.len() - 1, offset: 0 })
    }

    fn discard(&mut self, first: usize) -> Result<Reply, Failure> {
        self.buffers.truncate(first);
        Ok(Reply::Done)
    }

    fn close(&mut self) -> Result<Reply, Failure> {
        self.multipliers.clear();
        self.buffers.clear();
        self.owners.clear();
        Ok(Reply::Done)
    }

    fn versions(&mut self, domain: u8) -> Result<Reply, Failure> {
        Ok(Reply::Versions(self.owner(domain, Owned::Operands(Role::Input))?.versions()))
    }

    fn submit(&mut self, domain: u8, ticket: u64, written: &[usize], runs: &[Run]) -> Result<(), Failure> {
        if runs.is_empty() {
            return Err(refused("a message with no run"));
        }
        let job = Arc::new(Job {
            ticket,
            method: self.method,
            replies: self.replies.clone(),
            pending: runs.len().into(),
            copied: 0.into(),
            failure: Mutex::default(),
        });
        let mut steps: [Vec<Step>; CORES] = Default::default();
        for &Run { context, buffers: [a, b, c] } in runs {
            let multiplier = self.multipliers.get(&(domain, context)).cloned();
            let multiplier = multiplier.ok_or_else(|| refused(format!("the unprepared shape {context:?}")))?;
            let operands = [self.buffer(domain, a)?, self.buffer(domain, b)?, self.buffer(domain, c)?];
            if operands.each_ref().map(|buffer| buffer.memory.size()) != context.bytes() {
                return Err(refused("an operand of the wrong size"));
            }
            steps[usize::from(context.cut.core)].push(Step { job: job.clone(), multiplier, operands });
        }
        for &number in written {
            let buffer = self.buffer(domain, number)?;
            job.attempt(|| Ok(buffer.hand_to_device()));
        }
        for (core, steps) in self.cores.iter().zip(steps).filter(|(_, steps)| !steps.is_empty()) {
            core.submit(steps);
        }
        Ok(())
    }
}
