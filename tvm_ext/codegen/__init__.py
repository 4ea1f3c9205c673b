"""Everything that makes machine code, through TVM."""
