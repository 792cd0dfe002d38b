import os


def is_inside(path: str, folder: str) -> bool:
    """Whether no link leads the path out of the folder."""
    return os.path.realpath(path).startswith(os.path.join(os.path.realpath(folder), ""))
