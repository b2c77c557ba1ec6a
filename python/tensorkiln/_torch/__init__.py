"""PyTorch's models and `torch.compile`. Nothing imports this before PyTorch itself is in use."""
