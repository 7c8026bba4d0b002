"""The probability gap for classes of attribute words."""
