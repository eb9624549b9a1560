"""BoxDecode: from a detector's heads to boxes in the original image."""
