"""Trees of tensors, JSON values and built-in parts, kept in files that are whole or absent."""

from tdcfm.storage.archive import VERSION, read, verify, write
from tdcfm.storage.atomic import write_atomically
from tdcfm.storage.hashing import fingerprint

__all__ = ["VERSION", "fingerprint", "read", "verify", "write", "write_atomically"]
