"""Other projects' problem formats, in and out."""
