//! Memory-mapped PLINK 1 `.bed` files: three magic bytes, and then packed calls.

use std::fs::File;
use std::path::Path;

use memmap2::Mmap;

use crate::error::{Error, Result};

pub const MAGIC: [u8; 3] = [0x6c, 0x1b, 0x01];

/// Maps a file after checking its header and length.
pub fn map(path: &Path, variants: usize, samples: usize) -> Result<Mmap> {
    let fault = |fault: String| Error::Input(format!("{}: {fault}", path.display()));
    let file = File::open(path).map_err(|error| fault(error.to_string()))?;
    // SAFETY: the map is only read, and any bytes are valid codes. If another process shortens the file
    // meanwhile, the job fails (see `runtime::mapped`).
    #[allow(unsafe_code)]
    let map = unsafe { Mmap::map(&file) }.map_err(|error| fault(format!("cannot be mapped into memory ({error})")))?;
    let header = &map[..map.len().min(MAGIC.len())];
    if header != MAGIC {
        let remedy = match header {
            [0x6c, 0x1b, 0x00] => "it is in the old sample-major layout; rewrite it with plink --make-bed",
            [0x6c, 0x1b, _] => "it looks like a .pgen file; convert it with plink2 --make-bed",
            [0x1f, 0x8b, _] => "it is compressed; unpack it",
            _ => "it is not a PLINK 1 binary genotype file",
        };
        return Err(fault(format!("the header should be the bytes {MAGIC:02x?} but is {header:02x?}: {remedy}")));
    }
    let expected = MAGIC.len() as u128 + variants as u128 * samples.div_ceil(4) as u128;
    if map.len() as u128 != expected {
        return Err(fault(format!(
            "its length should be {expected} bytes, for the .bim's {variants} variants and the .fam's {samples} \
             samples, but is {} bytes; it is cut short, or the three files do not belong together",
            map.len()
        )));
    }
    Ok(map)
}
