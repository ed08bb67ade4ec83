"""Image decoding: file bytes, PIL images and arrays to 8-bit RGB pixels."""
