"""Ingroup solidarity and outgroup hostility (Hu et al., arXiv 2310.15819)."""
