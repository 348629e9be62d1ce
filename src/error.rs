//! The crate's one error type.

/// Why a computation gave no result.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The input is at fault. The message names the cause and the remedy.
    #[error("{0}")]
    Input(String),
    /// The arithmetic broke down on input that looked valid.
    #[error("the fit broke down numerically: {0}")]
    Numerical(String),
    /// The caller asked for the work to stop.
    #[error("cancelled")]
    Cancelled,
}

pub type Result<T> = std::result::Result<T, Error>;

/// Fails with [`Error::Input`] unless `condition` holds.
pub fn require(condition: bool, message: &str) -> Result<()> {
    if condition { Ok(()) } else { Err(Error::Input(message.to_owned())) }
}
