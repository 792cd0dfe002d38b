"""A slow function for the job that times `--map`."""


def spin(record: dict) -> dict:
    """Spend about 0.2 ms in pure Python."""
    return record | {"sum": sum(number * number for number in range(5000))}
