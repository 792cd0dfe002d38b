"""Image files for tests: usual ones, unusual ones, and seeded damage to both."""

import io
import random
import struct
import zlib

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"


def picture(mode="RGB", size=(24, 16), seed=0):
    from PIL import Image

    noise = random.Random(seed).randbytes(size[0] * size[1] * 4)
    return Image.frombytes("RGBA", size, noise).convert("RGBA" if "A" in mode else "RGB").convert(mode)


def saved(format_, mode="RGB", frames=1, **options):
    if frames > 1:
        options |= {"save_all": True, "append_images": [picture(mode, seed=seed) for seed in range(1, frames)]}
    picture(mode).save(file := io.BytesIO(), format_, **options)
    return file.getvalue()


def chunk(name, body=b"", crc_error=0):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body) ^ crc_error)


def png(*chunks, size=(4, 3), depth=8, colour=0, interlace=0):
    return PNG_SIGNATURE + chunk(b"IHDR", struct.pack(">IIBBxxB", *size, depth, colour, interlace)) + b"".join(chunks)


def bmp(bits, pixels, size=(4, 2), compression=0, palette=b""):
    header = struct.pack("<IiiHHII16x", 40, *size, 1, bits, compression, len(pixels)) + palette
    return b"BM" + struct.pack("<I4xI", 14 + len(header) + len(pixels), 14 + len(header)) + header + pixels


ROWS = zlib.compress(b"\0abcd" * 3)
PIXELS, END = chunk(b"IDAT", ROWS), chunk(b"IEND")
GREYS = b"".join(bytes([level, level, level, 0]) for level in range(256))


def usual():
    """Files as an image library saves them, by name."""
    modes = {
        "PNG": "1 L LA P RGB RGBA I;16",
        "JPEG": "L RGB CMYK",
        "GIF": "L P",
        "BMP": "1 L P RGB RGBA",
        "WEBP": "RGB RGBA",
        "TIFF": "RGB",
    }
    files = {f"{name} {mode}": saved(name, mode) for name in modes for mode in modes[name].split()}
    return files | {
        "PNG animated": saved("PNG", frames=2),
        "PNG with a transparent colour": saved("PNG", "P", transparency=3),
        "JPEG progressive": saved("JPEG", progressive=True),
        "JPEG with restart markers": saved("JPEG", restart_marker_blocks=1),
        "JPEG of two pictures": saved("MPO", frames=2),
        "GIF animated": saved("GIF", frames=3),
        "GIF of two colours": saved("GIF", "1"),
        "WEBP lossless": saved("WEBP", lossless=True),
        "WEBP animated": saved("WEBP", frames=3),
    }


