"""All parsing, validation and writing of files."""
