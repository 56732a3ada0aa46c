"""Sphinx settings for `make site`. Sources keep their paths, so links work here and on GitHub."""

project = "lpslib"
copyright = "The lpslib authors"
extensions = ["autoapi.extension", "myst_nb", "sphinx.ext.napoleon"]
root_doc = "docs/site/index"
include_patterns = ["docs/*.md", "docs/site/index.md", "notebooks/*.ipynb", "api/**", "C*.md"]
exclude_patterns = [".*", "**/.*", "build", "data", "runs", "site"]

nb_execution_mode = "off"  # the notebooks are committed with their outputs
nb_render_markdown_format = "myst"  # computed prose has tables
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

# The API reference is generated from the docstrings, without importing the package.
autoapi_dirs = ["lpslib"]
autoapi_root = "api"
autoapi_ignore = ["*/cli/*", "*/bench/*", "*/studies/*", "*/__main__.py"]
autoapi_options = ["members", "undoc-members", "imported-members", "show-module-summary"]
autoapi_add_toctree_entry = False
autoapi_member_order = "bysource"
suppress_warnings = ["autoapi.python_import_resolution"]  # constants assigned as a tuple
napoleon_use_ivar = True
default_role = "literal"  # docstrings put code in single backticks

html_theme = "furo"
html_title = "lpslib: Latent Policy Steering"
html_extra_path = ["root"]
html_copy_source = False
