use image::{GrayImage, ImageBuffer, Luma, LumaA, Rgb, Rgba, RgbaImage};
use promptd_fixtures::images::{ImageFormat, in_each_format, jpeg, pattern, png, with_segment};

use super::resize::{Filter, resize};
use super::*;
use crate::Image;

fn decoded(file: &[u8]) -> Result<Pixels, Undecodable> {
    let image = Image::new("It", file).unwrap();
    decode(&image, LEAST_DECODING_BYTES).inspect(|pixels| assert_eq!(upright_size(&image), Ok(Size::of(pixels))))
}

fn preprocessor(family: Family, unit: usize, most_tokens: usize) -> ImagePreprocessor {
    ImagePreprocessor { family, unit, side: 8, tiles: 4, least_tokens: 64, most_tokens, fixed_grid: None }
}

#[test]
fn grey_deep_and_transparent_images_become_rgb_on_white() {
    let cases = [
        (png(GrayImage::from_pixel(3, 2, Luma([90]))), [90; 3]),
        (jpeg(GrayImage::from_pixel(3, 2, Luma([90]))), [90; 3]),
        (png(ImageBuffer::from_pixel(3, 2, Rgb([0u16, 0x8080, 0xffff]))), [0, 128, 255]),
        (png(ImageBuffer::from_pixel(3, 2, LumaA([0u8, 0]))), [255; 3]),
        (png(RgbaImage::from_pixel(3, 2, Rgba([0, 55, 255, 102]))), [153, 175, 255]),
    ];
    for (file, colour) in cases {
        assert_eq!(decoded(&file), Ok(Pixels::from_pixel(3, 2, Rgb(colour))));
    }
}

#[test]
fn a_image_that_would_take_more_than_its_budget_is_refused_before_it_is_decoded() {
    let needed = |file: &[u8]| match decode(&Image::new("It", file).unwrap(), LEAST_DECODING_BYTES) {
        Err(Undecodable::OverBudget { needed, .. }) => needed >> 20,
        other => panic!("{:?}", other.map(drop)),
    };
    let mut file = jpeg(pattern(16, 16, 0));
    let frame = file.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap();
    file[frame + 5..frame + 9].copy_from_slice(&[4096u16.to_be_bytes(), 8192u16.to_be_bytes()].concat());
    assert_eq!(needed(&file), 96 + 96);
    // The marker of a progressive frame, and then chroma at half the resolution.
    file[frame + 1] = 0xc2;
    assert_eq!(needed(&file), 96 + 192);
    file[frame + 11] = 0x21;
    assert_eq!(needed(&file), 96 + 128);
}

#[test]
fn a_image_is_turned_as_its_exif_data_says() {
    let stored = jpeg(Pixels::from_fn(32, 16, |x, y| Rgb([if x < 8 && y < 8 { 255 } else { 0 }; 3])));
    // For each orientation, whether the corner that is stored first belongs on the right, and at the bottom.
    for (orientation, (right, bottom)) in (1..).zip([(0, 0), (1, 0), (1, 1), (0, 1)].repeat(2)) {
        let exif =
            [b"Exif\0\0MM\0\x2a\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0", &[orientation][..], &[0; 6]].concat();
        let pixels = decoded(&with_segment(&stored, 0xe1, &exif)).unwrap();
        let (width, height) = pixels.dimensions();
        assert_eq!((width, height), if orientation <= 4 { (32, 16) } else { (16, 32) });
        assert!(pixels.get_pixel(right * (width - 1), bottom * (height - 1))[0] > 200, "{orientation}");
    }
}

#[test]
fn every_format_gives_its_pixels() {
    // Few enough colours for a GIF's palette.
    let pixels = pattern(16, 12, 0);
    for (format, file) in in_each_format(&pixels) {
        let expected = match format {
            ImageFormat::Jpeg => image::load_from_memory(&file).unwrap().into_rgb8(),
            _ => pixels.clone(),
        };
        assert!(decoded(&file) == Ok(expected), "{format:?}");
    }
}

#[test]
fn a_jpeg_needs_neither_its_end_marker_nor_tidy_segments() {
    let file = jpeg(pattern(40, 30, 0));
    let (whole, (body, end)) = (decoded(&file).unwrap(), file.split_at(file.len() - 2));
    let frame = file.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap();
    let variants: [&[&[u8]]; 5] = [
        &[body],
        &[body, &[0xff]],
        &[body, &[0; 500]],
        &[body, &[7; 40], end],
        &[&file[..frame], &[0; 9], &file[frame..]],
    ];
    for (index, parts) in variants.into_iter().enumerate() {
        assert!(decoded(&parts.concat()).as_ref() == Ok(&whole), "{index}");
    }
}

#[test]
fn no_file_that_lacks_pixels_is_decoded() {
    let attempt = |file: &[u8]| decode(&Image::new("It", file).ok()?, LEAST_DECODING_BYTES).ok();
    for (format, file) in in_each_format(&pattern(24, 17, 0)) {
        let whole = attempt(&file).unwrap();
        for len in 0..file.len() {
            assert!(attempt(&file[..len]).is_none_or(|pixels| pixels == whole), "{format:?} at {len}");
        }
    }
    let file = jpeg(pattern(24, 17, 0));
    // The zeros that are kept of a frame's padding can complete its last block, which here starts at (16, 16).
    let before_last_block = |pixels: Pixels| pixels.as_raw()[..3 * (16 * 24 + 16)].to_vec();
    let whole = attempt(&file).map(before_last_block);
    for len in 0..file.len() - 2 {
        assert!(attempt(&[&file[..len], b"\xff\xd9"].concat()).is_none(), "{len} and an end marker");
        let padded = attempt(&[&file[..len], &[0; 2000]].concat()).map(before_last_block);
        assert!(padded.is_none() || padded == whole, "{len} and padding");
    }
}

