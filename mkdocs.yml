site_name: remapgpu
site_description: Remap spectral-element climate output, in one call and with no mesh or map file
strict: true
# The pages can then be opened straight from the disk.
use_directory_urls: false

theme:
  name: readthedocs
  highlightjs: false
extra_css: [style.css]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

hooks: [tools/site_links.py]

markdown_extensions:
  - pymdownx.highlight: { noclasses: true }
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Coming from another tool: coming-from.md
  - Recipes:
      - All recipes: recipes/index.md
      - recipes/cmip.md
      - recipes/land-totals.md
      - recipes/era5.md
      - recipes/two-runs.md
      - recipes/nudging.md
      - recipes/zonal-means.md
      - recipes/stations-and-flights.md
      - recipes/healpix-zarr.md
      - recipes/kilometre-scale.md
      - recipes/clima.md
  - Reference:
      - Python API: reference/api.md
      - Command line: reference/command-line.md
      - Defaults: reference/defaults.md
      - Source grids: reference/grids.md
      - Targets: reference/targets.md
      - Methods: reference/methods.md
      - Levels: reference/levels.md
      - Winds: reference/winds.md
      - Land: reference/land.md
      - Means, tracks and plots: reference/analyses.md
      - Map files: reference/map-files.md
      - Zarr: reference/zarr.md
      - Dask, GPUs and memory: reference/dask.md
      - ClimaCore: reference/climacore.md
      - Troubleshooting: reference/troubleshooting.md
      - Glossary: reference/glossary.md
  - About:
      - Performance: performance.md
      - Design: design.md
