//! Lets the tasks of one job write to different parts of one buffer.
#![allow(unsafe_code, reason = "splits a mutable slice among threads")]

use std::marker::PhantomData;

use super::Lease;

/// A buffer of rows in which each task owns some columns, which `split_at_mut` cannot express.
pub struct Columns<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: the only access is through `part`, whose callers keep threads apart.
unsafe impl<T: Send> Sync for Columns<'_, T> {}

impl<'a, T> Columns<'a, T> {
    pub fn new(data: &'a mut [T]) -> Self {
        Self { start: data.as_mut_ptr(), len: data.len(), borrow: PhantomData }
    }

    /// # Safety
    /// No two parts that are in use at the same time may overlap.
    #[allow(clippy::mut_from_ref, reason = "the safety contract stands in for the exclusive borrow")]
    #[inline(always)]
    pub unsafe fn part(&self, at: usize, len: usize) -> &mut [T] {
        assert!(at <= self.len && len <= self.len - at);
        // SAFETY: the range is inside the borrowed slice, and the caller promises that it is not shared.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(at), len) }
    }
}

pub fn for_each_chunk<T: Send>(
    lease: &Lease<'_>,
    data: &mut [T],
    len: usize,
    task: impl Fn(usize, &mut [T], &mut [f32]) + Sync,
) {
    let data = Columns::new(data);
    let data = &data;
    lease.run(data.len.div_ceil(len), |index, scratch| {
        // SAFETY: each index runs once, and the chunks do not overlap.
        task(index, unsafe { data.part(index * len, len.min(data.len - index * len)) }, scratch);
    });
}
