class NotConvertibleError(Exception):
    """Why a model or an adapter cannot be written as GGUF, as the end of a sentence."""
