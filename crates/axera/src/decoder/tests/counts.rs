//! Counts the calls to a card and the bytes copied for one decoded token, with the shapes of published models.
//!
//! `cargo test -p promptd-axera calls_and_bytes -- --include-ignored --nocapture` prints the table.

use std::fs::{self, File};

use promptd_fixtures::axera::{add_per_layer_keys, config, npy};

use super::*;

/// The tokens before the first one counted, and how many are.
const DEPTH: usize = 640;
const COUNTED: usize = 32;

struct Shapes {
    name: &'static str,
    hidden: usize,
    vocabulary: usize,
    capacity: usize,
    /// For each layer, whether it slides and the values in a row of keys.
    layers: Vec<(bool, usize)>,
    shared: usize,
    per_layer: usize,
}

#[derive(Debug, Default, PartialEq)]
struct Counts {
    runs: usize,
    binds: usize,
    /// Calls and bytes.
    across_pcie: (usize, usize),
    on_card: (usize, usize),
}

impl Shapes {
    /// The tables are sparse files, and the graphs have no weights.
    fn write(&self, folder: &Path) {
        let Self { hidden, vocabulary, capacity, shared, per_layer, .. } = *self;
        let layers = self.layers.len();
        let file = |name: &str, start: &[u8], more: usize| {
            fs::write(folder.join(name), start).unwrap();
            File::options().write(true).open(folder.join(name)).unwrap().set_len((start.len() + more) as u64).unwrap();
        };
        for (layer, (_, kv)) in self.layers.iter().enumerate() {
            let kind = if layer < layers - shared { "attention" } else { "borrower" };
            let sizes = format!("hidden={hidden} kv={kv} per_layer={per_layer} capacities={capacity}");
            let header = format!("double kind={kind} {sizes} chunk=128 histories=0,512,1024\n");
            file(&format!("tiny_l{layer}.axmodel"), header.as_bytes(), 0);
        }
        file("tiny_post.axmodel", format!("double kind=head hidden={hidden} vocabulary={vocabulary}\n").as_bytes(), 0);
        file("embed.bin", b"", vocabulary * hidden * 2);
        file("tokenizer.txt", b"unread", 0);

        let mut config = config(layers, hidden, vocabulary);
        let kinds = self.layers.iter().map(|&(slides, _)| if slides { "sliding_attention" } else { "full_attention" });
        config["text_config"] = serde_json::json!({"layer_types": kinds.collect::<Vec<_>>(), "sliding_window": 512, "num_kv_shared_layers": shared});
        if per_layer > 0 {
            add_per_layer_keys(&mut config, per_layer);
            file("table.npy", b"", vocabulary * layers * per_layer * 2);
            file("projection.npy", &npy("<f4", &[layers * per_layer, hidden]), layers * per_layer * hidden * 4);
            file("norm.npy", &npy("<f4", &[per_layer]), per_layer * 4);
        }
        file("config.json", config.to_string().as_bytes(), 0);
    }

    /// The difference between two lives of a helper, one of which decodes more.
    fn measured(&self, way: Way) -> Counts {
        let rig = Rig { way, ..Rig::of_folder(CARD, "hollow", |folder| self.write(folder)) };
        let mut seen = 0;
        let [before, after] = [1, 1 + COUNTED].map(|decoded| {
            let mut decoder = rig.load().unwrap();
            forward(&mut decoder, &[0; DEPTH - 1], LogitsRequest::None).unwrap();
            (0..decoded).for_each(|_| drop(forward(&mut decoder, &[0], LogitsRequest::Last).unwrap()));
            drop(decoder);
            let lines = rig.double.journal("count").split_off(seen);
            seen += lines.len();
            lines
        });
        rig.assert_clean();
        let per_token = |kinds: &[&str], field: usize| {
            let total = |lines: &[String]| -> usize {
                let rows = lines.iter().map(|line| line.split(' ').collect::<Vec<_>>());
                rows.filter(|row| kinds.contains(&row[0])).map(|row| row[field].parse::<usize>().unwrap()).sum()
            };
            (total(&after) - total(&before)).div_ceil(COUNTED)
        };
        let copies = |kinds| (per_token(kinds, 1), per_token(kinds, 2));
        Counts {
            runs: per_token(&["run"], 1),
            binds: per_token(&["bind"], 1),
            across_pcie: copies(&["upload", "download"]),
            on_card: copies(&["copy", "set"]),
        }
    }

    /// Prints two rows of the table, and checks the number of copies across PCIe and on the card.
    fn report(&self, copies: (usize, usize)) {
        let (ours, plain) = (self.measured(Way::Shortcuts), self.measured(Way::Plain));
        println!(
            "| Model | Way | Runs | Copies across PCIe | Their bytes | Copies on the card | Their bytes | Binds |"
        );
        for (way, Counts { runs, binds, across_pcie: across, on_card }) in [("shortcuts", &ours), ("plain", &plain)] {
            println!(
                "| {} | {way} | {runs} | {} | {} | {} | {} | {binds} |",
                self.name, across.0, across.1, on_card.0, on_card.1
            );
        }
        assert_eq!((ours.runs, (ours.across_pcie.0, ours.on_card.0)), (plain.runs, copies));
        assert_eq!(plain.binds, 0);
        assert!(ours.across_pcie.1 < plain.across_pcie.1 && ours.on_card.1 < plain.on_card.1);
    }
}

#[test]
fn calls_and_bytes_for_a_token_of_qwen3() {
    let layers = vec![(false, 1024); 28];
    let qwen = Shapes {
        name: "Qwen3-0.6B",
        hidden: 1024,
        vocabulary: 151_936,
        capacity: 2559,
        layers,
        shared: 0,
        per_layer: 0,
    };
    // The embedding, the position and the mask go up, and the logits come down.
    qwen.report((4, 0));
}

#[test]
#[ignore = "its per-layer inputs take the host 18 billion multiply-adds"]
fn calls_and_bytes_for_a_token_of_gemma4() {
    let layers = (1..=35).map(|layer| if layer % 5 == 0 { (false, 512) } else { (true, 256) }).collect();
    let gemma = Shapes {
        name: "Gemma 4 E2B",
        hidden: 1536,
        vocabulary: 262_144,
        capacity: 2047,
        layers,
        shared: 20,
        per_layer: 256,
    };
    // A sliding mask and an input for each layer go up too. Each of the two lenders places two rows twice.
    gemma.report((5 + 35, 8));
}
