//! VCF and BCF files, through noodles. One pass lists the variants and their offsets; any can then be decoded alone.

mod cells;
mod stream;

use std::fmt::Write;
use std::io::{self, BufRead};
use std::path::{Path, PathBuf};

use noodles_vcf::variant::record::AlternateBases;
use rayon::prelude::*;
use {noodles_bcf as bcf, noodles_vcf as vcf};

use self::stream::Stream;
use crate::error::{Error, Result};
use crate::runtime::Monitor;

/// The stored bytes of text that one thread lists at a time.
const PART_BYTES: u64 = 1 << 22;

enum Record {
    Text(vcf::Record),
    Binary(bcf::Record, Box<vcf::header::StringMaps>),
}

pub struct Reader {
    path: PathBuf,
    stream: Stream,
    record: Record,
    /// Where `record` came from.
    offset: Option<u64>,
}

pub struct Listing {
    pub samples: Vec<String>,
    /// A line for each allele but the reference: chromosome, id, position, allele, reference, offset, allele's number.
    pub variants: String,
    pub is_seekable: bool,
}

fn damaged(path: &Path, error: io::Error) -> Error {
    Error::Input(format!("{} is damaged or cut short ({error}); fetch or write it again", path.display()))
}

impl Reader {
    /// With the samples' names.
    pub fn open(path: &Path) -> Result<(Self, Vec<String>)> {
        let mut stream = Stream::open(path).map_err(|error| Error::Input(format!("{}: {error}", path.display())))?;
        let (record, samples) = read_header(&mut stream).map_err(|error| damaged(path, error))?;
        let samples = samples.ok_or_else(|| {
            Error::Input(format!("{} is no VCF or BCF: it lacks the tab-separated line #CHROM POS …", path.display()))
        })?;
        Ok((Self { path: path.into(), stream, record, offset: None }, samples))
    }

    /// Ordinary gzip must be read through. If `offset` is far ahead in it, this goes a short way and returns true.
    pub fn skip_towards(&mut self, offset: u64) -> Result<bool> {
        const STRIDE: u64 = 1 << 25;
        let next = self.stream.offset() + STRIDE;
        let is_far = matches!(self.stream, Stream::Gzip(..)) && offset > next;
        if is_far {
            self.stream.go_to(next).map_err(|error| damaged(&self.path, error))?;
        }
        Ok(is_far)
    }

    /// Writes each sample's copies of an allele of the record at `offset`.
    pub fn decode(&mut self, offset: u64, allele: usize, target: &mut [f32]) -> Result<()> {
        if self.offset != Some(offset) {
            self.stream.go_to(offset).and_then(|()| self.advance()).map_err(|error| damaged(&self.path, error))?;
        }
        let decoded = match &self.record {
            Record::Text(record) => cells::from_text(record.samples().as_ref(), allele, target),
            Record::Binary(record, names) => record.samples().and_then(|samples| {
                cells::from_binary(samples.as_ref(), |key| names.strings().get_index(key), allele, target)
            }),
        };
        decoded.map_err(|error| {
            let place = self.site().map(|site| format!("{}:{}", site.chromosome, site.position)).unwrap_or_default();
            Error::Input(format!("{}, the variant at {place}: {error}", self.path.display()))
        })
    }

    /// Reads the next record, if there is one.
    fn advance(&mut self) -> io::Result<bool> {
        self.offset = Some(self.stream.offset());
        Ok(0 < match &mut self.record {
            Record::Text(record) => vcf::io::Reader::new(&mut self.stream).read_record(record)?,
            Record::Binary(record, _) => bcf::io::Reader::from(&mut self.stream).read_record(record)?,
        })
    }

