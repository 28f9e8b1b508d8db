"""Random graphs, run on Pumice and on ONNX Runtime. See README.md."""
