"""A MkDocs hook that adds CHANGELOG.md, from outside this folder, to the site."""

from pathlib import Path

from mkdocs.structure.files import File


def on_files(files, config):
    text = (Path(__file__).parents[1] / "CHANGELOG.md").read_text(encoding="utf-8")
    files.append(File.generated(config, "changelog.md", content=text.replace("](docs/", "](")))
