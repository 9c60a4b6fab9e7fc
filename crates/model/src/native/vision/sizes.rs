//! A projector's keys, checked and with their defaults filled in.

use promptd_image::{Family, ImagePreprocessor, Size};
use promptd_kernels::MAX_BATCH;
use promptd_kernels::attention::{MAX_HEAD_WIDTH, MAX_HEADS};
use promptd_kernels::matmul::MAX_COLUMNS;

use crate::native::LoadError;
use crate::native::file::ModelFile;

/// Four tiles and the whole for SmolVLM, and a VGA frame as it is for Qwen.
const DEFAULT_TOKENS: usize = 320;
/// Qwen's processors ask for this many, and its projector files do not say so.
const LEAST_TOKENS: usize = 64;
/// What Gemma 4's processor gives an image.
const GEMMA4_TOKENS: usize = 280;
const MAX_PATCH: usize = 64;
const MAX_MERGE: usize = 8;
/// For the side of a square tile, in patches.
const MAX_SIDE: usize = 128;
/// SmolVLM has tokens that name this many rows and columns.
const MAX_TILES: usize = 6;

pub struct Sizes {
    pub preprocessor: ImagePreprocessor,
    pub layers: usize,
    pub width: usize,
    pub heads: usize,
    pub hidden: usize,
    /// The pixels along a patch's side.
    pub patch: usize,
    /// The patches along a token's side.
    pub merge: usize,
    /// The patches along the side of the table of positions.
    pub side: usize,
    /// Whether an image's tokens see each other in the text model. They must then fit in one batch.
    pub is_bidirectional: bool,
    pub text_width: usize,
    pub epsilon: f32,
}

impl Sizes {
    /// The heads of a tower. With `has_rope`, rows and columns each rotate half of a head's pairs.
    fn heads(file: &ModelFile<'_>, has_rope: bool) -> Result<usize, LoadError> {
        let width = file.needs.width;
        let heads = file.size("attention.head_count", MAX_HEADS)?;
        let step = if has_rope { 4 * heads } else { heads };
        if !width.is_multiple_of(step) || width / heads > MAX_HEAD_WIDTH {
            let expected = format!("a multiple of {step}, up to {}", heads * MAX_HEAD_WIDTH);
            return Err(file.bad_value("embedding_length", width, expected));
        }
        Ok(heads)
    }

    /// Gemma 4's images keep their shape. In its 12B model, which has no tower, each token is one large patch.
    pub fn of_gemma4(
        file: &ModelFile<'_>,
        is_bidirectional: bool,
        most_tokens: Option<usize>,
    ) -> Result<Self, LoadError> {
        let width = file.needs.width;
        let pooling = file.size_or("projector.scale_factor", 3, MAX_MERGE)?;
        let unit = pooling * file.size("patch_size", MAX_PATCH / pooling)?;
        let has_tower = file.layers() > 0;
        let merge = if has_tower { pooling } else { 1 };
        let side = file.rows_of("v.position_embd.weight");
        let most = if is_bidirectional { MAX_BATCH } else { usize::MAX };
        let preprocessor = ImagePreprocessor {
            family: Family::Gemma4,
            unit,
            side: 0,
            tiles: 1,
            least_tokens: 1,
            // Even a strip of one row must find its positions.
            most_tokens: most_tokens.unwrap_or(GEMMA4_TOKENS).min(most).min(side / merge),
            fixed_grid: None,
        };
        if preprocessor.most_tokens == 0 {
            return Err(LoadError::TooFewTokens { allowed: 0, least: 1 });
        }
        Ok(Self {
            preprocessor,
            layers: file.layers(),
            width,
            heads: if has_tower { Self::heads(file, true)? } else { 1 },
            hidden: if has_tower { file.size("feed_forward_length", MAX_COLUMNS)? } else { 0 },
            patch: unit / merge,
            merge,
            side,
            is_bidirectional,
            text_width: file.size("projection_dim", MAX_COLUMNS)?,
            epsilon: file.positive("attention.layer_norm_epsilon")?,
        })
    }

    /// For any other family.
    pub fn read(file: &ModelFile<'_>, family: Family, most_tokens: Option<usize>) -> Result<Self, LoadError> {
        let width = file.needs.width;
        let heads = Self::heads(file, family == Family::Qwen)?;
        let most_merge = MAX_MERGE.min((MAX_COLUMNS / width).isqrt());
        let merge = match family {
            Family::SmolVlm => file.size("projector.scale_factor", most_merge)?,
            Family::Qwen => file.size_or("spatial_merge_size", 2, most_merge)?,
            Family::Gemma | Family::Gemma4 => file.size_or("projector.scale_factor", 4, most_merge)?,
        };
        let patch = file.size("patch_size", MAX_PATCH)?;
        let is_bidirectional = family == Family::Gemma;
        let most_side = if is_bidirectional { MAX_BATCH.isqrt() * merge } else { MAX_SIDE };
        let pixels = file.size("image_size", most_side * patch)?;
        let unit = patch * merge;
        let step = if family == Family::Qwen { patch } else { unit };
        if !pixels.is_multiple_of(step) {
            return Err(file.bad_value("image_size", pixels, format!("a multiple of {step}")));
        }

        let least = if family == Family::Qwen { 1 } else { (pixels / unit).pow(2) };
        let most_tokens = match most_tokens {
            Some(allowed) if allowed < least => return Err(LoadError::TooFewTokens { allowed, least }),
            allowed => allowed.unwrap_or(DEFAULT_TOKENS.max(least)),
        };
        let preprocessor = ImagePreprocessor {
            family,
            unit,
            side: pixels / unit,
            tiles: (file.get("preproc_image_size")?.unwrap_or(pixels) / pixels).clamp(1, MAX_TILES),
            least_tokens: file.get::<usize>("image_min_pixels")?.map_or(LEAST_TOKENS, |min| (min / unit / unit).max(1)),
            most_tokens,
            fixed_grid: None,
        };
        Ok(Self {
            preprocessor,
            layers: file.layers(),
            width,
            heads,
            hidden: file.size("feed_forward_length", MAX_COLUMNS)?,
            patch,
            merge,
            side: pixels / patch,
            is_bidirectional,
            text_width: file.size("projection_dim", MAX_COLUMNS)?,
            epsilon: file.positive("attention.layer_norm_epsilon")?,
        })
    }

    pub fn head_width(&self) -> usize {
        self.width / self.heads
    }

    /// The values of a patch's pixels.
    pub fn patch_len(&self) -> usize {
        3 * self.patch * self.patch
    }

    /// The values of all the patches of a token.
    pub fn merged_width(&self) -> usize {
        self.merge * self.merge * self.width
    }

    pub fn most_patches(&self) -> usize {
        self.preprocessor.tile_tokens() * self.merge * self.merge
    }
}

/// The patches of a tile, token by token.
#[derive(Clone, Copy)]
pub struct Patches {
    pub size: Size,
    merge: usize,
}

impl Patches {
    /// `grid` counts tokens.
    pub fn new(grid: Size, sizes: &Sizes) -> Self {
        Self { size: grid.map(|tokens| tokens * sizes.merge), merge: sizes.merge }
    }

    /// The row and the column of a patch.
    pub fn place(self, patch: usize) -> (usize, usize) {
        let Self { size, merge } = self;
        let token = patch / (merge * merge);
        let within = patch % (merge * merge);
        let across = size.width / merge;
        (token / across * merge + within / merge, token % across * merge + within % merge)
    }
}
