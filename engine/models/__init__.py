"""From a workload to a model file, its inputs and its expected outputs."""
