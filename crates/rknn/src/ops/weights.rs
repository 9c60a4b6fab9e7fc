//! The weights that are on the NPU, and the buffers for their inputs and results.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use promptd_kernels::rotated::Segment;
use promptd_model::linear::Shape;

use crate::buffers::{InputBuffer, ResultBuffer};
use crate::geometry::Slot;
use crate::{ContextKey, Error, Geometry, Piece, Role, Run, Session};

/// A weight on the device.
pub struct Placed {
    pub name: Arc<str>,
    pub domain: u8,
    pub shape: Shape,
    /// Its place in its group.
    pub member: usize,
    pub segments: Vec<Segment>,
    /// Each with its buffer's number.
    pub pieces: Vec<(Piece, usize)>,
}

#[derive(Default)]
pub struct Weights {
    /// By their ids.
    pub placed: HashMap<u64, Arc<Placed>>,
    /// Those that the NPU would have taken if it had had room.
    pub left_out: HashSet<u64>,
}

/// The buffers of each slot of each domain.
#[derive(Default)]
pub struct Operands {
    pub inputs: Inputs,
    pub results: Results,
}

#[derive(Default)]
pub struct Inputs(HashMap<(u8, Slot), Vec<InputBuffer>>);

#[derive(Default)]
pub struct Results(HashMap<(u8, Slot), Vec<ResultBuffer>>);

/// A lane, and the bucket of the chunk in it.
#[derive(Clone, Copy, Default)]
pub struct Seat {
    pub lane: usize,
    pub rows: usize,
}

impl Inputs {
    /// One for each segment.
    pub fn of(&mut self, weight: &Placed, Seat { lane, rows }: Seat) -> &mut [InputBuffer] {
        let slot = Slot::Inputs { lane, rows, k: weight.shape.k };
        self.0.get_mut(&(weight.domain, slot)).expect("a weight is placed with its slots")
    }
}

impl Results {
    /// One for each piece.
    pub fn of(&self, weight: &Placed, Seat { lane, rows }: Seat) -> &[ResultBuffer] {
        &self.0[&(weight.domain, Slot::Results { lane, rows, shape: weight.shape, member: weight.member })]
    }
}

impl Operands {
    pub fn allocate(session: &mut Session, geometry: &Geometry, domain: u8, slots: &[Slot]) -> Result<Self, Error> {
        let mut operands = Self::default();
        for &slot in slots {
            for (role, bytes) in geometry.buffers(slot) {
                let key = (domain, slot);
                match role {
                    Role::Input => operands.inputs.0.entry(key).or_default().push(session.input(domain, bytes)?),
                    Role::Result { core } => {
                        operands.results.0.entry(key).or_default().push(session.result(domain, core, bytes)?);
                    }
                }
            }
        }
        Ok(operands)
    }

    pub fn extend(&mut self, more: Self) {
        self.inputs.0.extend(more.inputs.0);
        self.results.0.extend(more.results.0);
    }
}

impl Placed {
    /// Each piece's run, after the number of its segment.
    pub fn runs<'a>(
        &'a self,
        rows: usize,
        inputs: &'a [InputBuffer],
        results: &'a [ResultBuffer],
    ) -> impl Iterator<Item = (usize, Run)> + 'a {
        self.pieces.iter().zip(results).map(move |(&(Piece { segment, cut, .. }, piece), result)| {
            let buffers = [inputs[segment].number, piece, result.number];
            (segment, Run { context: ContextKey::int8(cut, rows), buffers })
        })
    }
}
