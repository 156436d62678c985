"""Kernels for the HVX vector unit of Qualcomm's Hexagon DSP."""
