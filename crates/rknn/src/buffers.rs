//! The daemon's maps of the buffers that a run reads and writes.
//!
//! A map keeps the device's memory, even after the helper has died. So whatever holds one is dropped before its session.

use promptd_npu_helper::rknn::mapping::{Mmap, MmapMut};

pub struct InputBuffer {
    /// The helper's.
    pub number: usize,
    pub map: MmapMut,
}

pub struct ResultBuffer {
    pub number: usize,
    pub map: Mmap,
}

impl AsMut<[u8]> for InputBuffer {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.map
    }
}

impl AsRef<[u8]> for ResultBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.map
    }
}
