"""The files of a TVM 0.19 graph-executor archive: bytes to records and back. Nothing here runs an archive's code."""
