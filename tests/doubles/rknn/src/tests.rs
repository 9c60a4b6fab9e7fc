//! Other tests rely on the double's finding no broken rule, so here each rule is broken on purpose.

use std::sync::Mutex;
use std::thread;

use super::*;
use crate::memory::locked;

/// The double's state is the process's, so the tests run one at a time.
static SERIAL: Mutex<()> = Mutex::new(());

pub static VIOLATIONS: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// The rules that `misuse` breaks.
fn broken(misuse: impl FnOnce()) -> String {
    let _serial = SERIAL.lock();
    locked(&VIOLATIONS).clear();
    misuse();
    locked(&VIOLATIONS).join("; ")
}

impl Info {
    fn new(sizes: [i32; 3], kind: i32, layout: i16) -> Self {
        let b_layout = layout;
        let ac_layout = layout;
        let reserved = [0; 34];
        Self { sizes, kind, b_layout, b_quant: 0, ac_layout, ac_quant: 0, domain: 0, group: 0, reserved }
    }
}

#[derive(Clone, Copy)]
struct Matmul {
    handle: u64,
    attributes: [Attribute; 3],
    buffers: [usize; 3],
}

impl Matmul {
    fn create(info: &Info) -> Result<Self, i32> {
        // SAFETY: an attribute is plain numbers.
        let (mut handle, mut attributes) = (0, unsafe { std::mem::zeroed::<[Attribute; 3]>() });
        match rknn_matmul_create(&mut handle, info, &mut attributes) {
            0 => {
                Ok(Self { handle, attributes, buffers: attributes.map(|at| rknn_create_mem(handle, at.size) as usize) })
            }
            status => Err(status),
        }
    }

    fn int8(domain: i32) -> Self {
        Self::create(&Info { domain, ..Info::new([5, 96, 64], 2, 1) }).unwrap()
    }

    fn buffer(&self, operand: usize) -> *mut Descriptor {
        self.buffers[operand] as _
    }

    #[allow(clippy::mut_from_ref, reason = "the memory is the double's")]
    fn bytes(&self, operand: usize) -> &mut [u8] {
        // SAFETY: a descriptor starts with the address of a buffer of the size that was asked for.
        unsafe { std::slice::from_raw_parts_mut(*self.buffer(operand).cast(), self.attributes[operand].size as usize) }
    }

    fn bind(&self, operand: usize, buffer: *mut Descriptor) -> i32 {
        rknn_matmul_set_io_mem(self.handle, buffer, &self.attributes[operand])
    }

    fn bind_all(self) -> Self {
        for operand in 0..3 {
            assert_eq!(rknn_mem_sync(self.handle, self.buffer(operand), 1), 0);
            assert_eq!(self.bind(operand, self.buffer(operand)), 0);
        }
        self
    }

    fn result(&self) -> Vec<u8> {
        assert_eq!((rknn_matmul_run(self.handle), rknn_mem_sync(self.handle, self.buffer(2), 2)), (0, 0));
        self.bytes(2).to_vec()
    }
}

#[test]
fn native_int8_follows_the_documented_indices_and_needs_its_syncs() {
    let rules = broken(|| {
        let matmul = Matmul::int8(0);
        (0..2).for_each(|operand| matmul.bytes(operand).fill(0));
        // A(3, 40) and B(40, 33), whose product is C(3, 33).
        (matmul.bytes(0)[216], matmul.bytes(1)[4136]) = (7, (-9i8).cast_unsigned());
        assert_eq!(rknn_matmul_run(matmul.bind_all().handle), 0);
        assert!(matmul.bytes(2).iter().all(|&byte| byte == 0xa5), "C is junk until it is synced");
        let mut expected = vec![0; 4 * 5 * 64];
        expected[4 * 173..][..4].copy_from_slice(&(-63i32).to_le_bytes());
        assert_eq!(matmul.result(), expected);
    });
    assert_eq!(rules, "");
}

#[test]
fn the_other_types_compute_and_a_plain_b_is_read_when_it_is_bound() {
    // The type, each pair of bytes in A and B, and each element of C for a K of 1024. Int4 saturates.
    let cases: [(_, [u8; 2], &[u8]); 3] =
        [(1, [0, 0xb8], &256f32.to_le_bytes()), (4, [0, 0xb8], &[0, 0x5c]), (10, [0x99; 2], &i16::MAX.to_le_bytes())];
    let rules = broken(|| {
        for (kind, pair, element) in cases {
            let matmul = Matmul::create(&Info::new([2, 1024, 64], kind, 0)).unwrap();
            (0..2).for_each(|operand| matmul.bytes(operand).as_chunks_mut().0.fill(pair));
            matmul.bind_all().bytes(1).fill(0);
            rknn_mem_sync(matmul.handle, matmul.buffer(1), 1);
            assert_eq!(matmul.result(), element.repeat(2 * 64), "type {kind}");
        }
    });
    assert_eq!(rules, "");
}

