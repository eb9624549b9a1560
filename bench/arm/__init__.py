"""Counts of instructions on Arm, under QEMU."""
