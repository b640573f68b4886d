"""The first bytes of images, which are all that llmfun looks at."""

BMP = b"BM" + bytes(12) + (40).to_bytes(4, "little") + bytes(40)
PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)
