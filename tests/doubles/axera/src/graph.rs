//! The doubles' stand-in for a compiled graph: a line of `KEY=VALUE` words, then the weights in f32.
//!
//! Like a real one it knows nothing but its tensors. It learns where a token stands only from `indices` and `mask`, it
//! reads every row of a cache whether masked or not, and it never updates a cache itself.

use std::collections::HashMap;

#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Bf16,
    F16,
    F32,
    U32,
}

pub struct Tensor {
    pub name: String,
    pub dims: Vec<usize>,
    pub kind: Type,
}

impl Tensor {
    pub fn bytes(&self) -> usize {
        self.dims.iter().product::<usize>() * if matches!(self.kind, Type::Bf16 | Type::F16) { 2 } else { 4 }
    }

    /// Without the group's number that some builds add.
    pub fn role(&self) -> &str {
        self.name.trim_end_matches(|c: char| c.is_ascii_digit()).trim_end_matches('_')
    }
}

pub struct Group {
    /// The tokens that it takes, and the rows of cache before them.
    pub width: usize,
    history: usize,
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
}

pub struct Graph {
    pub groups: Vec<Group>,
    words: HashMap<String, String>,
    weights: Vec<f32>,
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
        let shapes: Vec<_> = if graph.is("head") { vec![(1, 0)] } else { decode.chain(prefill).collect() };
        graph.groups = shapes
            .into_iter()
            .enumerate()
            .map(|(number, (width, history))| graph.group(number, width, history))
            .collect();
        Some(graph)
    }

    /// The kinds are `attention`, `borrower`, `linear` and `head`.
    pub fn is(&self, kind: &str) -> bool {
        self.words["kind"] == kind
    }

    fn list(&self, key: &str) -> Vec<usize> {
        self.words.get(key).map_or("", |list| list).split(',').filter_map(|number| number.parse().ok()).collect()
    }

    fn number(&self, key: &str) -> usize {
        self.list(key).pop().unwrap_or(0)
    }

    fn group(&self, number: usize, width: usize, history: usize) -> Group {
        let suffix = if self.number("suffixes") > 0 && number > 0 { format!("_{number}") } else { String::new() };
        let tensor =
            |name: &str, dims: &[usize], kind| Tensor { name: format!("{name}{suffix}"), dims: dims.into(), kind };
        let [hidden, kv, per_layer] = ["hidden", "kv", "per_layer"].map(|key| self.number(key));
        let state = [Type::Bf16, Type::F16, Type::F32][self.number("hidden_type")];
        let mut inputs = vec![tensor("input", &[1, width, hidden], state)];
        let mut outputs = vec![tensor("output", &[1, width, hidden], state)];
        if self.is("head") {
            outputs[0] = match self.number("top_k") {
                0 => tensor("output", &[1, 1, self.number("vocabulary")], state),
                k => tensor("indices", &[1, k], Type::U32),
            };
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
        let [hidden, kv, per_layer] = ["hidden", "kv", "per_layer"].map(|key| self.number(key));
        let mut rows: Vec<Vec<f32>> = widen(&inputs["input"]).chunks(hidden).map(Vec::from).collect();
        if self.is("head") {
            return Data::from([("output", narrow(&gemv(&self.weights, &rms_norm(&rows[0]))))]);
        }
        let mut rest = &self.weights[..];
        let [query, key, value, out, up, down, extra] =
            [kv, kv, kv, kv, hidden, hidden, per_layer].map(|size| rest.split_off(..size * hidden).expect("weights"));

        let normed: Vec<_> = rows.iter().map(|row| rms_norm(row)).collect();
        let mix = if self.is("linear") { Self::recur } else { Self::attend };
        let (mixed, [keys, values]) = mix(self, group, inputs, &normed, [query, key, value]);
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
        let positions: Vec<_> =
            inputs["indices"].as_chunks().0.iter().map(|bytes| u32::from_le_bytes(*bytes)).collect();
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
            let scores: Vec<_> =
                scores.iter().zip(mask).map(|(score, mask)| score / (kv as f32).sqrt() + mask).collect();
            let top = scores.iter().copied().fold(f32::MIN, f32::max);
            let total: f32 = scores.iter().map(|score| (score - top).exp()).sum();
            let mut mixed = vec![0.0; kv];
            for (score, value) in scores.iter().zip(values.chunks(kv)) {
                let share = (score - top).exp() / total;
                mixed.iter_mut().zip(value).for_each(|(sum, value)| *sum += share * value);
            }
            mixed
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
        (mixed, [previous, sum].map(|state| state.into_iter().flat_map(f32::to_le_bytes).collect()))
    }
}

/// What each token takes from the others, and the two cache outputs.
type Mixed = (Vec<Vec<f32>>, [Vec<u8>; 2]);

fn gemv(matrix: &[f32], vector: &[f32]) -> Vec<f32> {
    matrix.chunks(vector.len()).map(|row| row.iter().zip(vector).map(|(a, b)| a * b).sum()).collect()
}

fn add(sum: &mut [f32], term: &[f32]) {
    sum.iter_mut().zip(term).for_each(|(sum, term)| *sum += term);
}

fn rms_norm(row: &[f32]) -> Vec<f32> {
    let scale = (row.iter().map(|value| value * value).sum::<f32>() / row.len() as f32 + 1e-6).sqrt();
    row.iter().map(|value| value / scale).collect()
}

fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes)).collect()
}

pub fn widen(bytes: &[u8]) -> Vec<f32> {
    bytes.as_chunks().0.iter().map(|&[low, high]| f32::from_le_bytes([0, 0, low, high])).collect()
}

pub fn narrow(values: &[f32]) -> Vec<u8> {
    let round = |value: &f32| (value.to_bits().saturating_add(0x7FFF + (value.to_bits() >> 16 & 1)) >> 16) as u16;
    values.iter().flat_map(|value| round(value).to_le_bytes()).collect()
}
