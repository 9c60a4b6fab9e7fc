//! The doubles' stand-in for a compiled graph: a line of `KEY=VALUE` words, then the weights in f32.
//!
//! Like a real one it knows nothing but its tensors. It learns where a token stands only from `indices` and `mask`, it
//! reads every row of a cache whether masked or not, and it never updates a cache itself.

use std::collections::HashMap;

use crate::math::{add, float_bytes, floats, gemv, mix, narrow, times, widen, words};
use crate::{encoder, math, transformer};

#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Bf16,
    F16,
    F32,
    U32,
    U8,
}

pub struct Tensor {
    pub name: String,
    pub dims: Vec<usize>,
    pub kind: Type,
}

impl Tensor {
    pub fn bytes(&self) -> usize {
        let value = match self.kind {
            Type::U8 => 1,
            Type::Bf16 | Type::F16 => 2,
            Type::F32 | Type::U32 => 4,
        };
        self.dims.iter().product::<usize>() * value
    }

    /// Without the group's number that some builds add.
    pub fn role(&self) -> &str {
        self.name.trim_end_matches(|c: char| c.is_ascii_digit()).trim_end_matches('_')
    }
}

pub struct Group {
    /// The tokens that it takes, and the rows of cache before them.
    pub width: usize,
    pub history: usize,
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
}

pub struct Graph {
    pub groups: Vec<Group>,
    words: HashMap<String, String>,
    pub(crate) weights: Vec<f32>,
}

/// Tensors by their roles.
pub type Data<'a> = HashMap<&'a str, Vec<u8>>;

impl Graph {
    pub fn parse(file: &[u8]) -> Option<Self> {
        let (header, weights) = file.split_at(file.iter().position(|&byte| byte == b'\n')? + 1);
        let words = str::from_utf8(header).ok()?.strip_prefix("double ")?.split_whitespace();
        let words = words.filter_map(|word| word.split_once('=')).map(|(key, value)| (key.into(), value.into()));
        let mut graph = Self { groups: Vec::new(), words: words.collect(), weights: floats(weights) };

        // Group 0 decodes, and need not be the largest that does.
        let decode = graph.list("capacities").into_iter().map(|capacity| (1, capacity));
        let prefill = graph.list("histories").into_iter().map(|history| (graph.number("chunk"), history));
        let shapes: Vec<_> = if graph.is_layer() { decode.chain(prefill).collect() } else { vec![(1, 0)] };
        graph.groups = shapes
            .into_iter()
            .enumerate()
            .map(|(number, (width, history))| graph.group(number, width, history))
            .collect();
        Some(graph)
    }

    /// The kinds are the tiny layers `attention`, `borrower` and `linear`, and `transformer`, `head` and `encoder`.
    pub fn is(&self, kind: &str) -> bool {
        self.words["kind"] == kind
    }

    pub fn is_layer(&self) -> bool {
        !self.is("head") && !self.is("encoder")
    }

    pub(crate) fn float(&self, key: &str) -> f32 {
        self.words[key].parse().expect("a number")
    }

    pub(crate) fn list(&self, key: &str) -> Vec<usize> {
        self.words.get(key).map_or("", |list| list).split(',').filter_map(|number| number.parse().ok()).collect()
    }

    pub(crate) fn number(&self, key: &str) -> usize {
        self.list(key).pop().unwrap_or(0)
    }

    fn group(&self, number: usize, width: usize, history: usize) -> Group {
        let suffix = if self.number("suffixes") > 0 && number > 0 { format!("_{number}") } else { String::new() };
        let tensor =
            |name: &str, dims: &[usize], kind| Tensor { name: format!("{name}{suffix}"), dims: dims.into(), kind };
        let [hidden, kv, per_layer] = ["hidden", "kv", "per_layer"].map(|key| self.number(key));
        if self.is("encoder") {
            let (tokens, patch) = (self.number("rows") * self.number("columns"), self.number("patch"));
            let patches = [1, tokens * encoder::MERGE * encoder::MERGE, encoder::FRAMES * patch * patch, 3];
            let names = &encoder::OUTPUTS[..=self.number("deepstack")];
            let outputs = names.iter().map(|name| tensor(name, &[tokens, hidden], Type::F32)).collect();
            return Group { width, history, inputs: vec![tensor("pixels", &patches, Type::U8)], outputs };
        }
        let state = [Type::Bf16, Type::F16, Type::F32][self.number("hidden_type")];
        let mut inputs = vec![tensor("input", &[1, width, hidden], state)];
        let mut outputs = vec![tensor("output", &[1, width, hidden], state)];
        if self.is("head") {
            outputs[0] = match self.number("top_k") {
                0 => tensor("output", &[1, 1, self.number("vocabulary")], state),
                k => tensor("indices", &[1, k], Type::U32),
            };
            if self.number("gives_norm") > 0 {
                outputs.insert(0, tensor("output_norm", &[1, 1, hidden], state));
            }
            return Group { width, history, inputs, outputs };
        }

        inputs.push(tensor("indices", &[if width > 1 { self.number("axes").max(1) } else { 1 }, width], Type::U32));
        if self.is("linear") {
            inputs.push(tensor("mask", &[1, width], Type::Bf16));
            for (name, size) in [("K_cache", hidden), ("V_cache", kv)] {
                inputs.push(tensor(name, &[1, size], Type::F32));
                outputs.push(tensor(&format!("{name}_out"), &[1, size], Type::F32));
            }
        } else {
            inputs.push(tensor("mask", &[1, width, history + width], Type::Bf16));
            let rows = history + if self.is("borrower") && width > 1 { width } else { 0 };
            for name in ["K_cache", "V_cache"] {
                inputs.push(tensor(name, &if rows == 0 { [1, 1, hidden] } else { [1, rows, kv] }, Type::Bf16));
                outputs.push(tensor(&format!("{name}_out"), &[1, width, kv], Type::Bf16));
            }
        }
        if per_layer > 0 {
            inputs.push(tensor("per_layer_input", &[1, width, per_layer], Type::Bf16));
        }
        // No order of tensors may be relied on.
        inputs.rotate_left(2);
        outputs.rotate_left(1);
        Group { width, history, inputs, outputs }
    }

