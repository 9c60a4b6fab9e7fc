//! Tiny Axera model folders for the doubles, made from a seed.

mod reference;

use std::fs;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use half::{bf16, f16};
use serde_json::json;

use super::double::Double;

pub const HIDDEN: usize = 64;
/// What a talking model says to any prompt, a token at a time.
pub const ANSWER: [&str; 5] = ["The", " light", " is", " on", "."];

/// The double of the chip's own libraries, which are then in the folder of its `library()`.
pub fn soc_double(script: &str) -> Double {
    let double = Double::new("axsoc", script);
    for name in ["libax_sys.so", "libax_engine.so"] {
        std::os::unix::fs::symlink(double.library(), double.library().with_file_name(name)).unwrap();
    }
    double
}

/// Makes the kernel's files under `sysroot` show a card on each of `buses`.
pub fn plug_in(sysroot: &Path, buses: &[u8]) {
    for bus in buses {
        let card = sysroot.join(format!("sys/bus/pci/devices/0000:{bus:02x}:00.0"));
        fs::create_dir_all(&card).unwrap();
        fs::write(card.join("vendor"), "0x1f4b\n").unwrap();
        fs::write(card.join("device"), "0x0650\n").unwrap();
    }
}

#[derive(Clone, Debug)]
pub struct Tiny {
    /// A letter for each layer: `f`ull, `s`liding or `l`inear.
    pub layers: &'static str,
    pub window: usize,
    pub shared: usize,
    pub per_layer: usize,
    /// The values in a row of keys. Sliding layers have 16 fewer, which is no multiple of the alignment.
    pub kv: usize,
    /// Words for each graph's first line, which come after the usual ones and so override them.
    pub words: &'static str,
    /// Whether its head follows a script, and its layers hardly matter. Such a model passes the load test.
    pub talks: bool,
    /// Whether that script starts again where it should end.
    pub loops: bool,
}

/// Row after row.
type Matrix = Vec<f32>;

struct Weights {
    embeddings: Matrix,
    /// Query, key, value, output, up, down, and the weight of the per-layer input.
    layers: Vec<[Matrix; 7]>,
    head: Matrix,
    table: Matrix,
    projection: Matrix,
    norm: Matrix,
}

impl Tiny {
    pub const PLAIN: Self =
        Self { layers: "fff", window: 0, shared: 0, per_layer: 0, kv: 64, words: "", talks: false, loops: false };
    pub const SLIDING: Self = Self { layers: "sfs", window: 24, words: "axes=3 suffixes=1", ..Self::PLAIN };
    pub const SHARED: Self = Self { layers: "sfsfssf", window: 24, shared: 3, per_layer: 8, ..Self::PLAIN };
    pub const LINEAR: Self = Self { layers: "llfl", ..Self::PLAIN };
    pub const TALKER: Self = Self { talks: true, ..Self::SHARED };

    /// Every byte, two markers, the answer, and the numbers that the load test asks for.
    fn tokens() -> Vec<Vec<u8>> {
        let words = ["<|im_start|>", "<|im_end|>"].into_iter().chain(ANSWER).map(String::from);
        let words = words.chain((7..=40).map(|number| format!(", {number}"))).map(String::into_bytes);
        (0..=255).map(|byte| vec![byte]).chain(words).collect()
    }

    /// The head is padded past the last token.
    pub fn vocabulary() -> usize {
        Self::tokens().len() + 3
    }

    fn kv(&self, kind: char) -> usize {
        if kind == 's' { self.kv - 16 } else { self.kv }
    }

    fn weights(&self) -> Weights {
        let mut random = fastrand::Rng::with_seed(8850);
        let mut matrix = |rows: usize, columns: usize, scale: f32| -> Matrix {
            let scale = scale * (12.0 / columns.max(1) as f32).sqrt();
            (0..rows * columns).map(|_| bf16::from_f32((random.f32() - 0.5) * scale).to_f32()).collect()
        };
        let (vocabulary, all, gain) =
            (Self::vocabulary(), self.layers.len() * self.per_layer, if self.talks { 0.02 } else { 0.7 });
        let embeddings = matrix(vocabulary, HIDDEN, if self.per_layer > 0 { 1.0 } else { 8.0 });
        let mut layer = |kind| {
            let kv = self.kv(kind);
            let [query, key, value] = [1.5, 1.0, 1.0].map(|scale| matrix(kv, HIDDEN, scale));
            let (out, up, down) =
                (matrix(HIDDEN, kv, 2.0 * gain), matrix(HIDDEN, HIDDEN, 1.0), matrix(HIDDEN, HIDDEN, gain));
            [query, key, value, out, up, down, matrix(HIDDEN, self.per_layer, gain)]
        };
        let layers = self.layers.chars().map(&mut layer).collect();
        let head = if self.talks { self.script(&embeddings) } else { matrix(vocabulary, HIDDEN, 1.0) };
        let (table, projection) = (matrix(vocabulary, all, 2.0), matrix(all, HIDDEN, 1.0));
        Weights { embeddings, layers, head, table, projection, norm: matrix(1, self.per_layer, 3.0) }
    }

