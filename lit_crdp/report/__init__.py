"""Reports on run and sweep folders: one HTML file, a W&B Report, and files for a paper."""

from lit_crdp.report.files import export, write_report
from lit_crdp.report.folders import describe

__all__ = ["describe", "export", "write_report"]
