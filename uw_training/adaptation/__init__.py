"""Adaptation of a model to one site from unlabelled frames."""
