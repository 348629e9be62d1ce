"""Tests of one variant at a time, for the mean and for quantiles."""
