//! Building blocks that know nothing of any method.

pub mod linalg;
pub mod random;
pub mod simd;
pub mod special;
pub mod stats;