def unusual():
    """Files that are odd or faulty in one known way, by name."""
    import imagecodecs
    import numpy as np

    jpeg, gif, webp, grey = saved("JPEG"), saved("GIF"), saved("WEBP"), np.asarray(picture("L"))
    long_text = chunk(b"zTXt", b"key\0\0" + zlib.compress(bytes(2 << 20)))
    return {
        "PNG with a wrong IDAT CRC": png(chunk(b"IDAT", ROWS, 1), END),
        "PNG with a wrong IEND CRC": png(PIXELS, chunk(b"IEND", b"", 1)),
        "PNG with a wrong tEXt CRC": png(chunk(b"tEXt", b"a\0b", 1), PIXELS, END),
        "PNG with a wrong tEXt CRC at its end": png(PIXELS, chunk(b"tEXt", b"a\0b", 1), END),
        "PNG with a wrong zlib checksum": png(chunk(b"IDAT", ROWS[:-1] + b"?"), END),
        "PNG without a zlib checksum": png(chunk(b"IDAT", ROWS[:-4]), END),
        "PNG without IEND": png(PIXELS),
        "PNG without IDAT": png(END),
        "PNG without a palette": png(PIXELS, END, colour=3),
        "PNG with a short palette": png(chunk(b"PLTE", bytes(6)), PIXELS, END, colour=3),
        "PNG with 2 MB of text": png(long_text, PIXELS, END),
        "PNG with a bad profile": png(chunk(b"iCCP", b"name\0\0junk"), PIXELS, END),
        "PNG with an unknown critical chunk": png(chunk(b"ABCD"), PIXELS, END),
        "PNG with an unknown critical chunk at its end": png(PIXELS, chunk(b"ABCD"), END),
        "PNG with an unknown ancillary chunk": png(chunk(b"abCd"), PIXELS, END),
        "PNG with bytes after its end": png(PIXELS, END, b"more"),
        "PNG in several IDAT chunks": png(chunk(b"IDAT", ROWS[:5]), chunk(b"IDAT"), chunk(b"IDAT", ROWS[5:]), END),
        "PNG with text between IDAT chunks": png(chunk(b"IDAT", ROWS[:5]), long_text, chunk(b"IDAT", ROWS[5:]), END),
        "PNG with too few rows": png(PIXELS, END, size=(4, 4)),
        "PNG with too many rows": png(PIXELS, END, size=(4, 2)),
        "PNG with an unknown filter": png(chunk(b"IDAT", zlib.compress(b"\7abcd" * 3)), END),
        "PNG interlaced": png(chunk(b"IDAT", zlib.compress(b"\0a")), END, size=(1, 1), interlace=1),
        "PNG of 16-bit colour": png(chunk(b"IDAT", zlib.compress(bytes(75))), END, depth=16, colour=2),
        "PNG of no width": png(PIXELS, END, size=(0, 3)),
        "PNG over a million wide": png(chunk(b"IDAT", zlib.compress(bytes(1_000_002))), END, size=(1_000_001, 1)),
        "PNG of 30,000 by 30,000": png(PIXELS, END, size=(30_000, 30_000)),
        "JPEG without its end marker": jpeg[:-2],
        "JPEG with padding for its end marker": jpeg[:-2] + bytes(64),
        "JPEG with an early end marker": jpeg[:-100] + jpeg[-2:],
        "JPEG with bytes after its end": jpeg + b"more",
        "JPEG with bytes between its segments": jpeg[:20] + b"junk" + jpeg[20:],
        "JPEG with bad Exif data": jpeg[:2] + b"\xff\xe1\0\x0cExif\0\0junk" + jpeg[2:],
        "JPEG of 12 bits": bytes(imagecodecs.jpeg8_encode(grey.astype("u2"), bitspersample=12)),
        "JPEG lossless": bytes(imagecodecs.jpeg8_encode(grey, lossless=True)),
        "JPEG arithmetic": jpeg.replace(b"\xff\xc0", b"\xff\xc9", 1),
        "JPEG XL": bytes(imagecodecs.jpegxl_encode(grey)),
        "GIF without its trailer": gif[:-1],
        "GIF with bytes after its end": gif + b"more",
        "GIF cut in its last frame": saved("GIF", frames=3)[:-50],
        "GIF without frames": b"GIF89a\1\0\1\0\0\0\0;",
        "GIF without a palette": b"GIF89a\1\0\1\0\0\0\0,\0\0\0\0\1\0\1\0\0\2\2\x44\1\0;",
        "GIF with a colour beyond its palette": b"GIF89a\1\0\1\0\x80\0\0abcdef,\0\0\0\0\1\0\1\0\0\2\2\x5c\1\0;",
        "BMP of 4 bits": bmp(4, bytes(8), palette=GREYS[:64]),
        "BMP of 16 bits": bmp(16, bytes(16)),
        "BMP from the top down": bmp(24, bytes(24), size=(4, -2)),
        "BMP run-length encoded": bmp(8, b"\4\7\0\0\4\7\0\0\0\1", compression=1, palette=GREYS),
        "BMP with bytes after its end": saved("BMP") + bytes(2),
        "WEBP with bytes after its end": webp + b"more",
        "WEBP cut in its last frame": saved("WEBP", frames=3)[:-50],
    }


def damaged(files, count):
    """For each file, `count` copies that are cut short and `count` with a changed byte, half of them near an end."""
    found = {}
    for name, data in files.items():
        choices = random.Random(name)
        for number in range(count):
            near = min(len(data), 64) if number % 2 else len(data)
            length = len(data) - choices.randint(1, near)
            found[f"{name}, cut to {length} bytes"] = data[:length]
            at, bits = choices.randrange(near), choices.randint(1, 255)
            found[f"{name}, byte {at} xor {bits}"] = data[:at] + bytes([data[at] ^ bits]) + data[at + 1 :]
    return found
