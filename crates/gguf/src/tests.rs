use promptd_fixtures::gguf::{F32, GgufBuilder, Q8_0};
use tempfile::{TempDir, tempdir};

use super::parse::{MAX_HEADER_BYTES, MAX_KEYS, MAX_NAME_BYTES};
use super::*;

fn sample() -> GgufBuilder {
    GgufBuilder::new()
        .set("general.architecture", "llama")
        .set("key.a", 7u8)
        .set("key.b", -3i64)
        .set("epsilon", 0.5f32)
        .set("flag", true)
        .set("words", vec!["one", "", "drei 🫠"])
        .set("heads", vec![4i32, 2, 1])
        .floats("norm.a", &[8], &[1.0; 8])
        .tensor("norm.b", &[32, 16], Q8_0, vec![9; 34 * 16])
}

fn open_as(name: &str, bytes: &[u8]) -> Result<Gguf, GgufError> {
    let dir = tempdir().unwrap();
    fs::write(dir.path().join(name), bytes).unwrap();
    Gguf::open(&dir.path().join(name))
}

fn open(bytes: &[u8]) -> Result<Gguf, GgufError> {
    open_as("model.gguf", bytes)
}

#[track_caller]
fn assert_refused<T>(result: Result<T, GgufError>, cause: &str) {
    let message = result.err().map(|error| error.to_string());
    assert!(message.as_ref().is_some_and(|message| message.contains(cause)), "wanted {cause:?}, got {message:?}");
}

/// The sample with `bytes` written `offset` bytes after the start of `anchor`.
fn patched(anchor: &str, offset: usize, bytes: &[u8]) -> Vec<u8> {
    let mut file = sample().to_bytes();
    let at = file.windows(anchor.len()).position(|window| window == anchor.as_bytes()).unwrap() + offset;
    file[at..at + bytes.len()].copy_from_slice(bytes);
    file
}

#[test]
fn metadata_is_read_as_any_type_that_fits() {
    let gguf = open(&sample().to_bytes()).unwrap();
    assert_eq!(gguf.require::<&str>("general.architecture").unwrap(), "llama");
    assert_eq!(gguf.require::<usize>("key.a").unwrap(), 7);
    assert_eq!(gguf.require::<i32>("key.b").unwrap(), -3);
    assert_eq!(gguf.get("epsilon").unwrap(), Some(0.5f32));
    assert_eq!(gguf.get("flag").unwrap(), Some(true));
    assert_eq!(gguf.get::<u32>("absent").unwrap(), None);
    let words = gguf.array::<&str>("words").unwrap().unwrap();
    assert_eq!((words.len(), words.collect()), (3, vec!["one", "", "drei 🫠"]));
    assert_eq!(gguf.per_layer("heads", 3).unwrap(), Some(vec![4usize, 2, 1]));
    assert_eq!(gguf.per_layer("key.a", 2).unwrap(), Some(vec![7usize, 7]));
}

#[test]
fn metadata_of_the_wrong_type_is_an_error_that_names_the_key() {
    let gguf = open(&patched("drei", 0, &[0xff])).unwrap();
    assert_refused(gguf.get::<usize>("key.b"), "key.b should be a count, but holds -3");
    assert_refused(gguf.get::<u32>("heads"), "holds an array");
    assert_refused(gguf.array::<u32>("key.a"), "should be an array");
    assert_refused(gguf.array::<&str>("words"), "should be UTF-8 text");
    assert_refused(gguf.per_layer::<u32>("heads", 4), "each of 4 layers, but holds 3");
    assert_refused(gguf.require::<u32>("absent"), "has no absent");
}

#[test]
fn a_tensor_outlives_its_file() {
    let gguf = open(&sample().to_bytes()).unwrap();
    assert_eq!(gguf.tensor_names().collect::<Vec<_>>(), ["norm.a", "norm.b"]);
    let (floats, blocks) = (gguf.tensor("norm.a").unwrap(), gguf.tensor("norm.b").unwrap());
    drop(gguf);
    assert_eq!((blocks.dtype, blocks.dims, &*blocks.data), (DType::Q8_0, [32, 16, 1, 1], &[9; 34 * 16][..]));
    assert_eq!(*floats.data.slice(2..8).slice(2..6), 1f32.to_le_bytes());
}

