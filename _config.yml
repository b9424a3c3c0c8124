# `dgkit build` copies this file and book/ to a temporary directory, and builds there.
title: Domain generalization, executed
author: The dgkit authors
copyright: "2027"
only_build_toc_files: true

execute:
  execute_notebooks: "off"

parse:
  myst_enable_extensions: [amsmath, colon_fence, deflist, dollarmath]

html:
  home_page_in_navbar: true

sphinx:
  recursive_update: true
  config:
    # In place of Jupyter Book's own list, whose Thebe throws an error on every page.
    extensions:
      - dgkit.companion.site.bibliography
      - dgkit.companion.site.parameters
      - jupyter_book
      - myst_nb
      - sphinx.ext.autodoc
      - sphinx.ext.napoleon
      - sphinx_book_theme
      - sphinx_comments
      - sphinx_copybutton
      - sphinx_design
      - sphinx_external_toc
      - sphinx_togglebutton
    autodoc_member_order: bysource
    autodoc_typehints: none
    html_context: {default_mode: auto}
    html_copy_source: false
    html_show_search_summary: false  # _static/search.js quotes the pages instead.
    html_show_sourcelink: false
    mathjax_path: tex-svg-full.js
    myst_heading_anchors: 3
    napoleon_custom_sections: [[Attributes, params_style]]
    napoleon_use_rtype: false
    nb_render_markdown_format: myst
    toc_object_entries_show_parents: hide
    html_theme_options:
      navbar_persistent: []
      use_download_button: false
      use_fullscreen_button: false
