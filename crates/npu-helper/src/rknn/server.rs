//! Carries out the daemon's requests, and owns all that they make on the device.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Arc, Mutex};

use super::super::shared::Shared;
use super::super::wire::Channel;
use super::lane::{Job, Lane, Multiplier, Step, lock};
use super::library::{Buffer, Context, Library, Operand};
use super::protocol::{CORES, Cut, Failure, LANES, Method, Reply, Request, Run, Station};

/// Serves until the socket fails, and then frees everything.
pub fn serve(mut requests: Channel) -> io::Result<()> {
    let mut server = Server::new(requests.try_clone()?);
    loop {
        let (request, descriptors) = requests.receive(None)?;
        let result = match request {
            Request::Load { library } => server.load(&library),
            Request::Share => server.share(descriptors),
            Request::Use(method) => server.set_method(method),
            Request::Prepare { domain, stations } => server.prepare(domain, &stations),
            Request::Versions { domain } => server.versions(domain),
            Request::Discard { domain, first } => server.discard(domain, first),
            Request::Close { domain } => server.close(domain),
            Request::Upload { domain, cut } => server.upload(domain, cut),
            Request::Matmul { domain, lane, rows, parts, runs } => {
                match server.multiply(domain, lane, rows, parts, &runs) {
                    Ok(()) => continue,
                    Err(failure) => Err(failure),
                }
            }
        };
        lock(&server.replies).send(&result.unwrap_or_else(Reply::Failed), &[], None)?;
    }
}

/// Fields are dropped in order, so the lanes have stopped before anything is freed.
struct Server {
    /// `LANES` for each core, once there is a context.
    lanes: Vec<Lane>,
    domains: BTreeMap<u8, Domain>,
    library: Option<Arc<Library>>,
    shared: Option<Arc<Shared>>,
    replies: Arc<Mutex<Channel>>,
    method: Method,
    jobs: u64,
}

#[derive(Default)]
struct Domain {
    pieces: Vec<(Cut, Arc<Buffer>)>,
    multipliers: BTreeMap<Station, Arc<Mutex<Multiplier>>>,
    /// For each K and N, a context that never runs. It owns the pieces and tries binding each.
    owners: BTreeMap<(usize, usize), Arc<Context>>,
}

fn refused(what: impl Into<String>) -> Failure {
    Failure::Refused(what.into())
}

fn listed(station: Station) -> Result<Station, Failure> {
    if station.is_listed() { Ok(station) } else { Err(refused(format!("the unlisted shape {station:?}"))) }
}

fn start_lanes() -> io::Result<Vec<Lane>> {
    let mut lanes = Vec::new();
    for core in 0..CORES {
        let core_lock = Arc::default();
        for lane in 0..LANES {
            lanes.push(Lane::start(format!("core{core}-lane{lane}"), Arc::clone(&core_lock))?);
        }
    }
    Ok(lanes)
}

impl Server {
    fn new(replies: Channel) -> Self {
        Self {
            lanes: Vec::new(),
            domains: BTreeMap::new(),
            library: None,
            shared: None,
            replies: Arc::new(Mutex::new(replies)),
            method: Method::default(),
            jobs: 0,
        }
    }

    fn library(&self) -> Result<Arc<Library>, Failure> {
        self.library.clone().ok_or_else(|| refused("to work with no library"))
    }

    fn shared(&self) -> Result<Arc<Shared>, Failure> {
        self.shared.clone().ok_or_else(|| refused("to work with no shared memory"))
    }

    fn domain(&mut self, id: u8) -> Result<&mut Domain, Failure> {
        self.domains.get_mut(&id).ok_or_else(|| refused("a domain with no stations"))
    }

    fn load(&mut self, path: &Path) -> Result<Reply, Failure> {
        self.library = Some(Library::load(path)?);
        Ok(Reply::Done)
    }

    fn share(&mut self, mut descriptors: Vec<OwnedFd>) -> Result<Reply, Failure> {
        let descriptor = descriptors.pop().ok_or_else(|| refused("shared memory with no descriptor"))?;
        let shared = Shared::open(descriptor).map_err(|error| refused(format!("the shared memory: {error}")))?;
        self.shared = Some(Arc::new(shared));
        Ok(Reply::Done)
    }

