"""How Sphinx builds the manual: `make docs`."""

import re
from pathlib import Path

from tangentkit import __version__
from tangentkit._cli.main import main

project = "tangentkit"
release = __version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_click"]
myst_heading_anchors = 3
# The benchmarks' anchors are HTML, so that they work unbuilt too. MyST does not see them.
_benchmarks = (Path(__file__).parent / "benchmarks.md").read_text("utf-8")
nitpick_ignore = [("myst", name) for name in re.findall(r'<a id="(\w+)">', _benchmarks)]
# Docstrings put code between single backticks, as Markdown does.
default_role = "literal"
# Dashes only: quoted words are Python strings, so their quotes stay straight.
smartquotes_action = "D"

# scikit-learn adds these, and their docstrings link into its own manual.
autodoc_default_options = {"exclude-members": "set_fit_request, set_score_request"}
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_typehints = "none"
napoleon_google_docstring = False
# Only this style can describe several names at once, as in "steps, mse".
napoleon_use_param = False
napoleon_custom_sections = [("Attributes", "params_style")]
toc_object_entries_show_parents = "hide"

# sphinx-click overlooks a command's own show_default setting.
for command in main.commands.values():
    for option in command.params:
        option.show_default = isinstance(option.default, str | int | float)

html_theme = "furo"
html_title = f"tangentkit {release}"
html_show_copyright = False
html_copy_source = False
