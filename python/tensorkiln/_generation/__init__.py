"""Text from language models: what surrounds the C++ generator, which works on token ids."""
