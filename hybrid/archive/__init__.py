"""Archives: the container, the manifest and the MRVL layer binary, to checked contents and back."""
