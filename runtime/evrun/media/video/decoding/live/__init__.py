"""Reads live sources: V4L2, RTSP and HTTP cameras."""
