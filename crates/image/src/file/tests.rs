use promptd_fixtures::images::{claiming, in_each_format, jpeg, pattern, png, with_segment};

use super::*;

fn refusal(file: &[u8]) -> ImageError {
    Image::new("It", file).unwrap_err()
}

#[test]
fn a_file_that_is_cut_is_refused_on_arrival_unless_only_its_last_scan_is() {
    let [(_, plain), (_, png), (_, webp), ..] = in_each_format(&pattern(20, 9, 0));
    let jpeg = with_segment(&plain, 0xe1, &jpeg(pattern(4, 4, 0)));
    let scan = jpeg.windows(2).rposition(|marker| marker == [0xff, 0xda]).unwrap() + 14;
    for (cuts, file) in [(8..png.len(), png), (12..webp.len(), webp), (8..scan, jpeg)] {
        for len in cuts {
            assert_eq!(refusal(&file[..len]), ImageError::Invalid("It is truncated.".into()), "{len}");
        }
        assert!(Image::new("It", &file).is_ok() && Image::new("It", &[&file[..], &[0; 9]].concat()).is_ok());
    }
}

#[test]
fn an_unknown_or_oversized_file_is_refused_from_its_header() {
    let file = png(pattern(2, 2, 0));
    assert_eq!(refusal(b"\0\0\0\x18ftypheic").to_string(), "It is not a JPEG, PNG, WebP, GIF, BMP, TIFF or PNM file.");
    assert_eq!(refusal(&claiming(&file, 0, 2)), ImageError::Invalid("It is damaged.".into()));
    assert!(Image::new("It", &claiming(&file, MAX_SIDE, 2048)).is_ok());
    let wide_jpeg = with_segment(&jpeg(pattern(2, 2, 0)), 0xc0, &[8, 0, 1, 0xff, 0xff, 1]);
    for (file, cause) in [
        (claiming(&file, MAX_SIDE, 2049), "has 16384 by 2049 pixels"),
        (claiming(&file, 1, MAX_SIDE + 1), "has 1 by 16385 pixels"),
        (claiming(&file, u32::MAX, u32::MAX), "has 4294967295 by"),
        (wide_jpeg, "has 65535 by 1 pixels"),
        ([file, vec![0; MAX_IMAGE_BYTES]].concat(), "is larger than the limit"),
    ] {
        let error = refusal(&file);
        assert!(matches!(&error, ImageError::TooLarge(message) if message.contains(cause)), "{error}");
    }
}

#[test]
fn a_jpeg_needs_all_its_scans_with_an_end_marker_or_without() {
    // A grey frame, and for each scan its first and last coefficient and the bit that it ends at.
    let file = |frame: u8, components: u8, scans: &[[u8; 3]]| {
        let mut file = vec![0xff, 0xd8, 0xff, frame, 0, 8 + 3 * components, 8, 0, 8, 0, 8, components];
        file.extend((0..components).flat_map(|id| [id, 0x11, 0]));
        file.extend(scans.iter().flat_map(|band| [&[0xff, 0xda, 0, 8, 1, 0, 0][..], band, &[0x55]].concat()));
        file
    };
    let progression = [[0, 0, 0], [1, 63, 1], [1, 63, 0x10]];
    assert!(Image::new("It", &file(0xc2, 1, &progression)).is_ok());
    assert!(Image::new("It", &file(0xc0, 3, &[[0, 63, 0]; 3])).is_ok());
    for file in [file(0xc2, 1, &progression[..2]), file(0xc0, 3, &[[0, 63, 0]; 2])] {
        for end in [&b""[..], b"\xff\xd9"] {
            assert_eq!(refusal(&[&file[..], end].concat()).to_string(), "It is truncated.");
        }
    }
}

#[test]
fn a_webp_whose_parts_claim_more_than_its_whole_is_refused() {
    let chunk = |kind: &[u8], body: &[u8]| [kind, &(body.len() as u32).to_le_bytes(), body].concat();
    let canvas = chunk(b"VP8X", &[0, 0, 0, 0, 15, 0, 0, 15, 0, 0]);
    let webp = |part: &[u8]| chunk(b"RIFF", &[b"WEBP", &canvas[..], part].concat());
    let frame = |width| chunk(b"VP8 ", &[0, 0, 0, 0x9d, 1, 0x2a, width, 0, 16, 0]);
    assert!(Image::new("It", &webp(&frame(16))).is_ok());
    for part in [frame(17), chunk(b"ANMF", &[vec![0; 16], frame(17)].concat())] {
        assert_eq!(refusal(&webp(&part)).to_string(), "It is damaged.");
    }
    assert_eq!(refusal(&webp(b"EXIF\0\0\0\x7f")).to_string(), "It is truncated.");
}

#[test]
fn text_that_starts_as_an_image_does_stays_text() {
    for (format, file) in in_each_format(&pattern(5, 4, 0)) {
        assert!(Image::is_announced_by(&file) && Image::has_signature(&file[..Image::SIGNATURE_BYTES]), "{format:?}");
    }
    assert!(Image::is_announced_by(&[&b"P5\n8 8\n255\n"[..], &[b'a'; 64]].concat()));
    for text in [
        "GIF89a is what?\0",
        "BMW or Audi, which is the faster?",
        "P5 1 2 3 and so on",
        "P6 is my bay",
        "RIFF or WEBP?",
    ] {
        assert!(!Image::is_announced_by(text.as_bytes()), "{text}");
    }
}