    fn site(&self) -> io::Result<Site> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let owned = |alleles: &dyn AlternateBases| -> io::Result<_> { alleles.iter().map(|a| Ok(a?.into())).collect() };
        Ok(match &self.record {
            Record::Text(record) => Site {
                chromosome: record.reference_sequence_name().into(),
                id: record.ids().as_ref().into(),
                position: record.variant_start().transpose()?.map_or(0, usize::from),
                reference: record.reference_bases().into(),
                others: owned(&record.alternate_bases())?,
                samples: count_tabs(record.samples().as_ref()),
            },
            Record::Binary(record, names) => Site {
                chromosome: record.reference_sequence_name(names)?.into(),
                id: text(record.ids().as_ref()),
                position: record.variant_start().transpose()?.map_or(0, usize::from),
                reference: text(record.reference_bases().as_ref()),
                others: owned(&record.alternate_bases())?,
                samples: vcf::variant::record::Samples::len(&record.samples()?),
            },
        })
    }

    /// The lines of [`Listing::variants`] for the records from here that begin no later than `end`.
    fn list_to(&mut self, end: u64, samples: usize, monitor: &Monitor) -> io::Result<String> {
        let mut lines = String::new();
        while self.stream.offset() <= end && monitor.check().is_ok() {
            let offset = self.stream.offset();
            if matches!((&self.record, self.stream.fill_buf()?), (Record::Text(_), [b'\n' | b'\r', ..])) {
                self.stream.skip_until(b'\n')?;
                continue;
            }
            if !self.advance()? {
                break;
            }
            let Site { chromosome, id, position, reference, mut others, samples: found } = self.site()?;
            if found != samples {
                let fault = format!("the variant at {chromosome}:{position} has {found} of the {samples} samples");
                return Err(io::Error::other(fault));
            }
            others.resize(others.len().max(1), ".".into());
            let id = if id.is_empty() { "." } else { &id };
            for (number, allele) in (1..).zip(others) {
                writeln!(lines, "{chromosome}\t{id}\t{position}\t{allele}\t{reference}\t{offset}\t{number}")
                    .map_err(io::Error::other)?;
            }
        }
        Ok(lines)
    }
}

struct Site {
    chromosome: String,
    id: String,
    position: usize,
    reference: String,
    others: Vec<String>,
    samples: usize,
}

fn count_tabs(text: &str) -> usize {
    let in_run = |run: &[u8]| usize::from(run.iter().map(|&byte| u8::from(byte == b'\t')).sum::<u8>());
    text.trim_end().as_bytes().chunks(128).map(in_run).sum()
}

/// An empty record of the file's kind, and the samples if the header names them.
fn read_header(stream: &mut Stream) -> io::Result<(Record, Option<Vec<String>>)> {
    if stream.fill_buf()?.starts_with(b"BCF") {
        let header = bcf::io::Reader::from(stream).read_header()?;
        let record = Record::Binary(bcf::Record::default(), Box::new(header.string_maps().clone()));
        return Ok((record, Some(header.sample_names().iter().cloned().collect())));
    }
    if stream.fill_buf()?.starts_with("\u{feff}".as_bytes()) {
        stream.consume(3);
    }
    // Only the last line matters, so the many headers that bend the standard are not parsed.
    let last = vcf::io::Reader::new(stream).header_reader().split(b'\n').try_fold(Vec::new(), |_, line| line)?;
    let last = String::from_utf8_lossy(&last);
    let samples = last.starts_with("#CHROM\t").then(|| last.trim_end().split('\t').skip(9).map(Into::into).collect());
    Ok((Record::Text(vcf::Record::default()), samples))
}

/// Reads the whole file once, which also checks it.
pub fn list(path: &Path, monitor: &Monitor) -> Result<Listing> {
    let (reader, samples) = Reader::open(path)?;
    let mut ends = reader.stream.entrances(path, PART_BYTES).map_err(|error| damaged(path, error))?;
    // A line can be found from anywhere; a binary record cannot.
    ends.retain(|&end| end > reader.stream.offset() && matches!(reader.record, Record::Text(_)));
    ends.push(u64::MAX);
    monitor.begin("Listing the variants", ends.len());
    let parts = ends.par_iter().enumerate().map(|(part, &end)| {
        let mut reader = Reader::open(path)?.0;
        let mut list = || {
            if part > 0 {
                reader.stream.go_to(ends[part - 1])?;
                reader.stream.skip_until(b'\n')?;
            }
            reader.list_to(end, samples.len(), monitor)
        };
        let lines = list().map_err(|error| damaged(path, error))?;
        monitor.step().map(|()| lines)
    });
    let variants = parts.collect::<Result<Vec<_>>>()?.concat();
    Ok(Listing { samples, variants, is_seekable: !matches!(reader.stream, Stream::Gzip(..)) })
}
