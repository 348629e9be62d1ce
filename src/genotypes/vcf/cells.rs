//! From a record's `DS` and `GT` to the copies of one allele.
//!
//! noodles hands over the samples' part of a record as it is stored. Its own view of a cell allocates and looks the
//! field up in the header, which would take ten times as long as all the rest.

use std::hint::select_unpredictable;
use std::io::{Error, Result};

/// A genotype, as far as one allele is concerned.
#[derive(Clone, Copy, Default)]
struct Call {
    ploidy: u32,
    copies: u32,
    is_partial: bool,
}

impl Call {
    #[inline(always)]
    fn with(self, found: Option<usize>, counted: usize) -> Self {
        let copies = self.copies + u32::from(found == Some(counted));
        Self { ploidy: self.ploidy + 1, copies, is_partial: self.is_partial | found.is_none() }
    }
}

/// Gives each sample a value from 0 to 2, or NaN. As in a `.bed`, a haploid call counts twice.
#[derive(Default)]
struct Scale {
    has_haploids: bool,
    /// Samples whose `GT` is a lone dot, which some programs write for any ploidy.
    undecided: Vec<usize>,
}

impl Scale {
    #[inline(always)]
    fn copies(&mut self, sample: usize, call: Call, dosage: Option<f32>) -> Result<f32> {
        let called = if call.is_partial { f32::NAN } else { call.copies as f32 };
        match call.ploidy {
            2 => Ok(dosage.unwrap_or(called)),
            0 => Ok(dosage.unwrap_or(f32::NAN)),
            1 if call.is_partial => {
                self.undecided.push(sample);
                Ok(dosage.unwrap_or(f32::NAN))
            }
            1 => {
                self.has_haploids = true;
                Ok(2.0 * dosage.unwrap_or(called))
            }
            _ => Err(Error::other(format!("sample {} has more than two alleles", sample + 1))),
        }
    }

    fn finish(self, target: &mut [f32]) {
        self.undecided.iter().filter(|_| self.has_haploids).for_each(|&sample| target[sample] *= 2.0);
    }
}

/// `text` is a VCF line from its FORMAT column on. `allele` counts from the reference's 0.
pub fn from_text(text: &str, allele: usize, target: &mut [f32]) -> Result<()> {
    let (keys, cells) = text.trim_end().split_once('\t').unwrap_or_default();
    let place = |wanted| keys.split(':').position(|key| key == wanted);
    let (call_field, dosage_field) = (place("GT"), place("DS"));
    let last_field = call_field.max(dosage_field).ok_or_else(no_genotypes)?;
    let (mut cursor, mut scale) = (Cursor { text: cells.as_bytes(), at: 0 }, Scale::default());
    let is_usual = allele == 1 && call_field == Some(0) && last_field <= 1;
    let mut sample = 0;
    while sample < target.len() {
        if is_usual {
            sample += cursor.usual_cells(dosage_field.is_some(), &mut target[sample..]);
        }
        let Some(target) = target.get_mut(sample) else { break };
        let (mut call, mut dosage, mut field) = (Call::default(), None, 0);
        let fault = |key| Error::other(format!("the {key} of sample {} cannot be read", sample + 1));
        loop {
            if call_field == Some(field) {
                call = cursor.call(allele).ok_or_else(|| fault("GT"))?;
            } else if dosage_field == Some(field) {
                dosage = cursor.dosage(allele).ok_or_else(|| fault("DS"))?;
            } else {
                cursor.skip_to(b':');
            }
            if cursor.peek() == b'\t' || field == last_field {
                break;
            }
            (cursor.at, field) = (cursor.at + 1, field + 1);
        }
        cursor.skip_to(b'\t');
        cursor.at += 1;
        *target = scale.copies(sample, call, dosage)?;
        sample += 1;
    }
    scale.finish(target);
    Ok(())
}

struct Cursor<'a> {
    text: &'a [u8],
    at: usize,
}