#[test]
fn what_a_board_refuses_is_refused() {
    broken(|| {
        let (mut quantised, mut reserved) = (Info::new([1, 32, 32], 2, 1), Info::new([1, 32, 32], 2, 1));
        (quantised.b_quant, reserved.reserved[33]) = (2, 1);
        let sizes = [[1, 48, 32], [1, 32, 16], [1, 8224, 32], [0, 32, 32]].map(|sizes| Info::new(sizes, 2, 1));
        for info in sizes.into_iter().chain([Info::new([1, 32, 32], 5, 1), quantised, reserved]) {
            assert_eq!(Matmul::create(&info).err(), Some(-5));
        }
        assert_eq!(Matmul::create(&Info { domain: 16, ..Info::new([1, 32, 32], 2, 1) }).err(), Some(-4));
        assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(22));

        let matmul = Matmul::int8(0);
        assert_eq!([1, 4, 3, 7].map(|mask| rknn_matmul_set_core_mask(matmul.handle, mask)), [0, 0, -1, -1]);
        assert!(rknn_create_mem(matmul.handle, 3150 << 20).is_null());
        assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(14));
        let view = rknn_create_mem_from_fd(matmul.handle, 0, std::ptr::null_mut(), 96 * 64, 0);
        assert!(!view.is_null() && matmul.bind(1, view) == -4);
    });
}

#[test]
fn each_misuse_is_recorded() {
    type Misuse = fn(Matmul) -> i32;
    let cases: [(&str, Misuse); 10] = [
        ("bound before it was synced", |matmul| {
            matmul.bytes(0)[9] = 1;
            matmul.bind(0, matmul.buffer(0))
        }),
        ("wrote to a C buffer", |matmul| {
            matmul.bytes(2).fill(0);
            matmul.bind(2, matmul.buffer(2))
        }),
        ("across domains", |matmul| matmul.bind(0, Matmul::int8(1).buffer(0))),
        ("undersized", |matmul| matmul.bind(1, matmul.buffer(0))),
        ("not passed back unchanged", |mut matmul| {
            matmul.attributes[0].size += 1;
            matmul.bind(0, matmul.buffer(0))
        }),
        ("used after it was freed", |matmul| [(); 2].map(|()| rknn_destroy_mem(matmul.handle, matmul.buffer(0)))[1]),
        ("through another context", |matmul| rknn_mem_sync(Matmul::int8(0).handle, matmul.buffer(0), 1)),
        ("destroyed before its buffers", |matmul| rknn_matmul_destroy(matmul.handle)),
        ("used after it was destroyed", |matmul| rknn_matmul_destroy(matmul.handle) + rknn_matmul_run(matmul.handle)),
        ("leaked", |_| {
            device::audit();
            0
        }),
    ];
    for (rule, misuse) in cases {
        let rules = broken(|| _ = misuse(Matmul::int8(0)));
        assert!(rules.contains(rule), "{rule}: {rules}");
    }
}

#[test]
fn a_run_with_an_unbound_operand_stalls_and_takes_the_other_cores_with_it() {
    let rules = broken(|| {
        let unbound = Matmul::int8(0);
        let sound = Matmul::int8(0).bind_all();
        let elsewhere = Matmul::int8(1);
        let stalled = thread::spawn(move || rknn_matmul_run(unbound.handle));
        while locked(&VIOLATIONS).is_empty() {
            thread::yield_now();
        }
        rknn_matmul_set_core_mask(unbound.handle, 1);
        rknn_matmul_set_core_mask(elsewhere.handle, 1);
        assert_eq!((rknn_matmul_run(sound.handle), stalled.join().unwrap()), (-1, -1));
        assert_eq!(rknn_matmul_run(sound.handle), 0);
    });
    assert_eq!(
        rules,
        "a run with an unbound operand; two threads are in one context; calls in different domains overlap"
    );
}

#[test]
fn an_input_that_stays_bound_still_needs_its_sync() {
    let rules = broken(|| {
        let matmul = Matmul::int8(0).bind_all();
        matmul.bytes(0).fill(1);
        matmul.result();
    });
    assert_eq!(rules, "an input was changed and not synced before a run");
}
