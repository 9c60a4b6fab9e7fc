//! The software pipeline for matmuls: while the NPU works on one chunk, the CPU packs or unpacks the other.

use std::ops::Range;
use std::sync::Arc;

use promptd_kernels::rotated::{self, Chunk, Hidden, Mismatch, Operand, Segment};
use promptd_kernels::{Input, Lease};
use promptd_model::linear::{HiddenLayer, Mlp, Weight};

use super::Fault;
use super::weights::{Operands, Placed, Results, Seat, Weights};
use crate::buffers::ResultBuffer;
use crate::session::Ticket;
use crate::{Error, Geometry, LANES, MAX_ROWS, Run, Session};

pub struct Pipeline {
    pub(super) geometry: Geometry,
    pub(super) weights: Weights,
    pub(super) operands: Operands,
    /// The weights that share the input of the op in hand.
    parts: Vec<Part>,
    lanes: [Lane; LANES],
    message: Message,
}

struct Part {
    /// Its place among the op's matmuls.
    matmul: usize,
    weight: Arc<Placed>,
}

impl AsRef<[Segment]> for Part {
    fn as_ref(&self) -> &[Segment] {
        &self.weight.segments
    }
}

/// A chunk that is under way.
#[derive(Default)]
struct Lane {
    seat: Seat,
    chunk: Chunk,
    /// In a feed-forward block, the same tokens' hidden layer.
    hidden: Chunk,
    /// One for each part, or for each segment of the hidden layer.
    tickets: Vec<Ticket>,
}

/// Kept from op to op, since a forward pass allocates nothing.
#[derive(Default)]
struct Message {
    written: Vec<usize>,
    runs: Vec<Run>,
}

impl Message {
    fn send(&mut self, session: &mut Session, domain: u8, runs: impl Iterator<Item = Run>) -> Result<Ticket, Error> {
        self.runs.clear();
        self.runs.extend(runs);
        let ticket = session.submit(domain, &self.written, &self.runs);
        self.written.clear();
        ticket
    }
}

impl Pipeline {
    pub(super) fn new(geometry: Geometry) -> Self {
        Self {
            geometry,
            weights: Weights::default(),
            operands: Operands::default(),
            parts: Vec::new(),
            lanes: Default::default(),
            message: Message::default(),
        }
    }

    pub fn holds(&self, weight: &Weight) -> bool {
        self.weights.placed.contains_key(&weight.id())
    }

    /// Whether the NPU would have taken it if it had had room.
    pub fn left_out(&self, weight: &Weight) -> bool {
        self.weights.left_out.contains(&weight.id())
    }

    /// Computes the matmuls whose weights are here, and sets a bit in `done` for each once it is checked.
    pub fn matmul(
        &mut self,
        session: &mut Session,
        lease: &Lease<'_>,
        input: &Input<'_>,
        matmuls: &mut [(&Weight, &mut [f32])],
        done: &mut u64,
    ) -> Result<(), Fault> {
        session.drain()?;
        while self.gather(matmuls.iter().map(|(weight, _)| *weight), *done) > 0 {
            let lanes = self.geometry.lanes();
            let chunks = chunks(input.tokens(), self.chunk_rows());
            let count = chunks.len();
            for (index, tokens) in chunks.enumerate() {
                if index >= lanes {
                    self.receive(session, lease, index % lanes, matmuls)?;
                }
                self.send(session, lease, input, index % lanes, tokens)?;
            }
            for index in count.saturating_sub(lanes)..count {
                self.receive(session, lease, index % lanes, matmuls)?;
            }
            *done = self.parts.iter().fold(*done, |bits, part| bits | 1 << part.matmul);
        }
        Ok(())
    }

    /// Returns false, having done nothing, unless all of the block's weights are here and can run as one op.
    ///
    /// Both chunks go through each stage before the next begins. So the NPU waits for the CPU only at the block's ends.
    pub fn feed_forward(
        &mut self,
        session: &mut Session,
        lease: &Lease<'_>,
        input: &Input<'_>,
        mlp: &Mlp<'_>,
        out: &mut [f32],
    ) -> Result<bool, Fault> {
        let first: &[&Weight] = match mlp.hidden {
            HiddenLayer::Gated { gate, up } => &[gate, up],
            HiddenLayer::Biased { up, .. } => &[up],
        };
        let down = self.weights.placed.get(&mlp.down.id()).cloned();
        let Some(down) = down.filter(|_| self.gather(first.iter().copied(), 0) == first.len()) else {
            return Ok(false);
        };
        // With the same shape, its results would land on those that it is still being packed from.
        if self.parts.iter().any(|part| part.weight.domain != down.domain || part.weight.shape == down.shape) {
            return Ok(false);
        }

        session.drain()?;
        let mut chunks = chunks(input.tokens(), self.chunk_rows().min(self.geometry.chunk(down.shape)));
        while chunks.len() > 0 {
            let lanes = 0..chunks.len().min(self.geometry.lanes());
            for (lane, tokens) in lanes.clone().zip(&mut chunks) {
                self.send(session, lease, input, lane, tokens)?;
            }
            for lane in lanes.clone() {
                self.send_hidden(session, lease, lane, mlp, &down)?;
            }
            for lane in &self.lanes[lanes] {
                lane.tickets.iter().try_for_each(|&ticket| session.wait(ticket))?;
                let results = read(&self.operands.results, &lane.hidden, lane.seat, 0, &down);
                results.unpack(lease, out).map_err(wrong(&down, lane.seat))?;
            }
        }
        Ok(true)
    }

