//! A forward pass allocates nothing.

use promptd_fixtures::allocator::{CountingAllocator, allocations};

use super::*;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

/// With one thread, every task runs where the count is kept.
fn assert_second_request_allocates_nothing(name: &str, decoder: &mut SingleSequence<NativeDecoder>) {
    let ids = ids(330);
    let cancel = CancelToken::default();
    let mut request = || {
        let before = allocations();
        decoder.rollback(0);
        for tokens in [&ids[..300]].into_iter().chain(ids[300..].chunks(1)) {
            decoder.forward(Batch::Tokens(tokens), LogitsRequest::Last, &cancel).unwrap();
        }
        allocations() - before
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
