"""evrun stream"""
