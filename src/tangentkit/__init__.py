"""Know what a wide neural network will do before you train it, and whether to believe that."""

import lazy_loader as _lazy_loader

from tangentkit._base.pickling import unpickle as unpickle
from tangentkit._base.version import __version__ as __version__
from tangentkit._old_pickles import paths as _old_paths

# Exports load on first use, so that `import tangentkit` stays instant. `__init__.pyi` lists them.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)

_old_paths.serve()
