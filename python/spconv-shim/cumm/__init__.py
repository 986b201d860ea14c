"""The part of cumm that programs written for spconv import."""
