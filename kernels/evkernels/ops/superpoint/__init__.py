"""SuperPoint: keypoints and their descriptors, from that network's two heads."""
