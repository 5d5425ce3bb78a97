"""timm models as "images → token maps at these blocks"."""
