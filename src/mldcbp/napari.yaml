name: napari-mldcbp
display_name: MLD-CBP texture
visibility: public
categories: [Annotation, Measurement, Segmentation]
contributions:
  commands:
    - id: napari-mldcbp.classifier
      title: Classify by texture
      python_name: mldcbp.widgets.classifier.dock:ClassifierWidget
    - id: napari-mldcbp.code_maps
      title: Texture code maps
      python_name: mldcbp.widgets.code_maps:CodeMapsWidget
    - id: napari-mldcbp.histograms
      title: Texture histograms
      python_name: mldcbp.widgets.histograms.dock:HistogramsWidget
    - id: napari-mldcbp.folders
      title: Classify folders by texture
      python_name: mldcbp.widgets.folders.dock:FoldersWidget
    - id: napari-mldcbp.cells
      title: Sample of simulated nuclei
      python_name: mldcbp.layers.samples:cells
    - id: napari-mldcbp.tissue
      title: Sample of stained tissue with strokes
      python_name: mldcbp.layers.samples:tissue
    - id: napari-mldcbp.read
      title: Open with axes, pixel size and classes
      python_name: mldcbp.layers.reader:get_reader
  widgets:
    - {command: napari-mldcbp.classifier, display_name: Classifier}
    - {command: napari-mldcbp.code_maps, display_name: Code maps}
    - {command: napari-mldcbp.histograms, display_name: Histograms}
    - {command: napari-mldcbp.folders, display_name: Folders}
  menus:
    napari/layers/classify:
      - command: napari-mldcbp.classifier
      - command: napari-mldcbp.folders
    napari/layers/segment:
      - command: napari-mldcbp.classifier
    napari/layers/filter:
      - command: napari-mldcbp.code_maps
    napari/layers/measure:
      - command: napari-mldcbp.histograms
  sample_data:
    - {command: napari-mldcbp.cells, key: cells, display_name: Simulated nuclei}
    - {command: napari-mldcbp.tissue, key: tissue, display_name: Immunohistochemistry with strokes}
  readers:
    - command: napari-mldcbp.read
      accepts_directories: true
      filename_patterns: [
        "*.tif", "*.tiff", "*.btf", "*.tf8", "*.svs", "*.ndpi", "*.qptiff", "*.zarr",
        "*.czi", "*.nd2", "*.lif", "*.vsi",
        "*mask.png", "*masks.png", "*label.png", "*labels.png", "*_seg.png",
        "*.roi", "*.zip", "*.geojson", "*.geojson.gz",
      ]
