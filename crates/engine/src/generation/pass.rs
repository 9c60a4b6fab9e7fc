//! What one sequence asks of one forward pass.

use promptd_model::{Batch, LogitsRequest, Tile};

pub enum Pass {
    /// The prompt up to the end of an image.
    Image { tokens: Vec<u32>, tiles: Vec<Tile> },
    /// The tokens that the state lacks, followed by a draft of `drafted`. `among` are the only logits needed, if few.
    Decode { tokens: Vec<u32>, drafted: usize, among: Option<Vec<u32>> },
    /// Tokens that will be taken back.
    Lookahead { tokens: Vec<u32> },
}

impl Pass {
    pub fn tokens(&self) -> &[u32] {
        let (Self::Image { tokens, .. } | Self::Decode { tokens, .. } | Self::Lookahead { tokens }) = self;
        tokens
    }

    pub fn batch(&self) -> Batch<'_> {
        match self {
            Self::Image { tokens, tiles } => Batch::Mixed(tokens, tiles),
            _ => Batch::Tokens(self.tokens()),
        }
    }

    pub fn logits(&self) -> LogitsRequest<'_> {
        match self {
            Self::Image { .. } => LogitsRequest::None,
            Self::Decode { drafted: 1.., .. } => LogitsRequest::All,
            Self::Decode { among: Some(ids), .. } => LogitsRequest::Among(ids),
            Self::Decode { .. } | Self::Lookahead { .. } => LogitsRequest::Last,
        }
    }
}
