//! A vision encoder's graph: the pixels of one image in, and its embeddings out.

use std::iter;
use std::path::Path;

use super::protocol::{EncoderShape, Failure};
use super::runner::Runner;
use super::runtime::{Group, Runtime, Span};

/// The embeddings, and Qwen3-VL's three DeepStack features.
const MAX_OUTPUTS: usize = 4;

pub struct Encoder {
    graph: usize,
    pub shape: EncoderShape,
    /// The input and then each output, once they are allocated.
    spans: Vec<Span>,
}

impl Encoder {
    pub fn load(runtime: &mut dyn Runtime, path: &Path) -> Result<Self, Failure> {
        let (graph, groups) = runtime.load(path)?;
        let shape = groups.first().and_then(shape).ok_or_else(|| {
            Failure::Build(format!("it does not turn one input into 1 to {MAX_OUTPUTS} equal outputs of f32 or bf16"))
        })?;
        Ok(Self { graph, shape, spans: Vec::new() })
    }

    pub fn allocate(&mut self, runtime: &mut dyn Runtime) -> Result<(), Failure> {
        let EncoderShape { input_bytes, outputs, output_bytes } = self.shape;
        let sizes = iter::once(input_bytes).chain(iter::repeat_n(output_bytes, outputs));
        self.spans = sizes.map(|bytes| runtime.allocate(bytes)).collect::<Result<_, _>>()?;
        Ok(())
    }

    /// The pixels are in the runner's shared memory, and the outputs go there.
    pub fn run(&self, runtime: &mut dyn Runtime, Runner { layout, shared, .. }: &mut Runner) -> Result<(), Failure> {
        let (&input, outputs) = self.spans.split_first().ok_or_else(|| Failure::Refused("an image".into()))?;
        runtime.write(input, &shared.bytes()[layout.pixels()])?;
        runtime.run(self.graph, 0, &self.spans)?;
        let targets = shared.bytes_mut()[layout.features()].chunks_exact_mut(self.shape.output_bytes);
        outputs.iter().zip(targets).try_for_each(|(&output, target)| runtime.read(output, target))
    }
}

fn shape(Group { inputs, outputs }: &Group) -> Option<EncoderShape> {
    let ([input], [first, ..]) = (&inputs[..], &outputs[..]) else { return None };
    let is_f16 = first.foreign_type.is_some_and(|name| name.starts_with("f16"));
    let are_alike = outputs.iter().all(|output| output.bytes == first.bytes);
    let shape = EncoderShape { input_bytes: input.bytes, outputs: outputs.len(), output_bytes: first.bytes };
    (are_alike && !is_f16 && outputs.len() <= MAX_OUTPUTS).then_some(shape)
}
