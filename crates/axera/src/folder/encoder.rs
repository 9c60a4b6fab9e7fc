//! The vision encoder of a Qwen3-VL or Qwen3.5 folder, and the images that it was compiled for.

use promptd_image::Size;

use super::Graph;

pub const COLOURS: usize = 3;

#[derive(Debug)]
pub struct Encoder {
    pub graph: Graph,
    pub(super) settings: EncoderSettings,
}

/// What `config.json` says of it.
#[derive(Clone, Copy, Debug)]
pub(super) struct EncoderSettings {
    /// In pixels. The graph's own size wins.
    pub size: Size,
    pub patch: usize,
    pub merge: usize,
    pub frames: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    /// An image's tokens.
    pub grid: Size,
    /// The pixels along a patch's side, and the patches along a token's.
    pub patch: usize,
    pub merge: usize,
    /// A patch spans this many frames of a video, and an image stands for all of them.
    pub frames: usize,
    /// If not, its outputs are f32.
    pub gives_bf16: bool,
}

impl Encoder {
    /// From the sizes of the graph's tensors. As in the vendor's runner, it takes a square unless the configured size
    /// fits.
    pub fn geometry(&self, input_bytes: usize, output_bytes: usize, hidden: usize) -> Result<Geometry, String> {
        let EncoderSettings { size, patch, merge, frames } = self.settings;
        let unit = patch * merge;
        let square = Size::square((input_bytes / (frames * COLOURS)).isqrt());
        let mut grids = [size, square].into_iter().map(|size| size.map(|pixels| pixels / unit));
        let grid = grids.find(|grid| grid.area() * unit * unit * frames * COLOURS == input_bytes).ok_or_else(|| {
            format!("its input of {input_bytes} bytes does not fit vision_width, vision_height and vision_patch_size")
        })?;
        let values = grid.area() * hidden;
        if ![2 * values, 4 * values].contains(&output_bytes) {
            return Err(format!("its output of {output_bytes} bytes is not {} rows of {hidden} values", grid.area()));
        }
        Ok(Geometry { grid, patch, merge, frames, gives_bf16: output_bytes == 2 * values })
    }
}
