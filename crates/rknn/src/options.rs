//! What a user can choose about the NPU.

use std::path::PathBuf;

use crate::Choices;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    /// A path, or a bare name for the system's loader to look for.
    pub library: PathBuf,
    /// `None` takes all that the board's profile has.
    pub cores: Option<Vec<u8>>,
    pub offload: OffloadMode,
    /// How many IOMMU domains may be used, from domain 0 on. Switching between them while another program uses the NPU
    /// can wedge the driver, so the default is one.
    pub iommu_domains: u8,
    pub ways: Choices,
}

/// Which batches go to the NPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffloadMode {
    /// Those that it was faster at when the model was loaded.
    Auto,
    /// Those of more than one token.
    Prefill,
    Always,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            library: "librknnrt.so".into(),
            cores: None,
            offload: OffloadMode::Auto,
            iommu_domains: 1,
            ways: Choices::default(),
        }
    }
}
