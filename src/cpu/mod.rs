//! The pinned thread pool and the kernels.
