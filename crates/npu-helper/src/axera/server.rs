//! Carries out the daemon's requests, one at a time.
//!
//! A model is loaded a graph to a request. So when the daemon goes away during a load, the graph in hand is finished
//! and all is released in order: a card whose load is cut short can hang until its power is.

use std::io;
use std::os::fd::{IntoRawFd, OwnedFd};

use super::super::shared::Shared;
use super::super::wire::Channel;
use super::axcl::Axcl;
use super::encoder::Encoder;
use super::model::{Head, Model};
use super::protocol::{Failure, Library, Reply, Request, VALUE};
use super::runner::Runner;
use super::runtime::Runtime;
use super::shapes::Use;
use super::soc::Soc;

/// Serves until the socket fails, and then frees everything.
pub fn serve(mut channel: Channel) -> io::Result<()> {
    let mut server = Server::default();
    loop {
        let (request, mut descriptors) = channel.receive(None)?;
        channel.send(&server.answer(request, descriptors.pop()).unwrap_or_else(Reply::Failed), &[], None)?;
    }
}

#[derive(Default)]
struct Server {
    runtime: Option<Box<dyn Runtime>>,
    head: Option<Head>,
    loading: Option<Model>,
    encoder: Option<Encoder>,
    runner: Option<Runner>,
}

fn present<T>(thing: Option<T>) -> Result<T, Failure> {
    thing.ok_or_else(|| Failure::Refused("a request out of turn".into()))
}

impl Server {
    fn answer(&mut self, request: Request, descriptor: Option<OwnedFd>) -> Result<Reply, Failure> {
        if let (Request::Open(library), None) = (&request, &self.runtime) {
            self.runtime = Some(match library {
                Library::Axcl(path) => Box::new(Axcl::open(path)?),
                Library::Soc(folder) => Box::new(Soc::open(folder)?),
            });
        }
        let runtime = present(self.runtime.as_deref_mut())?;
        match request {
            Request::Open(_) => return Ok(Reply::Opened { version: runtime.version(), buses: runtime.buses() }),
            Request::Activate { bus } => {
                // Left for the kernel to close, when the process has come out of the driver.
                let _ = present(descriptor)?.into_raw_fd();
                runtime.activate(bus)?;
            }
            Request::Memory => return Ok(Reply::Memory(runtime.memory())),
            Request::LoadHead { path } => {
                let head = self.head.insert(Head::load(runtime, &path)?);
                let [hidden, logits] = [Use::Input, Use::Output].map(|usage| head.shape.bytes(usage) / VALUE);
                return Ok(Reply::Head { hidden, logits });
            }
            Request::Begin(stage) => self.loading = Some(Model::new(stage, self.head.take())?),
            Request::LoadLayer { path, role } => present(self.loading.as_mut())?.add_layer(runtime, &path, role)?,
            Request::Plan => {
                let model = present(self.loading.as_ref())?;
                let buffer_bytes = model.buffer_bytes(1);
                let cache_bytes = model.buffer_bytes(2) - buffer_bytes;
                return Ok(Reply::Planned { compiled_shapes: model.compiled_shapes()?, buffer_bytes, cache_bytes });
            }
            Request::LoadEncoder { path } => {
                return Ok(Reply::Encoder(self.encoder.insert(Encoder::load(runtime, &path)?).shape));
            }
            Request::Allocate { layout, caches } => {
                let shared = Shared::open(present(descriptor)?);
                let shared = shared.map_err(|error| Failure::Refused(format!("the shared memory: {error}")))?;
                self.runner = Some(Runner::new(runtime, present(self.loading.take())?, layout, shared, caches)?);
                if let Some(encoder) = self.encoder.as_mut().filter(|encoder| layout.encoder == Some(encoder.shape)) {
                    encoder.allocate(runtime)?;
                }
            }
            Request::Forward(chunk) => {
                if !present(self.runner.as_mut())?.forward(runtime, chunk)? {
                    return Ok(Reply::Cancelled);
                }
            }
            Request::Rollback { cache, keep } => {
                return present(self.runner.as_mut())?.rollback(runtime, cache, keep).map(Reply::NPast);
            }
            Request::Fork { from, to, keep } => {
                return present(self.runner.as_mut())?.fork(runtime, from, to, keep).map(Reply::NPast);
            }
            Request::Encode => present(self.encoder.as_ref())?.run(runtime, present(self.runner.as_mut())?)?,
        }
        Ok(Reply::Done)
    }
}
