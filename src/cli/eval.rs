//! `promptd eval`: a model's perplexity on a text, and its logits for comparing with another engine.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use promptd_image::Image;
use promptd_kernels::vector::log_sum_exp;
use promptd_model::{Batch, LogitsRequest, SingleSequence, Tile};
use promptd_util::CancelToken;

use super::bench::count;
use super::model::{self, Overrides};
use super::{Global, image};
use crate::loader;

const MAX_FILE_BYTES: u64 = 16 << 20;

/// A larger batch is forwarded in pieces of this size, since a row of logits can take a megabyte.
const MAX_ROWS: usize = 512;

/// What `-1` among the ids is read as: a slot that an image fills.
const IMAGE: u32 = u32::MAX;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("input").required(true))]
pub struct Args {
    /// A path, or a name in the store or the configuration
    model: String,
    /// UTF-8 text; what exceeds the context is scored in further windows
    #[arg(long, value_name = "FILE", group = "input")]
    text: Option<PathBuf>,
    /// Decimal token ids, fed exactly as given
    #[arg(long, value_name = "FILE", group = "input")]
    ids: Option<PathBuf>,
    /// An image whose tokens take the next of the ids that are -1; may be repeated
    #[arg(long, value_name = "FILE", conflicts_with = "text")]
    image: Vec<PathBuf>,
    /// Write the images' embeddings there as little-endian f32, a row for each token
    #[arg(long, value_name = "OUT", requires = "image")]
    embeddings: Option<PathBuf>,
    /// Tokens to feed at a time
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = count(1, u32::MAX.into()))]
    batch: usize,
    /// Write the logits there as little-endian f32, a row for each token
    #[arg(long, value_name = "OUT")]
    logits: Option<PathBuf>,
}

pub fn run(args: Args, global: &Global) -> anyhow::Result<()> {
    let path = args.ids.as_ref().or(args.text.as_ref()).context("give --text or --ids")?;
    let text = read(path).with_context(|| path.display().to_string())?;
    let given = args.ids.is_some().then(|| parse_ids(&text)).transpose().with_context(|| path.display().to_string())?;
    let images = image::read_all(&args.image)?;
    let context = given.as_ref().map(|ids| ids.len().max(1));
    let mut model = model::open(global, &args.model, Overrides { context, threads: None })?;
    let window = model.sequence.decoder.limits().context;
    let ids = match given {
        Some(ids) => {
            ensure!(ids.len() <= window, "{} ids do not fit in the model's context of {window}", ids.len());
            ids
        }
        None => {
            let tokenizer = loader::tokenizer(&model.path)?;
            tokenizer.bos().into_iter().chain(tokenizer.encode(&text)).collect()
        }
    };
    ensure!(ids.len() >= 2, "{}: perplexity needs at least two tokens, and there are {}", path.display(), ids.len());

    let create = |path: &PathBuf| File::create(path).with_context(|| path.display().to_string());
    let tiles = place(&mut model.sequence, &images, &ids)?;
    if let Some(mut out) = args.embeddings.as_ref().map(create).transpose()? {
        let write = |tile: &Tile| out.write_all(bytemuck::cast_slice(tile.embedded.embeddings()));
        tiles.iter().try_for_each(write).context("cannot write the embeddings")?;
    }
    let mut out = args.logits.as_ref().map(create).transpose()?;
    let perplexity = perplexity_of(&mut model.sequence, &ids, &tiles, args.batch.min(MAX_ROWS), out.as_mut())?;
    Ok(writeln!(std::io::stdout(), "perplexity {perplexity:.4}")?)
}

fn read(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is larger than {} MiB", MAX_FILE_BYTES >> 20);
    let text = String::from_utf8(bytes).context("it is not UTF-8 text")?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

/// Takes what `promptd tokenize` prints, and also a list as Python or JSON writes one.
fn parse_ids(text: &str) -> anyhow::Result<Vec<u32>> {
    let words = text.split(|c: char| c.is_whitespace() || matches!(c, ',' | '[' | ']')).filter(|word| !word.is_empty());
    let parse = |(index, word): (usize, &str)| {
        let shown = || word.chars().take(20).collect::<String>();
        let id = if word == "-1" { Some(IMAGE) } else { word.parse().ok() };
        id.with_context(|| format!("item {} is {:?}, not a token id", index + 1, shown()))
    };
    words.enumerate().map(parse).collect()
}

/// Encodes the images, and gives each of their tiles the next slots that are left for one.
fn place(sequence: &mut SingleSequence, images: &[Image], ids: &[u32]) -> anyhow::Result<Vec<Tile>> {
    let mut tiles: Vec<Tile> = Vec::new();
    for image in images {
        for embedded in sequence.encode(image, &CancelToken::default())? {
            let end = tiles.last().map_or(0, |tile| tile.slots().end);
            let tile = Tile { slot: end + ids[end..].iter().take_while(|id| **id != IMAGE).count(), embedded };
            let has_room = ids.get(tile.slots()).is_some_and(|ids| ids.iter().all(|id| *id == IMAGE));
            ensure!(has_room, "view {} needs {} ids of -1 in a row", tiles.len() + 1, tile.slots().len());
            tiles.push(tile);
        }
    }
    let filled = tiles.iter().flat_map(Tile::slots).count();
    let left = ids.iter().filter(|id| **id == IMAGE).count();
    ensure!(filled == left, "{left} ids are -1, but the pictures have {filled} tokens");
    Ok(tiles)
}

fn perplexity_of(
    sequence: &mut SingleSequence,
    ids: &[u32],
    tiles: &[Tile],
    batch: usize,
    mut out: Option<&mut File>,
) -> anyhow::Result<f64> {
    let limits = sequence.decoder.limits();
    let cancel = CancelToken::default();
    let mut next_ids = ids[1..].iter();
    let mut negative_log_likelihood = 0.0;
    for window in ids.chunks(limits.context) {
        sequence.rollback(0);
        let mut n_past = 0;
        while n_past < window.len() {
            let end = window.len().min(n_past + batch);
            let divided = tiles.iter().find(|tile| tile.slots().contains(&(end - 1)));
            let tokens = &window[n_past..divided.map_or(end, |tile| tile.slots().end)];
            n_past += tokens.len();
            let logits = sequence.forward(Batch::Mixed(tokens, tiles), LogitsRequest::All, &cancel)?;
            for (row, next) in logits.chunks_exact(limits.vocabulary).zip(&mut next_ids) {
                // An id outside the vocabulary is refused when its own forward pass comes.
                negative_log_likelihood +=
                    row.get(*next as usize).map_or(0.0, |logit| log_sum_exp(row) - f64::from(*logit));
            }
            if let Some(out) = &mut out {
                out.write_all(bytemuck::cast_slice(logits)).context("cannot write the logits")?;
            }
        }
    }
    Ok((negative_log_likelihood / ids[1..].iter().filter(|id| **id != IMAGE).count().max(1) as f64).exp())
}
