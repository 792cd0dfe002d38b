import json
import re
import shutil

import pytest
from support import framed, image, needs_module

HOSTILE = '<img src=x onerror="document.title=1"></style><script>document.title=1</script>'
BOX = {f"image/object/bbox/{c}": v for c, v in {"xmin": 0.25, "ymin": 0.5, "xmax": 0.75, "ymax": 1.0}.items()}


def test_damage_and_other_payloads_still_get_a_page(work):
    work.put("cut", framed([{"a": 1}] * 3)[:-1])
    work.write("raw", [b"hello"])
    assert "cut short" in work.run("report cut -o -").out
    assert "There are no statistics" in work.run("report raw -o -").out
    work.write("old", [{"a": 1}])
    assert "is an input" in work.fails("report cut --against old -o old --force", code=2)


@needs_module("playwright")
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_the_page_in_a_browser(work):
    from playwright.sync_api import sync_playwright

    picture = {"image/encoded": image("PNG", (200, 100)), "image/object/class/text": HOSTILE, **BOX}
    work.write("a", [{"same": n % 5, "moved": n / 10, HOSTILE: HOSTILE, **picture} for n in range(50)])
    work.write("b", [{"same": n % 5, "moved": n / 10 + 4, HOSTILE: HOSTILE, **picture} for n in range(50)])
    work.run("report a --against b -o report.html")
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet).new_page()
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((work / "report.html").as_uri())
        assert [url for url in requests if not url.startswith("data:")] == [page.url]
        assert (page.title(), page.locator("script, img[src=x]").count()) == ("a: tfrtool report", 0)
        assert HOSTILE in page.inner_text("body")
        assert page.locator("table").first.locator("tbody tr").first.inner_text().split()[:2] == ["moved", "0.800"]
        outer, box = (page.locator(name).first.bounding_box() for name in (".picture:has(.box) img", ".box"))
        assert [box["x"] - outer["x"], box["y"] - outer["y"], box["width"]] == pytest.approx([50, 50, 100], abs=1)


def card_of(page, name):
    return page.split(f"<h3>{name}<")[1].split('<div class="card">')[0].split("<h2>")[0]


@needs_module("PIL")
def test_the_cards_of_images_and_dimensions(work):
    records = [
        {"file": [image("PNG", (10 + n, 5)), b"junk"], "pixels": bytes([n]) * (2 * 3 * (n + 1)), "pair": [n, 7]}
        for n in range(20)
    ]
    work.write("in", records)
    pixels = {"dtype": "uint8", "shape": [None, 2, 3], "encoding": "raw"}
    types = {"pixels": pixels, "pair": {"dtype": "int64", "shape": [2]}}
    work.put("types.json", json.dumps({"version": 2, "features": types}).encode())
    page = work.run("report in --schema types.json -o -").out
    assert [card_of(page, name).count("<img") for name in ("file", "pixels", "pair")] == [8, 8, 0]
    assert "20 images: 10-29 wide, 5 high" in card_of(page, "file")
    assert "20 values can" in card_of(page, "file")
    assert "20 images: 2 wide, 1-20 high, 6 B to 120 B" in card_of(page, "pixels")
    assert re.findall(r"<td[^>]*>([^<]*)", card_of(page, "pair"))[:6] == ["[0]", "0", "0.19", "9.5", "18.81", "19"]
    private = work.run("report in --schema types.json --samples 0 -o -").out
    assert ("<img" in private, "10-29 wide" in private) == (False, True)
