site_name: napari-mldcbp
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
exclude_docs: "*.py"
validation:
  omitted_files: warn
  anchors: warn
markdown_extensions:
  - tables
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            members_order: source
nav:
  - index.md
  - Jobs: [regions.md, channels.md, finding-objects.md, spot-check.md, conditions.md, maps.md, compartments.md, folders.md, describe.md]
  - Reference:
      - widgets.md
      - command-line.md
      - scripting.md
      - api.md
      - files.md
      - reading-folders.md
      - large-images.md
      - limits.md
  - Background:
      - choosing.md
      - method.md
      - accuracy.md
      - performance.md
      - hela.md
      - descriptors.md
      - comparison.md
  - For contributors: [architecture.md, formats.md]
