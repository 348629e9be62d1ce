//! A file's content, whatever its compression, with offsets to come back to.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use flate2::read::MultiGzDecoder;
use noodles_bgzf as bgzf;

/// The bytes of a BGZF block's header, of which the last two give its length.
const BLOCK_HEADER: usize = 18;
/// The length of the empty block that ends a BGZF file.
const LAST_BLOCK: u64 = 28;
const BUFFER: usize = 1 << 16;

pub enum Stream {
    /// With the bytes consumed so far.
    Plain(BufReader<File>, u64),
    Blocked(bgzf::io::Reader<File>),
    /// Ordinary gzip, which can only go forward.
    Gzip(Box<BufReader<MultiGzDecoder<File>>>, u64),
}

impl Stream {
    pub fn open(path: &Path) -> io::Result<Self> {
        let (mut file, mut start) = (File::open(path)?, Vec::new());
        file.by_ref().take(BLOCK_HEADER as u64).read_to_end(&mut start)?;
        file.rewind()?;
        Ok(match start[..] {
            [0x1f, 0x8b, _, 4, .., b'B', b'C', _, _, _, _] => Self::Blocked(bgzf::io::Reader::new(file)),
            [0x1f, 0x8b, ..] => Self::Gzip(Box::new(BufReader::with_capacity(BUFFER, MultiGzDecoder::new(file))), 0),
            _ => Self::Plain(BufReader::with_capacity(BUFFER, file), 0),
        })
    }

    pub fn offset(&self) -> u64 {
        match self {
            Self::Plain(_, offset) | Self::Gzip(_, offset) => *offset,
            Self::Blocked(reader) => reader.virtual_position().into(),
        }
    }

    pub fn go_to(&mut self, target: u64) -> io::Result<()> {
        let here = self.offset();
        match self {
            Self::Plain(reader, offset) => {
                *offset = target;
                reader.seek_relative(target as i64 - here as i64)
            }
            Self::Blocked(reader) if target < here || target >> 16 != here >> 16 => {
                reader.seek(target.into()).map(drop)
            }
            _ => {
                let ahead = target.checked_sub(here).ok_or(io::ErrorKind::NotSeekable)?;
                io::copy(&mut self.take(ahead), &mut io::sink()).map(drop)
            }
        }
    }

    /// Offsets about `spacing` stored bytes apart, at which the content can be entered. Refuses a cut BGZF file.
    pub fn entrances(&self, path: &Path, spacing: u64) -> io::Result<Vec<u64>> {
        let mut file = File::open(path)?;
        let size = file.metadata()?.len();
        match self {
            Self::Gzip(..) => Ok(Vec::new()),
            Self::Plain(..) => Ok((0..size).step_by(spacing as usize).collect()),
            Self::Blocked(_) => {
                let (mut starts, mut start, mut length, mut header) = (vec![0], 0, 0, [0; BLOCK_HEADER]);
                while start < size {
                    file.seek(SeekFrom::Start(start))?;
                    file.read_exact(&mut header)?;
                    if header[..2] != [0x1f, 0x8b] {
                        return Err(io::Error::other(format!("no compressed block begins at byte {start}")));
                    }
                    if start >= starts[starts.len() - 1] + spacing {
                        starts.push(start);
                    }
                    length = 1 + u64::from(u16::from_le_bytes([header[16], header[17]]));
                    start += length;
                }
                if start != size || length != LAST_BLOCK {
                    return Err(io::Error::other("bgzip's end-of-file mark is missing"));
                }
                Ok(starts.into_iter().map(|start| start << 16).collect())
            }
        }
    }
}

impl BufRead for Stream {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        match self {
            Self::Plain(reader, _) => reader.fill_buf(),
            Self::Blocked(reader) => reader.fill_buf(),
            Self::Gzip(reader, _) => reader.fill_buf(),
        }
    }

    fn consume(&mut self, amount: usize) {
        match self {
            Self::Plain(reader, _) => reader.consume(amount),
            Self::Blocked(reader) => reader.consume(amount),
            Self::Gzip(reader, _) => reader.consume(amount),
        }
        if let Self::Plain(_, offset) | Self::Gzip(_, offset) = self {
            *offset += amount as u64;
        }
    }
}

impl Read for Stream {
    fn read(&mut self, target: &mut [u8]) -> io::Result<usize> {
        let amount = self.fill_buf()?.read(target)?;
        self.consume(amount);
        Ok(amount)
    }
}
