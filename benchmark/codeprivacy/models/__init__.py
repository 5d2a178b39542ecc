"""Loading and running models: checkpoints, tokenization, devices, precision and CPU kernels."""