impl Cursor<'_> {
    #[inline(always)]
    fn peek(&self) -> u8 {
        self.text.get(self.at).copied().unwrap_or(b'\t')
    }

    /// It never leaves the cell.
    #[inline(always)]
    fn skip_to(&mut self, mark: u8) {
        while self.peek() != mark && self.peek() != b'\t' {
            self.at += 1;
        }
    }

    /// The number that the next digits make, after `start`, and how many they are.
    #[inline(always)]
    fn digits(&mut self, start: usize) -> (usize, usize) {
        let (mut number, first) = (start, self.at);
        while self.peek().is_ascii_digit() {
            number = number.wrapping_mul(10).wrapping_add(usize::from(self.peek() - b'0'));
            self.at += 1;
        }
        (number, self.at - first)
    }

    /// Reads cells for the first alternative allele while they begin like `0/1` or `0|1:0.95`, and counts them.
    ///
    /// Nearly all do, so this takes no branch that depends on the values.
    fn usual_cells(&mut self, has_dosages: bool, target: &mut [f32]) -> usize {
        let (text, mut at) = (self.text, self.at);
        let mut count = 0;
        while let (Some(target), Some(cell)) =
            (target.get_mut(count), text.get(at..).and_then(<[u8]>::first_chunk::<16>))
        {
            let [a, mark, b, after, whole, point, ref decimals @ .., _, _] = *cell;
            let is_allele = |byte: u8| byte.is_ascii_digit() | (byte == b'.');
            let mut is_usual = is_allele(a) & is_allele(b) & ((mark == b'/') | (mark == b'|'));
            let copies = f32::from(u8::from(a == b'1') + u8::from(b == b'1')).to_bits();
            let (mut bits, mut length) =
                (select_unpredictable((a == b'.') | (b == b'.'), f32::NAN.to_bits(), copies), 3);
            if has_dosages {
                let (fraction, places) = leading_decimals(*decimals);
                let (fraction, places) = select_unpredictable(point == b'.', (fraction, places + 1), (0, 0));
                let dosage = f32::from(whole & 15) + fraction as f32 * 1e-8;
                is_usual &= (after != b':') | whole.is_ascii_digit();
                bits = select_unpredictable(after == b':', dosage.to_bits(), bits);
                length = select_unpredictable(after == b':', 5 + places, length);
            }
            if !(is_usual & ((cell[length] == b'\t') | (cell[length] == b':'))) {
                break;
            }
            at += length;
            while text.get(at).is_some_and(|&byte| byte != b'\t') {
                at += 1;
            }
            (*target, at, count) = (f32::from_bits(bits), at + 1, count + 1);
        }
        self.at = at;
        count
    }

    #[inline(always)]
    fn call(&mut self, allele: usize) -> Option<Call> {
        let mut call = Call::default();
        self.at += usize::from(matches!(self.peek(), b'/' | b'|'));
        loop {
            let (number, length) = self.digits(0);
            if length == 0 {
                (self.peek() == b'.').then(|| self.at += 1)?;
            }
            call = call.with((length > 0).then_some(number), allele);
            match self.peek() {
                b'/' | b'|' => self.at += 1,
                end => return matches!(end, b':' | b'\t').then_some(call),
            }
        }
    }

    /// The allele's entry of a list that has one for each but the reference. The inner `None` is a dot.
    #[inline(always)]
    fn dosage(&mut self, allele: usize) -> Option<Option<f32>> {
        const TENTHS: [f32; 10] = [1.0, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9];
        let start = self.at;
        let (whole, length) = self.digits(0);
        self.at += usize::from(self.peek() == b'.');
        let (number, places) = self.digits(whole);
        if allele == 1 && length == 1 && places < TENTHS.len() && matches!(self.peek(), b':' | b'\t') {
            return Some(Some(number as i64 as f32 * TENTHS[places]));
        }
        self.skip_to(b':');
        match str::from_utf8(self.text.get(start..self.at)?).ok()? {
            "." | "" => Some(None),
            list => match list.split(',').nth(allele - 1)? {
                "." => Some(None),
                entry => entry.parse().ok().map(Some),
            },
        }
    }
}

