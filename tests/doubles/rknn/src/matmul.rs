//! Shapes, layouts and arithmetic.

use std::time::Duration;

use crate::{Refusal, script, timing, violation};

/// `rknn_matmul_info`.
#[repr(C)]
pub struct Info {
    pub sizes: [i32; 3],
    pub kind: i32,
    pub b_layout: i16,
    pub b_quant: i16,
    pub ac_layout: i16,
    pub ac_quant: i16,
    pub domain: i32,
    pub group: i16,
    pub reserved: [u8; 34],
}

/// `rknn_matmul_tensor_attr`.
#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub struct Attribute {
    name: [u8; 256],
    rank: u32,
    dims: [u32; 16],
    pub size: u32,
    element: Element,
}

/// `rknn_tensor_type`.
type Element = i32;
const F32: Element = 0;
const F16: Element = 1;
const I8: Element = 2;
const I16: Element = 4;
const I32: Element = 6;
const I4: Element = 10;

fn bits(element: Element) -> usize {
    match element {
        I4 => 4,
        I8 => 8,
        F16 | I16 => 16,
        _ => 32,
    }
}

const NORMAL: i16 = 0;
const NATIVE: i16 = 1;
const TRANSPOSED: i16 = 2;

#[derive(Clone, Copy)]
pub struct Shape {
    m: usize,
    pub k: usize,
    n: usize,
    input: Element,
    output: Element,
    b_layout: i16,
    native: bool,
}

impl Shape {
    pub fn new(info: &Info) -> Result<Self, Refusal> {
        let reject = |why: &str| {
            violation(format_args!("a context with {why}"));
            Err((-5, 0))
        };
        let (input, output) = match info.kind {
            1 => (F16, F32),
            2 => (I8, I32),
            4 => (F16, F16),
            10 => (I4, I16),
            _ => return reject("a type that the RK3588 lacks"),
        };
        if input == F16 && script::has("no_f16") {
            return Err((-5, 0));
        }
        let [m, k, n] = info.sizes.map(|size| usize::try_from(size).unwrap_or(0));
        let shape = Self { m, k, n, input, output, b_layout: info.b_layout, native: info.ac_layout == NATIVE };
        if m * k * n == 0 || k % 32 != 0 || n % shape.tile() != 0 || k > 8192 {
            return reject("a size that is misaligned or too large");
        }
        if (info.b_quant, info.ac_quant, info.group) != (0, 0, 0) || info.reserved != [0; 34] {
            return reject("quantisation types or reserved bytes set");
        }
        if !(NORMAL..=TRANSPOSED).contains(&info.b_layout) || !(NORMAL..=NATIVE).contains(&info.ac_layout) {
            return reject("an unknown layout");
        }
        Ok(shape)
    }

    /// Whether B is converted when it is bound, so that later writes are never seen.
    pub fn converts_b(&self) -> bool {
        self.b_layout != NATIVE
    }

    fn tile(&self) -> usize {
        256 / bits(self.input)
    }

    pub fn attributes(&self) -> [Attribute; 3] {
        let Self { m, k, n, .. } = *self;
        let scale = if script::has("odd_layout") { 2 } else { 1 };
        let g = 128 / bits(self.input) * scale;
        let t = self.tile();
        let c = 128 / bits(self.output);
        let (a_dims, c_dims) =
            if self.native { (vec![k / g, m, g], vec![n / c, m, c]) } else { (vec![m, k], vec![m, n]) };
        let b_dims = match self.b_layout {
            NATIVE => vec![n / t, k / 32, t, 32],
            NORMAL => vec![k, n],
            _ => vec![n, k],
        };
        [(b'A', a_dims, self.input), (b'B', b_dims, self.input), (b'C', c_dims, self.output)].map(
            |(name, dims, element)| Attribute {
                name: std::array::from_fn(|index| if index == 0 { name } else { 0 }),
                rank: dims.len() as u32,
                dims: std::array::from_fn(|index| dims.get(index).map_or(0, |&size| size as u32)),
                size: (dims.iter().product::<usize>() * bits(element) / 8) as u32,
                element,
            },
        )
    }

    pub fn is_f16(&self) -> bool {
        self.input == F16
    }

