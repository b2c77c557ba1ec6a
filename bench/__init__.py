"""Times Tensorkiln against compiled PyTorch. `python -m bench --help` lists the options."""
