"""What nightlap adds to ONNX's reference evaluator, so that it can check other runtimes."""
