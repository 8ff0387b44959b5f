//! JSON strings. Large results are nearly all text, so this is where their time goes.

use wide::u8x16;

const BLOCK: usize = 32;

/// One bit for each quote, backslash or control character, the first byte's lowest.
#[inline]
fn specials(block: &[u8; BLOCK]) -> u32 {
    let of_half = |half: &[u8; 16]| {
        let half = u8x16::from_array(*half);
        let control = half.min(u8x16::splat(0x1f)).simd_eq(half);
        (half.simd_eq(u8x16::splat(b'"')) | half.simd_eq(u8x16::splat(b'\\')) | control).to_bitmask()
    };
    let halves = block.as_chunks().0;
    of_half(&halves[0]) | of_half(&halves[1]) << 16
}

/// The [`specials`] of the block that starts at `at`. Past the end, every byte counts as one.
#[inline]
fn specials_at(bytes: &[u8], at: usize) -> u32 {
    let rest = bytes.get(at..).unwrap_or_default();
    if let Some(block) = rest.first_chunk() {
        return specials(block);
    }
    match bytes.last_chunk() {
        Some(last) => ((u64::from(specials(last)) | u64::MAX << BLOCK) >> (BLOCK - rest.len())) as u32,
        None => specials(&std::array::from_fn(|index| rest.get(index).copied().unwrap_or(0))),
    }
}

/// From just inside a string's opening quote, finds its closing one, and tells whether it has escapes. The error is
/// the offset of what may not be in a string.
#[inline(always)]
pub(super) fn find_end(bytes: &[u8], start: usize) -> Result<(usize, bool), usize> {
    // Most strings are short and plain.
    match bytes.get(start..).and_then(<[_]>::first_chunk).map(|block| start + specials(block).trailing_zeros() as usize)
    {
        Some(first) if bytes.get(first) == Some(&b'"') => Ok((first, false)),
        _ => find_distant_end(bytes, start),
    }
}

#[inline(never)]
fn find_distant_end(bytes: &[u8], start: usize) -> Result<(usize, bool), usize> {
    let (mut block, mut next) = (start, start);
    loop {
        let mut found = specials_at(bytes, block);
        while found != 0 {
            let at = block + found.trailing_zeros() as usize;
            found &= found - 1;
            match bytes[at.min(bytes.len())..] {
                _ if at < next => {}
                [b'"', ..] => return Ok((at, next != start)),
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => next = at + 2,
                [b'\\', b'u', a, b, c, d, ..] if [a, b, c, d].iter().all(u8::is_ascii_hexdigit) => next = at + 6,
                _ => return Err(at),
            }
        }
        block += BLOCK;
    }
}

/// Appends `text` as a JSON string.
pub(crate) fn write_string(text: &str, out: &mut Vec<u8>) {
    let (bytes, mut written) = (text.as_bytes(), 0);
    out.reserve(bytes.len() + bytes.len() / 8 + 2);
    out.push(b'"');
    let mut escape_at = |at: usize| {
        // Copying a whole block and taking some back is quicker than a short copy of unknown length.
        match bytes[written..].first_chunk::<BLOCK>().filter(|_| at - written <= BLOCK) {
            Some(block) => {
                out.extend_from_slice(block);
                out.truncate(out.len() - BLOCK + (at - written));
            }
            None => out.extend_from_slice(&bytes[written..at]),
        }
        write_escape(bytes[at], out);
        written = at + 1;
    };
    let (blocks, rest) = bytes.as_chunks();
    for (index, block) in blocks.iter().enumerate() {
        let mut found = specials(block);
        while found != 0 {
            escape_at(index * BLOCK + found.trailing_zeros() as usize);
            found &= found - 1;
        }
    }
    let is_special = |byte: &u8| (*byte < 0x20) | (*byte == b'"') | (*byte == b'\\');
    if rest.iter().fold(false, |any, byte| any | is_special(byte)) {
        (blocks.len() * BLOCK..bytes.len()).filter(|at| is_special(&bytes[*at])).for_each(escape_at);
    }
    out.extend_from_slice(&bytes[written..]);
    out.push(b'"');
}

#[inline]
fn write_escape(byte: u8, out: &mut Vec<u8>) {
    const HEX: &[u8; 16] = b"0123456789abcdef";
    let letter = match byte {
        b'\n' => b'n',
        b'\r' => b'r',
        b'\t' => b't',
        b'"' | b'\\' => byte,
        _ => {
            return out.extend_from_slice(&[
                b'\\',
                b'u',
                b'0',
                b'0',
                HEX[usize::from(byte >> 4)],
                HEX[usize::from(byte & 15)],
            ]);
        }
    };
    out.extend_from_slice(&[b'\\', letter]);
}