/// The digits that `bytes` begin with, as a number of hundred-millionths, and how many they are.
#[inline(always)]
fn leading_decimals(bytes: [u8; 8]) -> (i32, usize) {
    const EACH: u64 = u64::MAX / 255;
    let digits = u64::from_le_bytes(bytes) ^ (EACH * 0x30);
    let others = (digits.wrapping_add(EACH * 0x76) | digits) & (EACH * 0x80);
    let digits = digits & ((others & others.wrapping_neg()) >> 7).wrapping_sub(1);
    // Neighbours join into pairs, fours and then all eight.
    let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff_00ff_00ff;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    (fours as i32 * 10_000 + (fours >> 32) as i32, others.trailing_zeros() as usize / 8)
}

/// A BCF field: each sample has `count` values of `width` bytes.
struct Field<'a> {
    is_float: bool,
    width: usize,
    count: usize,
    values: &'a [u8],
}

fn integer(bytes: &[u8]) -> i32 {
    match *bytes {
        [a] => i32::from(a as i8),
        [a, b] => i32::from(i16::from_le_bytes([a, b])),
        [a, b, c, d] => i32::from_le_bytes([a, b, c, d]),
        _ => -1,
    }
}

impl<'a> Field<'a> {
    fn take(bytes: &mut &'a [u8], samples: usize) -> Option<Self> {
        let descriptor = *bytes.split_off_first()?;
        let count = if descriptor >> 4 == 15 { Self::take_number(bytes)? } else { usize::from(descriptor >> 4) };
        let width = *[0, 1, 2, 4, 0, 4, 0, 1].get(usize::from(descriptor & 15))?;
        let values = bytes.split_off(..count * width * samples)?;
        Some(Self { is_float: descriptor & 15 == 5, width, count, values })
    }

    fn take_number(bytes: &mut &'a [u8]) -> Option<usize> {
        (bytes.first()? >> 4 == 1).then(|| usize::try_from(integer(Self::take(bytes, 1)?.values)).ok())?
    }

    #[inline(always)]
    fn get(&self, sample: usize, entry: usize) -> i32 {
        integer(&self.values[(sample * self.count + entry) * self.width..][..self.width])
    }
}

/// `bytes` are a BCF record's fields, and `name` looks their keys up.
pub fn from_binary<'a>(
    mut bytes: &[u8],
    name: impl Fn(usize) -> Option<&'a str>,
    allele: usize,
    target: &mut [f32],
) -> Result<()> {
    let (mut calls, mut dosages, mut scale) = (None, None, Scale::default());
    while !bytes.is_empty() {
        let (key, field) = (Field::take_number(&mut bytes), Field::take(&mut bytes, target.len()));
        match key.zip(field).map(|(key, field)| (name(key), field)) {
            Some((Some("GT"), field)) => calls = Some(field),
            Some((Some("DS"), field)) if field.is_float => dosages = Some(field),
            Some((Some("DS"), _)) => return Err(Error::other("DS is not declared as Float")),
            Some(_) => {}
            None => return Err(Error::other("its fields do not fit its length")),
        }
    }
    calls.as_ref().or(dosages.as_ref()).ok_or_else(no_genotypes)?;
    let dosages = dosages.filter(|field| allele <= field.count);
    for (sample, target) in target.iter_mut().enumerate() {
        let call = calls.as_ref().map_or_else(Call::default, |field| {
            // Negative codes pad a shorter call. The rest are twice the allele's number plus two, and a bit for phase.
            let codes = (0..field.count).map(|entry| field.get(sample, entry)).filter(|&code| code >= 0);
            codes.fold(Call::default(), |call, code| call.with((code as usize / 2).checked_sub(1), allele))
        });
        let dosage = dosages.as_ref().map(|field| f32::from_bits(field.get(sample, allele - 1) as u32));
        *target = scale.copies(sample, call, dosage.filter(|dosage| !dosage.is_nan()))?;
    }
    scale.finish(target);
    Ok(())
}

fn no_genotypes() -> Error {
    Error::other("it has neither DS nor GT")
}
