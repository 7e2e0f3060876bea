"""Evaluation of a classifier: metrics, their intervals, near-copies, label issues and the report.

Shapes: N samples, C classes, B samples in a block, M classifiers that are scored together.
"""
