//! A real decoder layer, as Llama and Qwen3-VL have it: GQA, RoPE or interleaved M-RoPE, and SwiGLU.
//!
//! For speed it skips a chunk's padding and the rows that are masked, which the tiny layers do not.

use crate::graph::{Data, Graph, Group};
use crate::math::{Rows, add_rows, dot, gemm, mix, narrow, rms_norm, rotate_halves, times, widen, words};

pub fn run(graph: &Graph, group: &Group, inputs: &Data<'_>) -> Data<'static> {
    let [hidden, kv, head, heads, ffn] = ["hidden", "kv", "head", "heads", "ffn"].map(|key| graph.number(key));
    let &Group { width, history, .. } = group;
    let (queries, head_norm) = (heads * head, graph.number("head_norms") * head);
    let mut rest = &graph.weights[..];
    let mut take = |size| rest.split_off(..size).expect("weights");
    let [norm, query, key, value, out] = [1, queries, kv, kv, queries].map(|rows| take(rows * hidden));
    let [ffn_norm, gate, up, down] = [1, ffn, ffn, ffn].map(|rows| take(rows * hidden));
    let [query_norm, key_norm] = [head_norm; 2].map(take);
    let normed = |row: &[f32], weights: &[f32]| times(&rms_norm(row, graph.float("epsilon")), weights);

    let mask = widen(&inputs["mask"]);
    let masks = Vec::from_iter(mask.chunks(history + width).take_while(|row| row.contains(&0.0)));
    let mut rows: Rows = widen(&inputs["input"]).chunks(hidden).take(masks.len()).map(Vec::from).collect();
    let inner = Vec::from_iter(rows.iter().map(|row| normed(row, norm)));
    let positions = words(&inputs["indices"]);
    let (sections, theta) = (graph.list("sections"), graph.float("theta"));
    let placed = |weights, head_norm: &[f32]| {
        let mut vectors = gemm(weights, &inner);
        for (slot, vector) in vectors.iter_mut().enumerate() {
            for values in vector.chunks_mut(head) {
                if !head_norm.is_empty() {
                    values.copy_from_slice(&normed(values, head_norm));
                }
                rotate_halves(values, |pair| {
                    let is_spatial = sections.get(pair % 3).is_some_and(|&pairs| pair < 3 * pairs);
                    let axis = if is_spatial { pair % 3 } else { 0 };
                    positions[(axis * width + slot) % positions.len()] as f32
                        * theta.powf(-2.0 * pair as f32 / head as f32)
                });
            }
        }
        vectors
    };
    let padded = |rows: Rows, columns: usize| {
        let mut values = rows.concat();
        values.resize(width * columns, 0.0);
        narrow(&values)
    };
    let (new_keys, new_values) = (padded(placed(key, key_norm), kv), padded(gemm(value, &inner), kv));
    let [keys, values] = [("K_cache", &new_keys), ("V_cache", &new_values)]
        .map(|(name, new)| widen(&[&inputs[name][..history * kv * 2], new].concat()));

    let attend = |(query, mask): (&Vec<f32>, &&[f32])| {
        let of_head = |(number, query): (usize, &[f32])| {
            let start = number * kv / queries * head;
            let visible = (0..mask.len()).filter(|&column| mask[column] == 0.0).map(|column| column * kv + start);
            mix(visible.map(|at| (dot(query, &keys[at..][..head]) / (head as f32).sqrt(), &values[at..][..head])))
        };
        query.chunks(head).enumerate().flat_map(of_head).collect()
    };
    let mixed: Rows = placed(query, query_norm).iter().zip(&masks).map(attend).collect();
    add_rows(&mut rows, &gemm(out, &mixed));

    let inner = Vec::from_iter(rows.iter().map(|row| normed(row, ffn_norm)));
    let swiglu = |(gate, up): (Vec<f32>, Vec<f32>)| {
        gate.into_iter().zip(up).map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up).collect()
    };
    let activated: Rows = gemm(gate, &inner).into_iter().zip(gemm(up, &inner)).map(swiglu).collect();
    add_rows(&mut rows, &gemm(down, &activated));
    Data::from([("output", padded(rows, hidden)), ("K_cache_out", new_keys), ("V_cache_out", new_values)])
}
