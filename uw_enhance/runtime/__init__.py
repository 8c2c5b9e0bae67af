"""Inference and correction backends for the CPU and the GPU."""