    /// A head in which each token's row is the embedding of the token that it follows.
    fn script(&self, embeddings: &[f32]) -> Matrix {
        let last = if self.loops { 258 } else { 257 };
        let answer = [usize::from(b'\n')].into_iter().chain(258..263).chain([last]).collect::<Vec<_>>();
        let count = [usize::from(b'6')].into_iter().chain(263..Self::tokens().len()).collect::<Vec<_>>();
        let mut head = vec![0.0; embeddings.len()];
        for pair in answer.windows(2).chain(count.windows(2)) {
            let before = &embeddings[pair[0] * HIDDEN..][..HIDDEN];
            let length = before.iter().map(|value| value * value).sum::<f32>().sqrt();
            head[pair[1] * HIDDEN..].iter_mut().zip(before).for_each(|(to, from)| *to += 10.0 * from / length);
        }
        head
    }

    pub fn write(&self, folder: &Path) {
        let weights = self.weights();
        let (layers, vocabulary, per_layer) = (self.layers.len(), Self::vocabulary(), self.per_layer);
        let write = |name: &str, parts: &[&[u8]]| {
            fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
            fs::write(folder.join(name), parts.concat()).unwrap();
        };
        let graph = |name: &str, own: String, weights: &[f32]| {
            let usual = "capacities=192,320,96 chunk=64 histories=0,64,192";
            let header = format!("double hidden={HIDDEN} {own} {usual} {}\n", self.words);
            write(name, &[header.as_bytes(), bytemuck::cast_slice(weights)]);
        };
        for (number, kind) in self.layers.chars().enumerate() {
            let is_borrower = number >= layers - self.shared;
            let name = if kind == 'l' { "linear" } else { ["attention", "borrower"][usize::from(is_borrower)] };
            let own = format!("kind={name} kv={} per_layer={per_layer}", self.kv(kind));
            graph(&format!("tiny_l{number}.axmodel"), own, &weights.layers[number].concat());
        }
        graph("tiny_post.axmodel", format!("kind=head vocabulary={vocabulary}"), &weights.head);
        let embeddings: Vec<_> = weights.embeddings.iter().map(|&value| bf16::from_f32(value)).collect();
        write("embed.bin", &[bytemuck::cast_slice(&embeddings)]);

        let lines: Vec<_> = Self::tokens().iter().map(|token| BASE64_STANDARD.encode(token)).collect();
        write(
            "tokenizer.txt",
            &[format!("430 1\n2 1 0\n256 257 257 \n{}\n{}\n", lines.len(), lines.join("\n")).as_bytes()],
        );

        let kind = |kind| ["full_attention", "sliding_attention", "linear_attention"]["fsl".find(kind).unwrap()];
        let mut config = config(layers, HIDDEN, vocabulary);
        config["text_config"] = json!({"layer_types": self.layers.chars().map(kind).collect::<Vec<_>>(), "num_kv_shared_layers": self.shared});
        if self.window > 0 {
            // As in Gemma 4's folder, only the original configuration has the window.
            let original = json!({"text_config": {"sliding_window": self.window}});
            write("tiny_tokenizer/config.json", &[original.to_string().as_bytes()]);
        }
        if per_layer > 0 {
            add_per_layer_keys(&mut config, per_layer);
            let table: Vec<_> = weights.table.iter().map(|&value| f16::from_f32(value)).collect();
            write("table.npy", &[&npy("<f2", &[vocabulary, layers * per_layer]), bytemuck::cast_slice(&table)]);
            write(
                "projection.npy",
                &[&npy("<f4", &[layers, per_layer, HIDDEN]), bytemuck::cast_slice(&weights.projection)],
            );
            write("norm.npy", &[&npy("<f4", &[per_layer]), bytemuck::cast_slice(&weights.norm)]);
        }
        write("config.json", &[format!("{config:#}\n").as_bytes()]);
    }
}

/// The keys that every folder has.
pub fn config(layers: usize, hidden: usize, vocabulary: usize) -> serde_json::Value {
    json!({
        "model_name": "tiny",
        "tokenizer_type": "InternVL3",
        "url_tokenizer_model": "tokenizer.txt",
        "template_filename_axmodel": "tiny_l%d.axmodel",
        "axmodel_num": layers,
        "filename_post_axmodel": "tiny_post.axmodel",
        "filename_tokens_embed": "embed.bin",
        "tokens_embed_num": vocabulary,
        "tokens_embed_size": hidden,
    })
}

pub fn add_per_layer_keys(config: &mut serde_json::Value, width: usize) {
    config["hidden_size_per_layer_input"] = width.into();
    config["filename_tokens_embed_per_layer"] = "table.npy".into();
    config["filename_per_layer_model_projection"] = "projection.npy".into();
    config["filename_per_layer_projection_norm"] = "norm.npy".into();
}

/// The start of a NumPy file.
pub fn npy(kind: &str, shape: &[usize]) -> Vec<u8> {
    let shape: String = shape.iter().map(|size| size.to_string() + ", ").collect();
    let header = format!("{{'descr': '{kind}', 'fortran_order': False, 'shape': ({shape}), }}");
    [b"\x93NUMPY\x01\x00\x76\x00", format!("{header:117}\n").as_bytes()].concat()
}
