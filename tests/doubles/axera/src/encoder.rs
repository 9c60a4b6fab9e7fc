//! Qwen3-VL's vision encoder, for one size of image. It takes bytes in the vendor's order, and gives f32.

use crate::graph::{Data, Graph};
use crate::math::{Rows, add, add_rows, dot, float_bytes, gemm, mix, rms_norm, rotate_halves, times};

/// The patches along a token's side, and the frames of a patch.
pub const MERGE: usize = 2;
pub const FRAMES: usize = 2;

pub const OUTPUTS: [&str; 4] = ["embeddings", "deepstack_a", "deepstack_b", "deepstack_c"];

/// Hands out the weights in the order of their use.
struct Weights<'a>(&'a [f32]);

impl<'a> Weights<'a> {
    fn take(&mut self, count: usize) -> &'a [f32] {
        self.0.split_off(..count).expect("weights")
    }

    fn dense(&mut self, rows: &[Vec<f32>], outputs: usize) -> Rows {
        let mut results = gemm(self.take(outputs * rows[0].len()), rows);
        let bias = self.take(outputs);
        results.iter_mut().for_each(|row| add(row, bias));
        results
    }

    fn layer_norm(&mut self, rows: &[Vec<f32>]) -> Rows {
        let [scale, bias] = [(); 2].map(|()| self.take(rows[0].len()));
        let normed = |row: &Vec<f32>| {
            let mean = row.iter().sum::<f32>() / row.len() as f32;
            let mut normed = times(&rms_norm(&Vec::from_iter(row.iter().map(|value| value - mean)), 1e-6), scale);
            add(&mut normed, bias);
            normed
        };
        rows.iter().map(normed).collect()
    }

    fn feed_forward(&mut self, rows: &[Vec<f32>], inner: usize, outputs: usize) -> Rows {
        let mut activated = self.dense(rows, inner);
        for x in activated.iter_mut().flatten() {
            *x *= 0.5 + 0.5 * (0.797_884_6 * (*x + 0.044_715 * x.powi(3))).tanh();
        }
        self.dense(&activated, outputs)
    }
}

pub fn run(graph: &Graph, inputs: &Data<'_>) -> Data<'static> {
    let [width, heads, ffn, hidden] = ["width", "heads", "ffn", "hidden"].map(|key| graph.number(key));
    let [patch, side, columns, rows] = ["patch", "side", "columns", "rows"].map(|key| graph.number(key));
    let mut weights = Weights(&graph.weights);
    // Each patch's row and column.
    let place = |index: usize| {
        let (token, part) = (index / (MERGE * MERGE), index % (MERGE * MERGE));
        [token / columns * MERGE + part / MERGE, token % columns * MERGE + part % MERGE]
    };

    let [mean, deviation] = [(); 2].map(|()| weights.take(3));
    let mut patches = vec![weights.take(width).to_vec(); rows * columns * MERGE * MERGE];
    for frame in 0..FRAMES {
        let planes = |pixels: &[u8]| {
            let level = |(colour, at): (usize, usize)| {
                (f32::from(pixels[(frame * patch * patch + at) * 3 + colour]) / 255.0 - mean[colour])
                    / deviation[colour]
            };
            (0..3).flat_map(|colour| (0..patch * patch).map(move |at| (colour, at))).map(level).collect()
        };
        let pixels: Rows = inputs["pixels"].chunks(FRAMES * patch * patch * 3).map(planes).collect();
        add_rows(&mut patches, &gemm(weights.take(width * 3 * patch * patch), &pixels));
    }
    let table = weights.take(side * side * width);
    for (index, values) in patches.iter_mut().enumerate() {
        let scaled = |at: usize, tokens: usize| (at * (side - 1)) as f32 / (tokens * MERGE - 1) as f32;
        let (y, x) = (scaled(place(index)[0], rows), scaled(place(index)[1], columns));
        for (cell, learned) in table.chunks(width).enumerate() {
            let nearness = |a: f32, b: usize| (1.0 - (a - b as f32).abs()).max(0.0);
            let share = nearness(y, cell / side) * nearness(x, cell % side);
            values.iter_mut().zip(learned).for_each(|(value, learned)| *value += share * learned);
        }
    }

    let merged = |patches: &[Vec<f32>]| Vec::from_iter(patches.chunks(MERGE * MERGE).map(<[_]>::concat));
    let (head, merged_width) = (width / heads, MERGE * MERGE * width);
    let mut outputs = Data::new();
    for layer in 0..graph.number("layers") {
        let normed = weights.layer_norm(&patches);
        let mut projected = weights.dense(&normed, 3 * width);
        for (index, values) in projected.iter_mut().enumerate() {
            let angle = |pair: usize| {
                let quarter = head / 4;
                place(index)[pair / quarter] as f32 * 10_000f32.powf(-((pair % quarter) as f32) / quarter as f32)
            };
            values[..2 * width].chunks_mut(head).for_each(|values| rotate_halves(values, angle));
        }
        let attend = |own: &Vec<f32>| {
            let of_head = |start: usize| {
                let score = |other: &[f32]| dot(&own[start..][..head], &other[width + start..][..head]);
                mix(projected.iter().map(|it| (score(it) / (head as f32).sqrt(), &it[2 * width + start..][..head])))
            };
            (0..width).step_by(head).flat_map(of_head).collect()
        };
        add_rows(&mut patches, &weights.dense(&Vec::from_iter(projected.iter().map(attend)), width));
        let normed = weights.layer_norm(&patches);
        add_rows(&mut patches, &weights.feed_forward(&normed, ffn, width));
        if layer < graph.number("deepstack") {
            let normed = weights.layer_norm(&merged(&patches));
            outputs
                .insert(OUTPUTS[1 + layer], float_bytes(&weights.feed_forward(&normed, merged_width, hidden).concat()));
        }
    }
    let normed = merged(&weights.layer_norm(&patches));
    outputs.insert(OUTPUTS[0], float_bytes(&weights.feed_forward(&normed, merged_width, hidden).concat()));
    outputs
}
