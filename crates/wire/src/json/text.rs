//! JSON strings. Large results are nearly all text, so this is where their time goes.

use wide::u8x16;

/// The offset of the first quote, backslash or control character at or after `at`, or the length.
#[inline]
pub(super) fn find_special(bytes: &[u8], mut at: usize) -> usize {
    while let Some(block) = bytes[at..].first_chunk() {
        let block = u8x16::from_array(*block);
        let control = block.min(u8x16::splat(0x1f)).simd_eq(block);
        let found = (block.simd_eq(u8x16::splat(b'"')) | block.simd_eq(u8x16::splat(b'\\')) | control).to_bitmask();
        if found != 0 {
            return at + found.trailing_zeros() as usize;
        }
        at += 16;
    }
    at + bytes[at..].iter().take_while(|&&byte| byte >= 0x20 && byte != b'"' && byte != b'\\').count()
}

/// Appends `text` as a JSON string.
pub(crate) fn write_string(text: &str, out: &mut Vec<u8>) {
    const HEX: &[u8; 16] = b"0123456789abcdef";
    let (bytes, mut start) = (text.as_bytes(), 0);
    out.reserve(bytes.len() + bytes.len() / 8 + 2);
    out.push(b'"');
    loop {
        let at = find_special(bytes, start);
        out.extend_from_slice(&bytes[start..at]);
        match bytes.get(at) {
            None => return out.push(b'"'),
            Some(&byte @ (b'"' | b'\\')) => out.extend_from_slice(&[b'\\', byte]),
            Some(b'\n') => out.extend_from_slice(br"\n"),
            Some(b'\r') => out.extend_from_slice(br"\r"),
            Some(b'\t') => out.extend_from_slice(br"\t"),
            Some(&byte) => {
                out.extend_from_slice(br"\u00");
                out.extend_from_slice(&[HEX[usize::from(byte >> 4)], HEX[usize::from(byte & 15)]]);
            }
        }
        start = at + 1;
    }
}
