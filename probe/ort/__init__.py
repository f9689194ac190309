"""onnxruntime, from 1.16.3 on."""
