"""The child process that loads and runs a model.

It imports only the standard library, NumPy and one runtime, so it runs in any environment.
"""
