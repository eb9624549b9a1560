"""evrun qualify"""
