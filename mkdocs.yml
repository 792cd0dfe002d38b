# `make docs` builds the site in build/site. It loads nothing from other hosts.
site_name: tfrtool
site_description: Inspect, check, reshape and train on TFRecord data, without TensorFlow
site_dir: build/site
strict: true
hooks: [docs/site_changelog.py]
exclude_docs: "*.py*"

nav:
  - Start: index.md
  - Guides:
      - Look: look.md
      - Check: check.md
      - Reshape: reshape.md
      - Convert: convert.md
      - Train: train.md
      - Scale: scale.md
      - Recipes: recipes.md
  - Reference:
      - Files: files.md
      - Expressions: expressions.md
      - Types: types.md
      - Python: python.md
      - Commands: reference.md
      - Python API: python-reference.md
      - Specification: specification.md
  - Project:
      - Performance: performance.md
      - Architecture: architecture.md
      - Changelog: changelog.md

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

extra_css: [site.css]
extra_javascript: [site.js]

plugins:
  - search:
      separator: '[\s\-.,:;=()\[\]/]+'  # So that "Loader" finds `tfrtool.Loader(`.

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      # The same anchors as on GitHub, where the pages are also read.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
