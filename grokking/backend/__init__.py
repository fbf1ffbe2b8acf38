"""How numbers are computed. Every use of a private API of torch is in this package."""