#[test]
fn random_damage_gives_an_error_or_pixels_of_the_announced_size() {
    let mut rng = fastrand::Rng::with_seed(1);
    for (format, file) in in_each_format(&pattern(12, 9, 0)) {
        let mut refused = 0;
        for _ in 0..300 {
            let mut file = file.clone();
            for _ in 0..3 {
                let at = rng.usize(..file.len().min(if format == ImageFormat::Tiff { usize::MAX } else { 200 }));
                file[at] = rng.u8(..);
            }
            match Image::new("It", &file).ok().and_then(|image| Some((decode(&image, 1 << 20).ok()?, image))) {
                Some((pixels, image)) => assert_eq!(upright_size(&image), Ok(Size::of(&pixels)), "{format:?}"),
                None => refused += 1,
            }
        }
        assert!(refused > 0, "{format:?}");
    }
}

#[test]
fn the_limits_hold_for_formats_that_are_sized_only_by_their_decoders() {
    let [_, _, _, (_, gif), (_, mut bmp), (_, mut tiff), _] = in_each_format(&pattern(4, 4, 0));
    let gif = |side: u16| [&gif[..6], &side.to_le_bytes(), &side.to_le_bytes(), &gif[10..]].concat();
    bmp[18..22].copy_from_slice(&20_000u32.to_le_bytes());
    // A GIF's frame of 4 by 4 pixels does not fit a canvas of 1.
    for file in [gif(6000), gif(1), bmp, b"P6 1 16385 255 ".to_vec()] {
        assert_eq!(decoded(&file).err(), Some(Undecodable::TooLarge));
    }
    assert!(matches!(decoded(&gif(3000)), Err(Undecodable::OverBudget { .. })));

    let compression = tiff.windows(8).position(|entry| entry == [3, 1, 3, 0, 1, 0, 0, 0]).unwrap() + 8;
    tiff[compression] = 7;
    assert_eq!(decoded(&tiff).err(), Some(Undecodable::Unsupported));
}

#[test]
fn damage_that_only_decoding_finds_is_an_error() {
    let mut file = png(pattern(40, 30, 0));
    file[60..90].fill(0xff);
    assert_eq!(decoded(&file), Err(Undecodable::Damaged));
}

/// The expected rows are Pillow's.
#[test]
fn each_filter_scales_as_the_training_data_was() {
    let line = [0, 255, 255, 10, 90, 0, 200];
    let cases: [(_, &[u8]); 4] = [
        (Filter::Bilinear, &[164, 100, 91]),
        (Filter::Bicubic, &[0, 136, 255, 255, 81, 21, 89, 6, 88, 212]),
        (Filter::Lanczos, &[130, 207, 18, 118]),
        (Filter::Lanczos, &[0, 76, 244, 255, 225, 58, 12, 86, 41, 4, 129, 225]),
    ];
    for (filter, expected) in cases {
        let (row, column) = (Size { width: expected.len(), height: 1 }, Size { width: 1, height: expected.len() });
        let across = resize(Pixels::from_fn(7, 1, |x, _| Rgb([line[x as usize]; 3])), row, filter);
        let down = resize(Pixels::from_fn(1, 7, |_, y| Rgb([line[y as usize]; 3])), column, filter);
        for pixels in [across, down] {
            assert_eq!(Vec::from_iter(pixels.pixels().map(|pixel| pixel[1])), expected, "{filter:?}");
        }
    }
}

#[test]
fn no_image_costs_more_than_it_may() {
    let sides = [1, 2, 31, 480, 640, 1081, 16_384];
    for (family, most) in
        [(Family::Qwen, 1), (Family::Qwen, 50), (Family::Qwen, 320), (Family::SmolVlm, 64), (Family::SmolVlm, 500)]
    {
        for size in sides.into_iter().flat_map(|width| sides.map(|height| Size { width, height })) {
            let tokens = preprocessor(family, 32, most).lay_out(size).tokens();
            assert!((1..=most).contains(&tokens), "{family:?} at {size:?} has {tokens} of {most}");
        }
    }
    let tokens =
        |family, unit, most| preprocessor(family, unit, most).lay_out(Size { width: 640, height: 480 }).tokens();
    assert_eq!([64, 320, 2000].map(|most| tokens(Family::Qwen, 32, most)), [9 * 6, 20 * 15, 20 * 15]);
    assert_eq!([319, 320, 2000].map(|most| tokens(Family::SmolVlm, 64, most)), [64, 5 * 64, 13 * 64]);
}

#[test]
fn tiles_come_row_by_row_and_then_the_whole() {
    let tiling = ImagePreprocessor { tiles: 2, ..preprocessor(Family::SmolVlm, 1, 320) }.lay_out(Size::square(16));
    let tiles = tiling.cut(Pixels::from_fn(16, 16, |x, y| Rgb([(x / 8 * 10 + y / 8 * 100) as u8; 3])));
    assert_eq!(Vec::from_iter(tiles.iter().map(|tile| tile.get_pixel(7, 7)[0])), [0, 10, 100, 110, 110]);
    let spell = |piece| if let Piece::Markup(text) = piece { text } else { "*".into() };
    let text: String = tiling.pieces().into_iter().map(spell).collect();
    assert_eq!(
        text.replace("<fake_token_around_image>", "|"),
        "|<row_1_col_1>*|<row_1_col_2>*\n|<row_2_col_1>*|<row_2_col_2>*\n\n|<global-img>*|"
    );
}
