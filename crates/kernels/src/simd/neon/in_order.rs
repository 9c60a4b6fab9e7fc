//! The inner loop of prefill for the Cortex-A55, which runs instructions in order and loads only 8 bytes a cycle.
//!
//! It loads nothing twice, asks for each vector several instructions before its use, and goes round all the sums between
//! two steps of one. The compiler knows nothing of the latency of assembly, so each step is volatile, which keeps them
//! in the order in which they are written.

use std::arch::aarch64::*;
use std::arch::asm;

use super::Neon;
use crate::simd::{Code, Group, PanelGroup, Simd, Sums, TILE_TOKENS, Zero, unrolled};

pub fn is_cortex_a55(cpu: usize) -> bool {
    let midr = std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/regs/identification/midr_el1"));
    midr.is_ok_and(|midr| names_cortex_a55(&midr))
}

/// By the fields for the implementer and the part.
fn names_cortex_a55(midr: &str) -> bool {
    u64::from_str_radix(midr.trim().trim_start_matches("0x"), 16).is_ok_and(|midr| midr & 0xff00_fff0 == 0x4100_d050)
}

/// Runs one instruction on registers, in its place.
macro_rules! step {
    ($template:literal, $($operands:tt)*) => {
        // SAFETY: touches only the named registers.
        unsafe { asm!($template, $($operands)*, options(nomem, nostack, preserves_flags)) }
    };
}

/// [`Simd::tile`], with the same rounding.
///
/// # Safety
/// The CPU must have the dot-product instructions.
#[inline(always)]
pub unsafe fn tile<const DOT: bool, const V: usize, const Q: usize>(
    s: Neon<DOT>,
    panel: &[PanelGroup<Neon<DOT>, V, Q>],
    tokens: &[[Group<Q>; TILE_TOKENS]],
    code: Code,
    sums: &mut Sums<Neon<DOT>, V>,
) {
    let mut running = *sums;
    for (group, tokens) in panel.iter().zip(tokens) {
        let mut next = group.quads[0];
        let mut inputs = [s.splat_int(0); TILE_TOKENS];
        let mut dots = [[s.splat_int(0); V]; TILE_TOKENS];
        for t in 0..TILE_TOKENS {
            inputs[t] = load_quads(&tokens[t].quads);
            for v in 0..V {
                step!("movi {:v}.4s, #0", out(vreg) dots[t][v]);
            }
        }
        let mut scales = [s.splat(0.0); V];
        unrolled!(q in [0, 1, 2, 3, 4, 5, 6, 7] {
            if q < Q {
                let weights = next;
                for t in 0..TILE_TOKENS {
                    for v in 0..V {
                        match q % 4 {
                            0 => step!("sdot {:v}.4s, {:v}.16b, {:v}.4b[0]", inout(vreg) dots[t][v], in(vreg) weights[v], in(vreg) inputs[t]),
                            1 => step!("sdot {:v}.4s, {:v}.16b, {:v}.4b[1]", inout(vreg) dots[t][v], in(vreg) weights[v], in(vreg) inputs[t]),
                            2 => step!("sdot {:v}.4s, {:v}.16b, {:v}.4b[2]", inout(vreg) dots[t][v], in(vreg) weights[v], in(vreg) inputs[t]),
                            _ => step!("sdot {:v}.4s, {:v}.16b, {:v}.4b[3]", inout(vreg) dots[t][v], in(vreg) weights[v], in(vreg) inputs[t]),
                        }
                    }
                    match group.quads.get(q + 1) {
                        Some(quads) if t < V => next[t] = load(&quads[t]),
                        None if t < V => scales[t] = load(&group.scale[t]),
                        _ => {}
                    }
                    if q % 4 == 3 && q + 1 < Q {
                        inputs[t] = load_quads(&tokens[t].quads[q + 1..]);
                    }
                }
            }
        });

        let mut products = [scales; TILE_TOKENS];
        let mut factors = [0.0; TILE_TOKENS];
        let mut input_sums = [0.0; TILE_TOKENS];
        for t in 0..TILE_TOKENS {
            for v in 0..V {
                step!("scvtf {:v}.4s, {:v}.4s", lateout(vreg) products[t][v], in(vreg) dots[t][v]);
            }
            factors[t] = load(&tokens[t].scale);
        }
        let mut mins = scales;
        for t in 0..TILE_TOKENS {
            for v in 0..V {
                step!("fmul {0:v}.4s, {0:v}.4s, {1:v}.4s", inout(vreg) products[t][v], in(vreg) scales[v]);
            }
            if code.zero == Zero::Min {
                input_sums[t] = tokens[t].sum();
                if t < V {
                    mins[t] = load(&group.min[t]);
                }
            }
        }
        if code.zero == Zero::Min {
            add_scaled(&mut products, &[mins; TILE_TOKENS], input_sums);
        }
        add_scaled(&mut running, &products, factors);
    }
    *sums = running;
}

#[inline(always)]
fn add_scaled<const V: usize>(
    sums: &mut [[float32x4_t; V]; TILE_TOKENS],
    terms: &[[float32x4_t; V]; TILE_TOKENS],
    factors: [f32; TILE_TOKENS],
) {
    for t in 0..TILE_TOKENS {
        for v in 0..V {
            step!("fmla {:v}.4s, {:v}.4s, {:v}.s[0]", inout(vreg) sums[t][v], in(vreg) terms[t][v], in(vreg) factors[t]);
        }
    }
}

/// A load that stays in its place.
#[inline(always)]
fn load<T: Copy>(value: &T) -> T {
    // SAFETY: a reference is valid to read.
    unsafe { std::ptr::read_volatile(value) }
}

/// The first four.
#[inline(always)]
fn load_quads(quads: &[i32]) -> int32x4_t {
    #[derive(Clone, Copy)]
    #[repr(C, packed(4))]
    struct Quads(int32x4_t);
    // SAFETY: the slice has those 16 bytes, with that alignment.
    unsafe { std::ptr::read_volatile(quads[..4].as_ptr().cast::<Quads>()) }.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cortex_a55_of_any_revision_is_told_from_other_cores() {
        let cases = [("0x00000000412fd050\n", true), ("0x00000000411fd051\n", true), ("0x00000000414fd0b0\n", false)];
        cases.into_iter().for_each(|(midr, expected)| assert_eq!(names_cortex_a55(midr), expected, "{midr}"));
    }
}
