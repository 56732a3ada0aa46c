"""The settings that a grid can vary. This module has no imports, so `lps --help` stays fast."""

SETTINGS: dict[str, type] = {
    "preset": str,
    "task": str,
    "seed": int,
    "demos": int,
    "method": str,
    "episodes": int,
    "first_seed": int,
    "videos": int,
    "effort": float,
    "image_size": int,
    "plans": int,
    "horizon": int,
    "execute": int,
    "backend": str,
}