#[test]
fn a_file_with_no_tensors_opens_without_its_padding() {
    let file = GgufBuilder::new().set("k", 1u8).to_bytes();
    assert_eq!(open(&file[..38]).unwrap().get("k").unwrap(), Some(1u32));
}

#[test]
fn a_file_cut_anywhere_is_called_truncated() {
    let file = sample().to_bytes();
    for len in MAGIC.len()..file.len() {
        assert_refused(open(&file[..len]), "truncated");
    }
}

#[test]
fn other_files_are_named() {
    let safetensors = |header: &str| [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat();
    let cases: [(&[u8], &str); 14] = [
        (b"", "empty"),
        (&[0; 4096], "unfinished download"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"\xef\xbb\xbf\r\n<!DOCTYPE html><title>404</title>", "HTML page"),
        (b"<HTML><body>Sign in", "HTML page"),
        (b"Entry not found\x1b", r#"starts with "Entry not found\x1b""#),
        (&safetensors(r#"{"lm_head.weight":{}}"#), "promptd import"),
        (&safetensors(r#"{"q.g_idx":{},"q.qweight":{}}"#), "promptd import"),
        (&safetensors(r#"{"q.suh":{},"q.trellis":{}}"#), "exl3"),
        (b"tjgg\x03\0\0\0", "GGML"),
        (b"PK\x03\x04", "PyTorch"),
        (b"RKNN\0\0\0\0", ".rknn"),
        (b"GGUF\x01\0\0\0", "version 1"),
        (b"GGUF\0\0\0\x03", "big-endian"),
    ];
    for (bytes, cause) in cases {
        assert_refused(open(bytes), cause);
    }
    assert_refused(open_as("qwen.RKLLM", b"\x01\x02\x03"), ".rkllm");

    let dir = tempdir().unwrap();
    assert_refused(Gguf::open(dir.path()), "folder");
    fs::write(dir.path().join("output.safetensors"), safetensors(r#"{"q.trellis":{}}"#)).unwrap();
    assert_refused(Gguf::open(dir.path()), "exl3");
    nix::unistd::mkfifo(&dir.path().join("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    assert_refused(Gguf::open(&dir.path().join("pipe")), "pipe");
}

#[test]
fn a_damaged_header_is_refused_with_its_fault() {
    let huge = u64::MAX.to_le_bytes();
    let with = |dims: &[usize], dtype| sample().tensor("t", dims, dtype, vec![0; 64]).to_bytes();
    let cases = [
        (patched("GGUF", 8, &huge), "65536 tensors"),
        (patched("GGUF", 16, &(MAX_KEYS as u64 + 1).to_le_bytes()), "metadata keys"),
        (patched("key.b", 0, b"key.a"), r#""key.a" appears twice"#),
        (patched("key.b", 0, &[0xff]), "not UTF-8"),
        (patched("flag", 4, &[13]), "unknown type 13"),
        (patched("heads", 9, &[9]), "nested arrays"),
        (patched("heads", 13, &huge), "truncated"),
        (patched("norm.b", 0, b"norm.a"), r#""norm.a" appears twice"#),
        (patched("norm.b", 30, &[0]), "overlaps"),
        (patched("norm.b", 30, &[33]), "not aligned"),
        (patched("norm.b", 30, &huge), "impossible"),
        (sample().set("general.alignment", 0u32).to_bytes(), "alignment"),
        (sample().set("general.alignment", 24u32).to_bytes(), "alignment"),
        (sample().set(&"k".repeat(MAX_NAME_BYTES + 1), 0u8).to_bytes(), "bytes in a name"),
        (sample().set("split.count", u16::MAX).to_bytes(), "256 shards"),
        (with(&[1; 5], F32), "four dimensions"),
        (with(&[4, 0], F32), "is empty"),
        (with(&[1 << 32, 1 << 32], F32), "impossible"),
        (with(&[33], Q8_0), "do not fill Q8_0 blocks"),
        (with(&[256], 19), "type IQ1_S, which is not supported; use a Q4_0"),
        (with(&[256], 999), "type number 999"),
    ];
    for (bytes, cause) in cases {
        assert_refused(open(&bytes), cause);
    }
}

#[test]
fn a_header_past_the_limit_is_refused() {
    let dir = tempdir().unwrap();
    let path = dir.path().join("model.gguf");
    fs::write(&path, patched("general.architecture", 24, &(MAX_HEADER_BYTES as u64).to_le_bytes())).unwrap();
    fs::File::options().write(true).open(&path).unwrap().set_len(2 * MAX_HEADER_BYTES as u64).unwrap();
    assert_refused(Gguf::open(&path), "bytes of header");
}

#[test]
fn random_damage_gives_an_error_or_whole_tensors() {
    let mut rng = fastrand::Rng::with_seed(1);
    let file = sample().to_bytes();
    let mut opened = 0;
    for _ in 0..20_000 {
        let mut bytes = file.clone();
        for _ in 0..rng.usize(1..4) {
            bytes[rng.usize(MAGIC.len()..400)] = [0, 1, 0x7f, 0xff, rng.u8(..)][rng.usize(..5)];
        }
        let Ok(shard) = parse::parse(&bytes.into()) else { continue };
        opened += 1;
        for tensor in shard.tensors {
            assert_eq!(tensor.data.len(), tensor.dtype.bytes(tensor.dims.iter().product()));
        }
        if let Ok(Some(words)) = shard.metadata.array::<&str>("words") {
            assert_eq!(words.len(), words.count());
        }
    }
    assert!(opened > 1000, "only {opened} files opened");
}

/// Three shards, of which the first holds only metadata.
fn split_model() -> (TempDir, [PathBuf; 3]) {
    let dir = tempdir().unwrap();
    let paths = [0u16, 1, 2].map(|no| {
        let shard = GgufBuilder::new().set("split.no", no).set("split.count", 3u16).set("split.tensors.count", 2i32);
        let shard = if no == 0 { shard.set("key", 5u8) } else { shard.floats(&format!("t{no}"), &[1], &[no.into()]) };
        let path = dir.path().join(format!("m-0000{}-of-00003.gguf", no + 1));
        shard.write(&path);
        path
    });
    (dir, paths)
}

#[test]
fn a_split_model_opens_from_its_first_shard_or_a_link_to_it() {
    let (dir, paths) = split_model();
    let link = dir.path().join("chat.gguf");
    std::os::unix::fs::symlink(&paths[0], &link).unwrap();
    for path in [&paths[0], &link] {
        let gguf = Gguf::open(path).unwrap();
        assert_eq!(gguf.get("key").unwrap(), Some(5u32));
        assert_eq!(*gguf.tensor("t2").unwrap().data, 2f32.to_le_bytes());
        assert_eq!(gguf.size(), paths.iter().map(|path| path.metadata().unwrap().len()).sum::<u64>());
    }
}

#[test]
fn a_wrong_or_missing_shard_is_named() {
    let (dir, [first, second, third]) = split_model();
    assert_refused(Gguf::open(&second), "shard 2 of a split model; give the path of the first");
    GgufBuilder::new().set("split.no", 2u16).set("split.count", 3u16).write(&third);
    assert_refused(Gguf::open(&first), "1 tensors instead of 2");
    fs::copy(&second, &third).unwrap();
    assert_refused(Gguf::open(&first), "m-00003-of-00003.gguf: the file is damaged: it calls itself shard 2 of 3");
    fs::remove_file(&second).unwrap();
    assert_refused(Gguf::open(&first), "m-00002-of-00003.gguf is missing");
    fs::rename(&first, dir.path().join("m.gguf")).unwrap();
    assert_refused(Gguf::open(&dir.path().join("m.gguf")), "ends in -00001-of-00003.gguf");
}