    fn set_method(&mut self, method: Method) -> Result<Reply, Failure> {
        self.method = method;
        Ok(Reply::Done)
    }

    fn prepare(&mut self, id: u8, stations: &[Station]) -> Result<Reply, Failure> {
        let library = self.library()?;
        let domain = self.domains.entry(id).or_default();
        let mut added = Domain::default();
        for &station in stations {
            let multiplier = Multiplier::new(&library, id, listed(station)?)?;
            added.multipliers.insert(station, Arc::new(Mutex::new(multiplier)));
            let size = (station.cut.k, station.cut.n);
            if !domain.owners.contains_key(&size) && !added.owners.contains_key(&size) {
                added.owners.insert(size, Context::create(&library, id, 1, station.cut)?);
            }
        }
        // The driver raises the priority of only the thread that makes a context. Threads that start later inherit it.
        if self.lanes.is_empty() && !stations.is_empty() {
            self.lanes = start_lanes().map_err(|error| refused(format!("to work with no threads: {error}")))?;
        }
        domain.multipliers.append(&mut added.multipliers);
        domain.owners.append(&mut added.owners);
        Ok(Reply::Done)
    }

    fn close(&mut self, id: u8) -> Result<Reply, Failure> {
        self.domains.remove(&id);
        Ok(Reply::Done)
    }

    fn versions(&mut self, id: u8) -> Result<Reply, Failure> {
        Ok(Reply::Versions(self.domain(id)?.owners.values().next().and_then(|context| context.versions())))
    }

    fn discard(&mut self, id: u8, first: usize) -> Result<Reply, Failure> {
        self.domain(id)?.pieces.truncate(first);
        Ok(Reply::Done)
    }

    fn upload(&mut self, id: u8, cut: Cut) -> Result<Reply, Failure> {
        let shared = self.shared()?;
        let domain = self.domain(id)?;
        let owner = domain.owners.get(&(cut.k, cut.n)).ok_or_else(|| refused("a piece with no station"))?;
        let mut piece = owner.allocate(Operand::B)?;
        piece.upload(&shared, 0)?;
        // Mapping can be put off until the first bind. Better that it fails now than in a request.
        owner.bind(Operand::B, &piece)?;
        domain.pieces.push((cut, Arc::new(piece)));
        Ok(Reply::Uploaded(domain.pieces.len() - 1))
    }

    fn multiply(&mut self, id: u8, lane: u8, rows: usize, parts: usize, runs: &[Run]) -> Result<(), Failure> {
        let domain = self.domain(id)?;
        let mut pending = vec![0; parts.min(runs.len())];
        let mut steps: [Vec<Step>; CORES] = Default::default();
        for &run in runs {
            let (cut, piece) = domain.pieces.get(run.piece).ok_or_else(|| refused("an unknown piece"))?;
            let station = Station { cut: *cut, lane, rows };
            let multiplier =
                domain.multipliers.get(&station).ok_or_else(|| refused(format!("the unprepared shape {station:?}")))?;
            *pending.get_mut(run.part).ok_or_else(|| refused("a run outside its message's parts"))? += 1;
            steps[usize::from(cut.core)].push(Step { run, multiplier: multiplier.clone(), piece: piece.clone() });
        }
        if pending.len() < parts || pending.contains(&0) {
            return Err(refused("a part with no run"));
        }

        self.jobs += 1;
        let shared = self.shared()?;
        let replies = self.replies.clone();
        let job = Job {
            serial: self.jobs,
            lane,
            method: self.method,
            shared,
            replies,
            pending: pending.into(),
            failure: Mutex::default(),
        };
        let job = Arc::new(job);
        for (core, steps) in steps.into_iter().enumerate().filter(|(_, steps)| !steps.is_empty()) {
            self.lanes[core * LANES + usize::from(lane)].submit(&job, steps);
        }
        Ok(())
    }
}
