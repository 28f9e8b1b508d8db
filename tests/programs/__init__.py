"""Unchanged outside programs, each run on ONNX Runtime and on Pumice. `.ci/programs` runs them."""
