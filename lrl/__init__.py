"""Learn from many small tasks, so that a new task needs only a few examples.

The public names are those in `__init__.pyi`. Each is imported when it is first used, so that
`import lrl` and `lrl --help` are quick.
"""

import lazy_loader

__version__ = "0.2.0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