    /// Picks the weights that run together next, and returns how many they are. An op takes more than one turn only if a
    /// domain filled up in the middle of it, or its weights were not placed as a group.
    fn gather<'a>(&mut self, weights: impl Iterator<Item = &'a Weight>, done: u64) -> usize {
        self.parts.clear();
        for (matmul, weight) in weights.enumerate().filter(|(matmul, _)| done >> matmul & 1 == 0) {
            let Some(weight) = self.weights.placed.get(&weight.id()) else { continue };
            if self.parts.iter().all(|part| part.weight.domain == weight.domain && part.weight.member != weight.member)
            {
                self.parts.push(Part { matmul, weight: weight.clone() });
            }
        }
        self.parts.len()
    }

    fn chunk_rows(&self) -> usize {
        self.parts.iter().map(|part| self.geometry.chunk(part.weight.shape)).fold(MAX_ROWS, usize::min)
    }

    /// Packs a chunk once, and sends a message for each part, so that each can be unpacked as soon as it ends.
    fn send(
        &mut self,
        session: &mut Session,
        lease: &Lease<'_>,
        input: &Input<'_>,
        lane: usize,
        tokens: Range<usize>,
    ) -> Result<(), Error> {
        let seat = Seat { lane, rows: self.geometry.bucket(tokens.len()) };
        let lane = &mut self.lanes[lane];
        let inputs = self.operands.inputs.of(&self.parts[0].weight, seat);
        lane.seat = seat;
        lane.chunk.pack(lease, input, tokens, &self.parts, inputs);
        lane.tickets.clear();
        self.message.written.extend(inputs.iter().map(|input| input.number));
        for Part { weight, .. } in &self.parts {
            let runs = weight.runs(seat.rows, inputs, self.operands.results.of(weight, seat));
            lane.tickets.push(self.message.send(session, weight.domain, runs.map(|(_, run)| run))?);
        }
        Ok(())
    }

    fn receive(
        &self,
        session: &mut Session,
        lease: &Lease<'_>,
        lane: usize,
        matmuls: &mut [(&Weight, &mut [f32])],
    ) -> Result<(), Fault> {
        let Lane { seat, chunk, tickets, .. } = &self.lanes[lane];
        for (index, (Part { matmul, weight }, &ticket)) in self.parts.iter().zip(tickets).enumerate() {
            session.wait(ticket)?;
            let results = read(&self.operands.results, chunk, *seat, index, weight);
            results.unpack(lease, matmuls[*matmul].1).map_err(wrong(weight, *seat))?;
        }
        Ok(())
    }

    /// Turns a chunk's results into the input of `down`, and sends each segment of that as soon as it is packed.
    fn send_hidden(
        &mut self,
        session: &mut Session,
        lease: &Lease<'_>,
        lane: usize,
        mlp: &Mlp<'_>,
        down: &Placed,
    ) -> Result<(), Fault> {
        let Lane { seat, chunk, hidden: packed, tickets } = &mut self.lanes[lane];
        tickets.drain(..).try_for_each(|ticket| session.wait(ticket))?;
        let Operands { inputs, results } = &mut self.operands;
        let of_part = |index: usize| read(results, chunk, *seat, index, &self.parts[index].weight);
        let operand = match mlp.hidden {
            HiddenLayer::Gated { .. } => Operand::Up(of_part(1)),
            HiddenLayer::Biased { bias, .. } => Operand::Bias(bias),
        };
        let hidden = Hidden { activation: mlp.activation, results: of_part(0), operand };

        let inputs = inputs.of(down, *seat);
        for segment in 0..inputs.len() {
            packed.pack_hidden(lease, &hidden, &down.segments, segment, inputs[segment].as_mut());
            self.message.written.push(inputs[segment].number);
            let runs = down.runs(seat.rows, inputs, results.of(down, *seat)).filter(|run| run.0 == segment);
            tickets.push(self.message.send(session, down.domain, runs.map(|(_, run)| run))?);
        }
        let verify = |(index, part): (usize, &Part)| of_part(index).verify().map_err(wrong(&part.weight, *seat));
        self.parts.iter().enumerate().try_for_each(verify)
    }
}

fn chunks(tokens: usize, rows: usize) -> impl ExactSizeIterator<Item = Range<usize>> {
    (0..tokens).step_by(rows).map(move |start| start..tokens.min(start + rows))
}

/// The results of `weight`, which is number `index` of those that `chunk` was packed for.
fn read<'a>(
    results: &'a Results,
    chunk: &'a Chunk,
    seat: Seat,
    index: usize,
    weight: &'a Placed,
) -> rotated::Results<'a, ResultBuffer> {
    rotated::Results { chunk, weight: index, segments: &weight.segments, pieces: results.of(weight, seat) }
}

fn wrong(weight: &Placed, seat: Seat) -> impl FnOnce(Mismatch) -> Fault {
    move |Mismatch { row }| Fault::Wrong { weight: weight.name.clone(), row, rows: seat.rows }
}