    pub fn run(&self, group: &Group, inputs: &Data<'_>) -> Data<'static> {
        if self.is("encoder") {
            return encoder::run(self, inputs);
        } else if self.is("transformer") {
            return transformer::run(self, group, inputs);
        }
        let [hidden, kv, per_layer] = ["hidden", "kv", "per_layer"].map(|key| self.number(key));
        let mut rows: Vec<Vec<f32>> = widen(&inputs["input"]).chunks(hidden).map(Vec::from).collect();
        if self.is("head") {
            let (normed, weights) = match self.weights.split_at(self.number("norm") * hidden) {
                ([], weights) => (rms_norm(&rows[0]), weights),
                (norm, weights) => (times(&math::rms_norm(&rows[0], self.float("epsilon")), norm), weights),
            };
            return Data::from([("output", narrow(&gemv(weights, &normed))), ("output_norm", narrow(&normed))]);
        }
        let mut rest = &self.weights[..];
        let [query, key, value, out, up, down, extra] =
            [kv, kv, kv, kv, hidden, hidden, per_layer].map(|size| rest.split_off(..size * hidden).expect("weights"));

        let normed: Vec<_> = rows.iter().map(|row| rms_norm(row)).collect();
        let gather = if self.is("linear") { Self::recur } else { Self::attend };
        let (mixed, [keys, values]) = gather(self, group, inputs, &normed, [query, key, value]);
        let extras = inputs.get("per_layer_input").map(|bytes| widen(bytes));
        for (slot, row) in rows.iter_mut().enumerate() {
            add(row, &gemv(out, &mixed[slot]));
            let activated: Vec<_> = gemv(up, &rms_norm(row)).into_iter().map(f32::tanh).collect();
            add(row, &gemv(down, &activated));
            if let Some(extras) = &extras {
                add(row, &gemv(extra, &extras[slot * per_layer..][..per_layer]));
            }
        }
        Data::from([("output", narrow(&rows.concat())), ("K_cache_out", keys), ("V_cache_out", values)])
    }

    fn attend(&self, group: &Group, inputs: &Data<'_>, normed: &[Vec<f32>], weights: [&[f32]; 3]) -> Mixed {
        let kv = self.number("kv");
        let width = group.width;
        let history = group.history;
        // M-RoPE: with several axes, each pair of values is rotated by the position on one of them.
        let positions = words(&inputs["indices"]);
        let with_rope = |weights, slot: usize| {
            let mut vector = gemv(weights, &normed[slot]);
            for (pair, [a, b]) in vector.as_chunks_mut().0.iter_mut().enumerate() {
                let position = positions[(pair * width + slot) % positions.len()];
                let (sin, cos) = (position as f32 * 0.8f32.powi(pair as i32)).sin_cos();
                (*a, *b) = (*a * cos - *b * sin, *a * sin + *b * cos);
            }
            vector
        };
        let new_keys = narrow(&(0..width).flat_map(|slot| with_rope(weights[1], slot)).collect::<Vec<_>>());
        let new_values = narrow(&normed.iter().flat_map(|row| gemv(weights[2], row)).collect::<Vec<_>>());
        let [keys, values] = [("K_cache", &new_keys), ("V_cache", &new_values)].map(|(name, new)| {
            let cache = widen(&inputs[name]);
            match (self.is("borrower"), width) {
                (true, 1) => [&cache, &cache[(history - 1) * kv..]].concat(),
                (true, _) => cache,
                (false, _) => [&cache[..history * kv], &widen(new)].concat(),
            }
        });

        let mask = widen(&inputs["mask"]);
        let mixed = mask.chunks(history + width).enumerate().map(|(slot, mask)| {
            let scores = gemv(&keys, &with_rope(weights[0], slot));
            let scores = scores.iter().zip(mask).map(|(score, mask)| score / (kv as f32).sqrt() + mask);
            mix(scores.zip(values.chunks(kv)))
        });
        let poison = |new: Vec<u8>| if self.is("borrower") { vec![0xFF; new.len()] } else { new };
        (mixed.collect(), [new_keys, new_values].map(poison))
    }

    /// One state is the last token's input, as for a convolution. The other is a decaying sum.
    fn recur(&self, _: &Group, inputs: &Data<'_>, normed: &[Vec<f32>], [query, key, value]: [&[f32]; 3]) -> Mixed {
        let (mut previous, mut sum) = (floats(&inputs["K_cache"]), floats(&inputs["V_cache"]));
        let mut mixed = Vec::new();
        for (row, gate) in normed.iter().zip(widen(&inputs["mask"])) {
            if gate == 1.0 {
                let terms = gemv(key, &previous).into_iter().zip(gemv(value, row));
                sum.iter_mut().zip(terms).for_each(|(sum, (key, value))| *sum = 0.99 * *sum + 0.1 * (key + value));
                previous = row.clone();
            }
            mixed.push(gemv(query, row).iter().zip(&sum).map(|(query, sum)| query.tanh() * sum).collect());
        }
        (mixed, [previous, sum].map(|state| float_bytes(&state)))
    }
}

/// What each token takes from the others, and the two cache outputs.
type Mixed = (Vec<Vec<f32>>, [Vec<u8>; 2]);

fn rms_norm(row: &[f32]) -> Vec<f32> {
    math::rms_norm(row, 1e-6)
}
