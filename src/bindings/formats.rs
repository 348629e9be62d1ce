//! Bindings for genotype files that must be decoded. Python's threads share that work, since two readers live there.

use std::path::PathBuf;

use numpy::{PyReadonlyArray1, PyReadonlyArray2, PyReadwriteArray2, PyUntypedArrayMethods};
use pyo3::prelude::*;

use super::run::Run;
use crate::error::require;
use crate::genotypes::{encode, round_to_calls, vcf};

/// The samples, the variants as tab-separated text, and whether the file can be entered anywhere.
#[pyfunction]
fn vcf_list(py: Python<'_>, path: PathBuf, run: Run) -> PyResult<(Vec<String>, Vec<u8>, bool)> {
    let listing = run.call(py, |monitor| vcf::list(&path, monitor))?;
    Ok((listing.samples, listing.variants.into_bytes(), listing.is_seekable))
}

#[pyclass(module = "hetreg._core")]
struct VcfReader(vcf::Reader);

#[pymethods]
impl VcfReader {
    #[new]
    fn open(path: PathBuf) -> PyResult<Self> {
        Ok(Self(vcf::Reader::open(&path)?.0))
    }

    /// Fills a row of `copies` for each record's offset and allele, unless `is_stopped` says so on a long way.
    fn read(
        &mut self,
        offsets: PyReadonlyArray1<i64>,
        alleles: PyReadonlyArray1<i64>,
        mut copies: PyReadwriteArray2<f32>,
        is_stopped: Py<PyAny>,
    ) -> PyResult<()> {
        let (py, samples) = (offsets.py(), copies.shape()[1].max(1));
        let rows = offsets.as_slice()?.iter().zip(alleles.as_slice()?).zip(copies.as_slice_mut()?.chunks_mut(samples));
        py.detach(|| {
            for ((&offset, &allele), row) in rows {
                while self.0.skip_towards(offset as u64)? {
                    if Python::attach(|py| is_stopped.call0(py)?.is_truthy(py))? {
                        return Ok(());
                    }
                }
                self.0.decode(offset as u64, allele as usize, row)?;
            }
            Ok(())
        })
    }
}

#[derive(FromPyObject)]
enum Target<'py> {
    Dosages(PyReadwriteArray2<'py, u16>),
    Calls(PyReadwriteArray2<'py, u8>),
}

/// Stores each row of `copies`, for some samples or all, in a row of `target`.
///
/// Returns the first row with a value that is no dosage, if any, and whether no value had to be rounded to a call.
#[pyfunction]
fn genotype_encode(
    py: Python<'_>,
    copies: PyReadonlyArray2<f32>,
    samples: Option<PyReadonlyArray1<i64>>,
    mut target: Target,
) -> PyResult<(Option<usize>, bool)> {
    let (stored, samples) = (copies.shape()[1], samples.as_ref().map(|samples| samples.as_slice()).transpose()?);
    let (count, rows) = (samples.map_or(stored, <[i64]>::len), copies.as_slice()?);
    let fits = count > 0 && samples.unwrap_or_default().iter().all(|&sample| (sample as usize) < stored);
    require(fits, "choose at least one sample of the genotypes")?;
    let (dosages, codes): (&mut [u16], &mut [u8]) = match &mut target {
        Target::Dosages(dosages) => (dosages.as_slice_mut()?, &mut []),
        Target::Calls(codes) => (&mut [], codes.as_slice_mut()?),
    };
    Ok(py.detach(|| {
        let (mut dosages, mut codes) = (dosages.chunks_mut(count), codes.chunks_mut(count.div_ceil(4)));
        let (mut chosen, mut spare, mut is_exact) = (Vec::new(), vec![0; count], true);
        for (number, mut row) in rows.chunks(stored).enumerate() {
            if let Some(samples) = samples {
                chosen.clear();
                chosen.extend(samples.iter().map(|&sample| row[sample as usize]));
                row = &chosen;
            }
            if !encode(row, dosages.next().unwrap_or(&mut spare)) {
                return (Some(number), is_exact);
            }
            is_exact &= codes.next().is_none_or(|codes| round_to_calls(&mut spare, codes));
        }
        (None, is_exact)
    }))
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<VcfReader>()?;
    module.add_function(wrap_pyfunction!(vcf_list, module)?)?;
    module.add_function(wrap_pyfunction!(genotype_encode, module)?)
}
