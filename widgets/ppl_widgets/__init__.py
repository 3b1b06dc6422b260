"""The live workbench, for JupyterLab. End a cell with `Workbench(...)`."""

from ppl_widgets.view import View
from ppl_widgets.workbench import Workbench

__all__ = ["View", "Workbench"]
