//! The logits of a tiny model, straight from its definition.
//!
//! It takes the whole sequence a layer at a time, in f64, with no chunks, groups, masks, caches or rounding. It shares
//! no code with the product or the doubles.

use super::{HIDDEN, Tiny, Weights};

type Row = Vec<f64>;

impl Tiny {
    /// A row for each token.
    pub fn logits(&self, tokens: &[u32]) -> Vec<Vec<f32>> {
        let weights = self.weights();
        let scale = if self.per_layer > 0 { (HIDDEN as f64).sqrt() } else { 1.0 };
        let embedded: Vec<Row> =
            tokens.iter().map(|&id| scaled(&row(&weights.embeddings, id, HIDDEN), scale)).collect();
        let mut hidden = embedded.clone();
        // The keys and values of the latest full and the latest sliding layer that has its own.
        let mut latest: [Vec<(Row, Row)>; 2] = Default::default();

        for (layer, kind) in self.layers.chars().enumerate() {
            let [query, key, value, out, up, down, extra] = &weights.layers[layer];
            let normal: Vec<Row> = hidden.iter().map(|x| unit(x)).collect();
            let pairs = &mut latest[usize::from(kind == 's')];
            if kind != 'l' && layer < self.layers.len() - self.shared {
                *pairs =
                    normal.iter().enumerate().map(|(at, x)| (rotate(&times(key, x), at), times(value, x))).collect();
            }
            let mut state = vec![0.0; self.kv];
            for (at, x) in hidden.iter_mut().enumerate() {
                let asked = times(query, &normal[at]);
                let mixed = if kind == 'l' {
                    let before = if at == 0 { vec![0.0; self.kv] } else { times(key, &normal[at - 1]) };
                    state = plus(&scaled(&state, 0.99), &scaled(&plus(&before, &times(value, &normal[at])), 0.1));
                    asked.iter().zip(&state).map(|(asked, state)| asked.tanh() * state).collect()
                } else {
                    let first = if kind == 's' && at >= self.window { at - self.window + 1 } else { 0 };
                    attention(&rotate(&asked, at), &pairs[first..=at])
                };
                *x = plus(x, &times(out, &mixed));
                *x = plus(x, &times(down, &times(up, &unit(x)).into_iter().map(f64::tanh).collect::<Row>()));
                if self.per_layer > 0 {
                    *x = plus(x, &times(extra, &self.per_layer_input(&weights, layer, tokens[at], &embedded[at])));
                }
            }
        }
        hidden.iter().map(|x| times(&weights.head, &unit(x)).into_iter().map(|logit| logit as f32).collect()).collect()
    }

    fn per_layer_input(&self, weights: &Weights, layer: usize, token: u32, embedded: &[f64]) -> Row {
        let own = layer * self.per_layer..(layer + 1) * self.per_layer;
        let projected = scaled(&times(&weights.projection, embedded)[own.clone()], (HIDDEN as f64).powf(-0.5));
        let normal: Row = unit(&projected).iter().zip(&weights.norm).map(|(y, &w)| y * f64::from(w)).collect();
        let looked_up = &row(&weights.table, token, self.layers.len() * self.per_layer)[own];
        scaled(&plus(&normal, &scaled(looked_up, (self.per_layer as f64).sqrt())), 0.5f64.sqrt())
    }
}

fn attention(query: &[f64], seen: &[(Row, Row)]) -> Row {
    let weight = |key: &Row| (dot(query, key) / (query.len() as f64).sqrt()).exp();
    let total: f64 = seen.iter().map(|(key, _)| weight(key)).sum();
    seen.iter().fold(vec![0.0; query.len()], |sum, (key, value)| plus(&sum, &scaled(value, weight(key) / total)))
}

fn rotate(vector: &[f64], position: usize) -> Row {
    let turn = |(pair, v): (usize, &[f64])| {
        let angle = position as f64 * 0.8f64.powi(pair as i32);
        [v[0] * angle.cos() - v[1] * angle.sin(), v[0] * angle.sin() + v[1] * angle.cos()]
    };
    vector.chunks(2).enumerate().flat_map(turn).collect()
}

fn row(matrix: &[f32], index: u32, width: usize) -> Row {
    matrix[index as usize * width..][..width].iter().map(|&value| value.into()).collect()
}

fn times(matrix: &[f32], vector: &[f64]) -> Row {
    (0..(matrix.len() / vector.len()) as u32).map(|index| dot(&row(matrix, index, vector.len()), vector)).collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    (0..a.len()).map(|index| a[index] * b[index]).sum()
}

fn plus(a: &[f64], b: &[f64]) -> Row {
    (0..a.len()).map(|index| a[index] + b[index]).collect()
}

fn scaled(vector: &[f64], factor: f64) -> Row {
    vector.iter().map(|value| value * factor).collect()
}

fn unit(vector: &[f64]) -> Row {
    scaled(vector, (dot(vector, vector) / vector.len() as f64 + 1e-6).powf(-0.5))
}