    pub fn board_time(&self) -> Duration {
        let sizes = self.attributes().map(|attribute| attribute.size as usize);
        timing::of_run(self.m * self.k * self.n, self.is_f16(), sizes)
    }

    /// C, in its layout.
    pub fn multiply(&self, a: &[u8], b: &[u8]) -> Vec<u8> {
        match (self.input, self.output) {
            (I8, _) => self.matmul(a, b, |bytes, at| i16::from(bytes[at] as i8), |x, y| dot(x, y).to_le_bytes()),
            (I4, _) => self.matmul(
                a,
                b,
                |bytes, at| i16::from(((bytes[at / 2] >> (at % 2 * 4) << 4) as i8) >> 4),
                |x, y| (dot(x, y).clamp(i16::MIN.into(), i16::MAX.into()) as i16).to_le_bytes(),
            ),
            (_, F32) => self.matmul(a, b, read_half, |x, y| float_dot(x, y).to_le_bytes()),
            _ => self.matmul(a, b, read_half, |x, y| to_half(float_dot(x, y)).to_le_bytes()),
        }
    }

    fn matmul<T, const BYTES: usize>(
        &self,
        a: &[u8],
        b: &[u8],
        read: impl Fn(&[u8], usize) -> T,
        combine: impl Fn(&[T], &[T]) -> [u8; BYTES],
    ) -> Vec<u8> {
        let Self { m, k, n, .. } = *self;
        let g = 128 / bits(self.input);
        let t = self.tile();
        let c = 16 / BYTES;
        let a_index = |row: usize, i: usize| if self.native { (i / g * m + row) * g + i % g } else { row * k + i };
        let c_index = |row: usize, column: usize| {
            if self.native { (column / c * m + row) * c + column % c } else { row * n + column }
        };
        let b_index = |column: usize, i: usize| match self.b_layout {
            NATIVE => ((column / t * (k / 32) + i / 32) * t + column % t) * 32 + i % 32,
            NORMAL => i * n + column,
            _ => column * k + i,
        };
        // Each line of K values, taken in runs that the layout keeps together.
        let lines = |bytes, count, run, index: &dyn Fn(usize, usize) -> usize| {
            let mut values = Vec::with_capacity(count * k);
            for start in (0..count).flat_map(|line| (0..k).step_by(run).map(move |i| index(line, i))) {
                values.extend((start..start + run).map(|at| read(bytes, at)));
            }
            values
        };
        let a = lines(a, m, g, &a_index);
        let b = lines(b, n, if self.b_layout == NORMAL { 1 } else { 32 }, &b_index);

        let mut out = vec![[0; BYTES]; m * n];
        for (column, b_column) in b.chunks(k).enumerate() {
            for (row, a_row) in a.chunks(k).enumerate() {
                out[c_index(row, column)] = combine(a_row, b_column);
            }
        }
        out.into_flattened()
    }
}

fn dot(x: &[i16], y: &[i16]) -> i32 {
    x.iter().zip(y).map(|(&x, &y)| i32::from(x) * i32::from(y)).sum()
}

/// In eight running sums, which the compiler vectorises.
fn float_dot(x: &[f32], y: &[f32]) -> f32 {
    let mut sums = [0.0; 8];
    for (x, y) in x.as_chunks::<8>().0.iter().zip(y.as_chunks::<8>().0) {
        sums = std::array::from_fn(|lane| sums[lane] + x[lane] * y[lane]);
    }
    sums.iter().sum()
}

/// Moves a float's exponent between the biases of f16 and f32.
const REBIAS: f32 = f32::from_bits((127 + 112) << 23);

fn read_half(bytes: &[u8], at: usize) -> f32 {
    let half = u32::from(u16::from_le_bytes([bytes[2 * at], bytes[2 * at + 1]]));
    let size = if half & 0x7c00 == 0x7c00 { f32::INFINITY } else { f32::from_bits((half & 0x7fff) << 13) * REBIAS };
    if half & 0x8000 == 0 { size } else { -size }
}

fn to_half(value: f32) -> u16 {
    let size = (((value.abs() / REBIAS).to_bits() + 0x1000) >> 13).min(0x7c00);
    (size | (value.to_bits() >> 16 & 0x8000)) as u16
}
