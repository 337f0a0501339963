site_name: napari-mldcbp
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
exclude_docs: "*.py"
validation:
  omitted_files: warn
  anchors: warn
hooks: [docs/commands.py]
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
            heading_level: 4
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            members_order: source
nav:
  - index.md
  - Guides: [shapes.md, cells.md, finding-objects.md, tissue.md, images.md, experiments.md, describe.md]
  - Reference: [widgets.md, command-line.md, scripting.md, files.md, formats.md, limits.md]
  - Background: [method.md, accuracy.md, performance.md, descriptors.md]
