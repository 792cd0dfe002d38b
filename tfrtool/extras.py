"""Tells the user how to install an extra, which is a set of optional libraries."""

# The same as in pyproject.toml, which a test checks. A source tree that was never installed has no metadata to ask.
REQUIREMENTS = {
    "array-record": ["array-record>=0.7.1"],
    "audio": ["soundfile>=0.12.1"],
    "coco": ["imagecodecs>=2024.6.1", "pillow>=11", "pycocotools>=2.0.8"],
    "gcs": ["gcsfs>=2026.3.0"],
    "http": ["aiohttp>=3.10", "fsspec>=2026.3.0"],
    "images": ["imagecodecs>=2024.6.1", "pillow>=11"],
    "proto": ["grpcio-tools>=1.66"],
    "ray": ["ray>=2.40"],
    "s3": ["s3fs>=2026.3.0"],
    "video": ["av>=14", "imagecodecs>=2024.6.1", "pillow>=11"],
}


def install_command(extra: str) -> str:
    """Return the command that installs an extra's libraries, such as `pip install "ray>=2.40"`.

    It names the libraries, since tfrtool itself is not on PyPI. Double quotes work in Windows' shells too.
    """
    return "pip install " + " ".join(f'"{requirement}"' for requirement in REQUIREMENTS[extra])
