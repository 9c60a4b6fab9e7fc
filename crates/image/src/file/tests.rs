use promptd_fixtures::images::{claiming, jpeg, pattern, png, with_segment};

use super::*;

fn refusal(file: &[u8]) -> ImageError {
    Image::new("It", file).unwrap_err()
}

#[test]
fn a_file_that_is_cut_anywhere_is_refused() {
    let thumbnail = jpeg(pattern(4, 4, 0));
    for file in [png(pattern(20, 9, 0)), with_segment(&jpeg(pattern(20, 9, 0)), 0xe1, &thumbnail)] {
        for len in 8..file.len() {
            assert_eq!(refusal(&file[..len]), ImageError::Invalid("It is truncated.".into()), "{len}");
        }
        assert!(Image::new("It", &file).is_ok() && Image::new("It", &[&file[..], &[0; 9]].concat()).is_ok());
    }
}

#[test]
fn an_unknown_or_oversized_file_is_refused_from_its_header() {
    let file = png(pattern(2, 2, 0));
    assert_eq!(refusal(b"GIF89a"), ImageError::Invalid("It is neither a JPEG nor a PNG.".into()));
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
