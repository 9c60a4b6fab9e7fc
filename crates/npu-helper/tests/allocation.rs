//! The channel is on the path of a forward pass, which allocates nothing.

use std::os::unix::net::UnixStream;

use promptd_fixtures::allocator::{CountingAllocator, allocations};
use promptd_npu_helper::wire::Channel;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

/// How many of a helper's replies one read brings is up to the scheduler.
#[test]
fn replies_that_pile_up_allocate_nothing() {
    let (ours, theirs) = UnixStream::pair().unwrap();
    let [mut daemon, mut helper] = [ours, theirs].map(Channel::new);
    for waiting in [1, 2, 50] {
        let reply = [[u32::MAX; 10]; 3];
        (0..waiting).for_each(|_| helper.send(&reply, &[], None).unwrap());
        let before = allocations();
        (0..waiting).for_each(|_| assert_eq!(daemon.receive::<[[u32; 10]; 3]>(None).unwrap().0, reply));
        assert_eq!(allocations(), before, "{waiting} replies");
    }
}
