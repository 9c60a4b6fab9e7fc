//! A forward pass allocates nothing.
#![allow(unsafe_code, reason = "an allocator that counts")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::os::unix::net::UnixStream;

use super::*;
use crate::linear::Target;
use crate::npu::helper::wire::Channel;
use crate::support::double::Double;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// With one thread, every task runs where the count is kept.
fn assert_second_request_allocates_nothing(name: &str, decoder: &mut NativeDecoder) {
    let (ids, control) = (ids(330), Control::default());
    let mut request = || {
        let before = ALLOCATIONS.get();
        decoder.rollback(0);
        for tokens in [&ids[..300]].into_iter().chain(ids[300..].chunks(1)) {
            decoder.feed(Batch::Tokens(tokens), Wanted::Last, &control).unwrap();
        }
        ALLOCATIONS.get() - before
    };
    assert!(request() > 0, "the first request gets the cache's pages");
    assert_eq!(request(), 0, "{name}");
}

#[test]
fn a_second_request_allocates_nothing() {
    for (name, model) in Seeded::all() {
        assert_second_request_allocates_nothing(name, &mut start(&model, 400, 1));
    }
}

#[test]
fn a_second_request_on_the_npu_allocates_nothing() {
    let (double, mut decoder) = (Double::new("rknn", ""), start(&Seeded::llama(), 400, 1));
    decoder.offload("test", Target::for_double(&double)).settled();
    assert_second_request_allocates_nothing("llama", &mut decoder);
    assert_eq!(decoder.take_usage().npu.as_deref(), Some("rknpu"));
}

/// How many of a helper's replies one read brings is up to the scheduler.
#[test]
fn replies_that_pile_up_allocate_nothing() {
    let (ours, theirs) = UnixStream::pair().unwrap();
    let [mut daemon, mut helper] = [ours, theirs].map(Channel::new);
    for waiting in [1, 2, 50] {
        let reply = [[u32::MAX; 10]; 3];
        (0..waiting).for_each(|_| helper.send(&reply, &[], None).unwrap());
        let before = ALLOCATIONS.get();
        (0..waiting).for_each(|_| assert_eq!(daemon.receive::<[[u32; 10]; 3]>(None).unwrap().0, reply));
        assert_eq!(ALLOCATIONS.get(), before, "{waiting} replies");
    }
}
