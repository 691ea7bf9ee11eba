"""Integer arithmetic."""


def ceil_divide(dividend: int, divisor: int) -> int:
    """Return ``dividend / divisor`` rounded up, without floating-point error."""
    return -(-dividend // divisor)
