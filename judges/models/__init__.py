"""The neural networks that judges share, and how a text is cut up for them."""
