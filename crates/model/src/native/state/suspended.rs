//! A batch that was paused between two layers. The layers before have written their state, uncommitted.

/// All that the layers from `layer` on need of those before.
pub struct Suspended {
    /// The batch's tokens.
    pub ids: Vec<u32>,
    /// How many of the last ones get logits.
    pub n_outputs: usize,
    pub layer: usize,
    /// The layers that have yet to write to the state.
    pub writers: usize,
    /// How many of the last tokens are still being worked on.
    pub n_rows: usize,
    /// Their rows in each buffer that one layer hands to the next.
    pub rows: [Vec<f32>; 3],
}
