//! Building blocks that know nothing of any method.

pub mod gram;
pub mod linalg;
pub mod projection;
pub mod random;
pub mod simd;
pub mod single_effect;
pub mod special;
pub mod standardise;
pub mod stats;
