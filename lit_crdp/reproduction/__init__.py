"""The CRDP paper's tables and figures, measured again in ordinary run folders."""
