//! Running the core from Python: threads, Ctrl-C, progress and errors.

use pyo3::exceptions::PyKeyboardInterrupt;
use pyo3::prelude::*;

use crate::error::{Error, Result};
use crate::runtime::{Monitor, Progress, supervise};

pyo3::import_exception!(hetreg.errors, InputError);

impl From<Error> for PyErr {
    fn from(error: Error) -> Self {
        match error {
            Error::Input(_) | Error::Numerical(_) => InputError::new_err(error.to_string()),
            Error::Cancelled => PyKeyboardInterrupt::new_err(()),
        }
    }
}

/// The Rust side of `hetreg._util.runtime.Run`.
#[derive(FromPyObject)]
pub struct Run {
    threads: usize,
    memory: usize,
    /// Called with the stage, its finished steps and its total.
    report: Option<Py<PyAny>>,
}

impl Run {
    /// Runs `work` without the GIL, taking it back now and then to answer signals and report progress.
    pub fn call<T: Send>(&self, py: Python<'_>, work: impl FnOnce(&Monitor) -> Result<T> + Send) -> PyResult<T> {
        let mut interruption = None;
        let result = py.detach(|| {
            supervise(self.threads, self.memory, work, |monitor| {
                if interruption.is_none()
                    && let Err(error) = Python::attach(|py| self.poll(py, monitor.progress()))
                {
                    interruption = Some(error);
                    monitor.cancel();
                }
            })
        });
        interruption.map_or_else(|| Ok(result?), Err)
    }

    fn poll(&self, py: Python<'_>, Progress { stage, done, total }: Progress) -> PyResult<()> {
        py.check_signals()?;
        if let Some(report) = &self.report {
            report.call1(py, (stage, done, total))?;
        }
        Ok(())
    }
}
