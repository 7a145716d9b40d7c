site_name: gradconform
site_description: Tells you whether a gradient is right, and names the fault when it is not.
use_directory_urls: false  # so that the pages also open without a web server

theme:
  name: material
  font: false  # the default fonts come from another host
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

extra_css: [site/style.css]
extra_javascript: [site/search.js]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight:
      pygments_lang_class: true
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search:
      # Code is split at its punctuation too, so that `check_step()` and `twin=` are words. A flag keeps its hyphens.
      separator: '[\s,.:;=!?/()\[\]{}"`]+|&[a-z]+;|(?<=\w)(?<!--[\w-]*)-'
  - mkdocstrings:
      handlers:
        python:
          # It reads the installed package, since the source folders have other names.
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            members: false
            separate_signature: true
            show_signature_annotations: true
            docstring_section_style: list

hooks: [benchmarks/catalogue.py]

nav:
  - Overview: index.md
  - install.md
  - Guides:
      - watch.md
      - custom-rule.md
      - sweep.md
      - existing-tests.md
      - models.md
      - training-steps.md
      - kernels.md
      - ports.md
      - estimators.md
      - by-hand.md
      - ci.md
      - bisect.md
      - inconclusive.md
      - input-search.md
      - resource-checks.md
  - Reference:
      - checking.md
      - api.md
      - command-line.md
      - formats.md
      - backends.md
      - writing-a-backend.md
      - gpu.md
      - reference-suite.md
      - operators.md
      - glossary.md
  - Background:
      - method.md
      - figures.md
      - wrong-derivatives.md
      - catalogue.md
