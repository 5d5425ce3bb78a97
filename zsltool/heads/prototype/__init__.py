"""`prototype`: estimate each class's mean feature from its attributes and its photographs, and take the nearest."""

from zsltool.heads.prototype.head import Prototype
from zsltool.heads.prototype.settings import PrototypeSettings

__all__ = ["Prototype", "PrototypeSettings"]
