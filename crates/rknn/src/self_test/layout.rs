//! Operands for known answers. The native layouts are spelt out with plain index arithmetic, apart from the vector
//! kernels that serve requests.

/// The rows of an A or the columns of a B, one after another.
pub struct Lines {
    values: Vec<i8>,
    k: usize,
}

impl Lines {
    /// The first line is all `first`. At full scale, that overflows a sum that is narrower than promised.
    pub fn random(rng: &mut fastrand::Rng, count: usize, k: usize, first: i8) -> Self {
        Self { values: (0..count * k).map(|at| if at < k { first } else { rng.i8(-127..=127) }).collect(), k }
    }

    pub fn line(&self, index: usize) -> &[i8] {
        &self.values[index * self.k..][..self.k]
    }

    pub fn write_as_a(&self, out: &mut [u8]) {
        let rows = self.values.len() / self.k;
        self.write(out, |row, i| (i / 16 * rows + row) * 16 + i % 16);
    }

    pub fn write_as_b(&self, out: &mut [u8]) {
        self.write(out, |column, i| ((column / 32 * (self.k / 32) + i / 32) * 32 + column % 32) * 32 + i % 32);
    }

    fn write(&self, out: &mut [u8], index: impl Fn(usize, usize) -> usize) {
        for (line, values) in self.values.chunks(self.k).enumerate() {
            for (i, value) in values.iter().enumerate() {
                out[index(line, i)] = value.cast_unsigned();
            }
        }
    }
}

/// One element of the C of `rows` rows that starts `bytes`.
pub fn read_c(bytes: &[u8], rows: usize, row: usize, column: usize) -> i32 {
    i32::from_ne_bytes(bytes.as_chunks().0[(column / 4 * rows + row) * 4 + column % 4])
}
