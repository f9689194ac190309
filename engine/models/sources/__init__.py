"""Downloading models from URLs and from the Hugging Face Hub."""
