"""Synthesis, meta-learning, fine-tuning, adaptation and evaluation for uw_enhance's models."""
