"""The JupyterLab workbench."""
