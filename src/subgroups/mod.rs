//! Discovery of subgroups.
