"""Benchmarks for code models: membership inference, unlearning and Pass@k.

Names load on first use, so that `bench --help` doesn't wait for torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
