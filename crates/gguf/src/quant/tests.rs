//! The fingerprints here are of what llama.cpp's Python package, `gguf`, makes of the same input.

use super::*;

fn noise(len: usize) -> impl Iterator<Item = u8> {
    let step = |state: &u32| Some(state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223));
    std::iter::successors(Some(1), step).skip(1).take(len).map(|state| state.to_be_bytes()[0])
}

fn fingerprint(words: impl Iterator<Item = u32>) -> u32 {
    words.fold(0, |hash, word| hash.wrapping_mul(31).wrapping_add(word))
}

#[test]
fn every_type_decodes_to_the_same_bits_as_in_llama_cpp() {
    let expected = [
        (DType::F32, 0x75a9090c),
        (DType::F16, 0xf8a82000),
        (DType::BF16, 0x135d0000),
        (DType::Q8_0, 0xaf3c2fc0),
        (DType::Q4_0, 0xea707c00),
        (DType::Q4_1, 0x61396083),
        (DType::Q5_0, 0x595b5800),
        (DType::Q5_1, 0x74124aa7),
        (DType::Q2_K, 0x288312ca),
        (DType::Q3_K, 0xdc1530c0),
        (DType::Q4_K, 0x8b090dce),
        (DType::Q5_K, 0x236b58aa),
        (DType::Q6_K, 0xdd6f17a6),
        (DType::IQ2_XXS, 0xddd3c7a4),
        (DType::IQ2_XS, 0x9a1c69ac),
        (DType::IQ2_S, 0x8a8c0aa4),
        (DType::IQ3_XXS, 0x6f749cb0),
        (DType::IQ3_S, 0x98d99b50),
        (DType::IQ4_NL, 0xc195e940),
        (DType::IQ4_XS, 0x8ded1092),
        (DType::MXFP4, 0x28e00000),
    ];
    let found = DType::ALL.map(|dtype| {
        let mut values = [0.0; 2048];
        dequantize(dtype, &noise(dtype.bytes(values.len())).collect::<Vec<_>>(), &mut values);
        // Adding zero drops the sign of a negative zero.
        (dtype, fingerprint(values.iter().filter(|value| value.is_finite()).map(|value| (value + 0.0).to_bits())))
    });
    assert_eq!(found, expected);
}

#[test]
fn encoders_write_the_same_bytes_as_in_llama_cpp() {
    let expected =
        [(DType::F32, 0xdeeb7cff), (DType::F16, 0x08cc3ffe), (DType::Q8_0, 0xfbd27e39), (DType::Q4_0, 0x2bbe0fc8)];
    let mut values: Vec<f32> = noise(2048).map(|byte| (f32::from(byte) - 128.0) / 37.0).collect();
    values[..32].fill(0.0);
    let found = expected.map(|(dtype, _)| {
        let mut bytes = Vec::new();
        quantize(dtype, &values, &mut bytes);
        (dtype, fingerprint(bytes.into_iter().map(u32::from)))
    });
    assert_eq!(found, expected);
}
