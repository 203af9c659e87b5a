"""Results as files: our own lossless archive, and the formats of other tools."""
