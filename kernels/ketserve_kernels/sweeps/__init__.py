"""Runs many points of a sweep as the rows of one state, and finds gradients."""
